"""The stepping interface on mamba-ssm's recurrent states.

A state sums up all of its tokens, so it cannot be cut back. The layers scan many tokens at once
only from an empty state, and after that take one a pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.devices import draw_seed, pass_cost
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Stepper
from transformers_cfg.adapters._shared import importing

with importing("mamba_ssm", "mamba-ssm"):
    from mamba_ssm.modules import mha
    from mamba_ssm.utils.generation import InferenceParams


def attention_layers(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, mha.MHA)]


def has_sound_attention(model: Any) -> bool:
    """Whether the attention layers of a hybrid, if any, continue a text as they would read it.

    Without flash-attn, mamba-ssm shows each new token only the first one of its text.
    """
    return all(layer.causal and mha.flash_attn_with_kvcache for layer in attention_layers(model))


class MambaStepper(Stepper):
    can_cut = is_ragged = False

    def __init__(self, model: Any, request: Request) -> None:
        self._model, self._max_new_tokens = model, request.max_new_tokens
        self._device = next(model.parameters()).device
        self.width = model.lm_head.out_features
        self.pass_cost = pass_cost(self._device)
        # It has no attention mask, so only the rows of one prompt can share a pass.
        sampling = request.sampling
        self.max_rows = 1 if sampling.num_particles else sampling.num_return_sequences

    def draw_seed(self) -> int:
        return draw_seed()

    def start(self, outputs: Sequence[Output]) -> None:
        self._prompts = [output.prompt for output in outputs]
        self._cache = InferenceParams(len(outputs[0].prompt) + self._max_new_tokens, len(outputs))

    @torch.inference_mode()
    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        keep = max(1, *counts)
        if self._cache.seqlen_offset:
            columns = torch.tensor(tokens, device=self._device).split(1, dim=1)
            logits = torch.cat([self._read(column, 1) for column in columns][-keep:], 1)
        else:
            rows = [prompt + more for prompt, more in zip(self._prompts, tokens, strict=True)]
            logits = self._read_prompts(torch.tensor(rows, device=self._device), keep)
        arrays = logits.cpu().float().numpy()
        return [row[keep - count :] for row, count in zip(arrays, counts, strict=True)]

    @torch.inference_mode()
    def select(self, rows: Sequence[int]) -> None:
        indices = torch.tensor(rows, device=self._device)
        layers = self._cache.key_value_memory_dict
        for layer, states in layers.items():  # an attention layer may have no convolution's state
            layers[layer] = tuple(None if state is None else state[indices] for state in states)
        self._cache.max_batch_size = len(rows)

    def close(self) -> None:
        self._cache = None

    def _read_prompts(self, ids: torch.Tensor, keep: int) -> torch.Tensor:
        """The first pass, after which it mends the state of each attention layer's convolution.

        mamba-ssm leaves the last outputs there, but the next pass needs the last inputs.
        """
        inputs = {}

        def record(layer: Any, _module: Any, _arguments: Any, projected: torch.Tensor) -> None:
            last = projected[:, -layer.d_conv :, : layer.conv1d.in_channels].mT
            inputs[layer.layer_idx] = torch.nn.functional.pad(
                last, (layer.d_conv - last.shape[2], 0)
            )

        with ExitStack() as hooks:
            for layer in attention_layers(self._model):
                if layer.d_conv:
                    hooks.enter_context(layer.in_proj.register_forward_hook(partial(record, layer)))
            logits = self._read(ids, keep)
        for index, last in inputs.items():
            _, state = self._cache.key_value_memory_dict[index]
            state.copy_(last)
        return logits

    def _read(self, ids: torch.Tensor, keep: int) -> torch.Tensor:
        """One forward pass, and the logits after its last `keep` tokens."""
        result = self._model(ids, inference_params=self._cache, num_last_tokens=keep)
        self._cache.seqlen_offset += ids.shape[1]
        logits: torch.Tensor = result.logits
        return logits
