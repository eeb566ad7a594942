"""The backend through which `transformers_cfg.generate` runs a model of mamba-ssm."""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from typing import Any

import torch

from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.devices import check_device, seeded, thread_settings
from transformers_cfg._runtime.outputs import Output, Streamer
from transformers_cfg._runtime.stepper import Stepper
from transformers_cfg._tokens.vocabulary import Vocabulary
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading

from ._constrain import Masker, check_model, generate_masked
from ._stepper import MambaStepper, attention_layers, has_sound_attention

with importing("mamba_ssm", "mamba-ssm"):
    from mamba_ssm import MambaLMHeadModel
    from mamba_ssm.utils import generation

_USUAL_TOKENIZER = "EleutherAI/gpt-neox-20b"  # the published checkpoints come with none


class _Finished(Exception):
    """The exception that ends the loop, which by itself waits for all rows to end in one step."""


class _Stopper(Streamer):
    def put(self, ids: Any) -> None:
        super().put(ids)
        if all(output.finished for output in self.outputs):
            raise _Finished


class _Backend(TokenizerBackend):
    can_step = True
    batch_size = 32
    refused_options = dict.fromkeys(
        ("output_scores", "return_dict_in_generate"), "give logprobs, or use constrain"
    )

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, generation.GenerationMixin)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        check_model(model)
        if tokenizer is None:
            raise ValueError(
                "a Mamba model does not know its tokenizer; pass it as tokenizer=. The published "
                f"ones use {_USUAL_TOKENIZER}"
            )
        self._model, self.tokenizer = model, tokenizer
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        # In its own loop, a convolution before attention starts from a wrong state.
        has_convolution = any(layer.d_conv for layer in attention_layers(model))
        self.run_has_scores = has_sound_attention(model) and not has_convolution

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        from transformers import AutoTokenizer
        from transformers.utils.hub import has_file

        check_device(device)
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        with loading(
            name, "Give a checkpoint of mamba-ssm, on the Hugging Face Hub or in a folder."
        ):
            source = options.pop("tokenizer", None)
            source = source or (
                name if has_file(name, "tokenizer_config.json") else _USUAL_TOKENIZER
            )
            if isinstance(options.get("dtype"), str):
                options["dtype"] = getattr(torch, options["dtype"])
            model = MambaLMHeadModel.from_pretrained(name, device=device, **options)
            return model.eval(), AutoTokenizer.from_pretrained(source)

    def thread_settings(self) -> AbstractContextManager[Any]:
        return thread_settings(next(self._model.parameters()).device)

    def why_not_step(self, request: Request) -> str | None:
        if not has_sound_attention(self._model):
            return "this model's attention layers are right only if causal, and with flash-attn"
        if not isinstance(self._model, MambaLMHeadModel):
            return f"a {type(self._model).__name__} is not a MambaLMHeadModel"
        return super().why_not_step(request)

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        return MambaStepper(self._model, request)

    def run(self, request: Request) -> None:
        for group in request.groups:  # it has no attention mask, so prompts cannot share a batch
            self._write(group, request)

    def _write(self, group: list[Output], request: Request) -> None:
        first, sampling = group[0], request.sampling
        device = next(self._model.parameters()).device
        prompts = torch.tensor([first.prompt] * len(group), device=device)
        rows = RowMasks(
            first.constraint or [None],
            self.vocabulary,
            prompt_length=len(first.prompt),
            max_new_tokens=first.budget,
        )
        masker = Masker(rows, self.vocabulary, () if request.logprobs is None else group)
        options = dict(
            **request.options,
            top_k=sampling.top_k if sampling.do_sample else 1,
            top_p=sampling.top_p,
            temperature=sampling.temperature,
            streamer=_Stopper(group),
        )
        length = len(first.prompt) + request.max_new_tokens
        with seeded(sampling, device, first.index), suppress(_Finished):
            generate_masked(self._model, masker, prompts, length, options)
