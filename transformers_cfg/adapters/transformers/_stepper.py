"""The stepping interface on a transformers model and its key-value cache.

The cache is a rectangle. To let rows take different numbers of tokens, a pass pads them on the
right, where causal attention never looks. Before the next pass, each row is shifted to the right
over its padding and its cut tokens, so the model always continues an ordinary left-padded batch.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.devices import pass_cost
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Path, Stepper

from ._settings import ResolvedSettings
from ._support import CACHE_NAMES, forward_parameters, takes_any_mask

# A sliding window cannot be cut back. Up to this length, it is worth keeping every token instead.
_LONGEST_UNWINDOWED = 4096


class TransformersStepper(ResolvedSettings, Stepper):
    is_padded = True

    def __init__(
        self, model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any], request: Request
    ) -> None:
        super().__init__(model, inputs, {**options, "use_cache": True}, request.groups)
        self._model, self._parameters = model, forward_parameters(model)
        self._has_encoder = model.config.is_encoder_decoder
        self._cache_name = min(self._parameters & CACHE_NAMES)
        self._cache = self.arguments.pop(self._cache_name, None)
        self._pad = options["pad_token_id"]
        self.pass_cost = pass_cost(self.prompts.device)

        kinds = {type(layer) for layer in _layers(self._cache)}
        is_short = self.prompts.shape[1] + request.max_new_tokens <= _LONGEST_UNWINDOWED
        has_window = kinds - {DynamicLayer} == {DynamicSlidingWindowLayer}
        may_cut = request.sampling.num_beams == 1 and not request.sampling.num_particles
        if has_window and is_short and may_cut and not self._has_encoder:
            self._cache.layers, kinds = [DynamicLayer() for _ in self._cache.layers], set()
        self.can_cut = self._cache is not None and kinds <= {DynamicLayer}
        has_chunks = getattr(model.config.get_text_config(), "attention_chunk_size", None)
        takes_positions = "position_ids" in self._parameters and not has_chunks
        self.is_ragged = self.can_cut and takes_positions and not self._has_encoder
        length = self.prompts.shape[1] + request.max_new_tokens
        self.takes_trees = self.is_ragged and takes_any_mask(model, length)
        self._empty_cache = self._cache

    def start(self, outputs: Sequence[Output]) -> None:
        self._cache = copy.deepcopy(self._empty_cache)
        self._sources = [self.row_of(output) for output in outputs]
        has_encoder = self._has_encoder
        rows = zip(self._sources, outputs, strict=True)
        self._prompts = [self.prompts[r].tolist() if has_encoder else o.prompt for r, o in rows]
        self._mask = self.prompts.new_zeros((len(outputs), 0))  # which columns are a row's tokens
        self._stale = [0] * len(outputs)  # how many of its last columns are padding or were cut

    @torch.no_grad()
    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        self._align()
        ids, mask = self._rectangle(tokens)
        self._mask = torch.cat([self._mask, mask], 1)
        rows = list(zip(counts, self._stale, strict=True))
        keep = max(count + stale if count else 1 for count, stale in rows)
        result = self._model(**self._inputs(ids, keep), use_cache=True, return_dict=True)
        self._cache = result[self._cache_name]
        end = result.logits.shape[1]
        wanted = [result.logits[r, end - stale - n :][:n] for r, (n, stale) in enumerate(rows)]
        logits = torch.cat(wanted).cpu().float()  # one transfer, in the model's narrow type
        return [part.numpy() for part in logits.split(list(counts))]

    def select(self, rows: Sequence[int]) -> None:
        indices = self._mask.new_tensor(rows)
        self._cache.reorder_cache(indices)
        self._mask = self._mask[indices]
        self._sources = [self._sources[row] for row in rows]
        self._stale = [self._stale[row] for row in rows]

    def cut(self, counts: Sequence[int]) -> None:
        self._stale = [stale + count for stale, count in zip(self._stale, counts, strict=True)]

    @torch.no_grad()
    def read_tree(self, paths: Sequence[Path]) -> Logits:
        """Each path's last token sees the row and the path's own prefixes, and nothing else."""
        self._align()
        places, past = {path: place for place, path in enumerate(paths)}, self._mask.shape[1]
        mask = torch.zeros(len(paths), past + len(paths), dtype=self._model.dtype)
        mask[:, past:] = torch.finfo(mask.dtype).min
        for place, path in enumerate(paths):
            if len(path) > 1:
                mask[place] = mask[places[path[:-1]]]
            mask[place, past + place] = 0
        result = self._model(
            input_ids=self._mask.new_tensor([[path[-1] for path in paths]]),
            position_ids=self._mask.new_tensor([[past + len(path) - 1 for path in paths]]),
            attention_mask=mask[None, None].to(self._mask.device),
            **{self._cache_name: self._cache, "use_cache": True, "return_dict": True},
        )
        self._cache.crop(-len(paths))
        self._stale = [0]
        logits: Logits = result.logits[0].cpu().float().numpy()
        return logits

    def _rectangle(self, tokens: Sequence[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids of the next pass, and their attention mask. Prompts are padded on the left."""
        prompts, self._prompts = self._prompts, []
        if prompts:
            tokens = [prompt + more for prompt, more in zip(prompts, tokens, strict=True)]
        width = max(map(len, tokens))
        ids, mask = [], []
        for row, own in enumerate(tokens):
            left = width - len(own) if prompts else 0
            self._stale[row] = right = width - len(own) - left
            ids.append([self._pad] * left + own + [self._pad] * right)
            mask.append([0] * left + [1] * (width - left))
        return self._mask.new_tensor(ids), self._mask.new_tensor(mask)

    def _inputs(self, ids: torch.Tensor, keep: int) -> dict[str, Any]:
        if self._has_encoder:
            mask = self.arguments.get("attention_mask")
            return {
                "decoder_input_ids": ids,
                "encoder_outputs": self.encoded(self._sources),
                "attention_mask": None if mask is None else mask[self._sources],
                self._cache_name: self._cache,
            }
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :].contiguous()
        optional = {"position_ids": positions, "logits_to_keep": keep}
        inputs = {"input_ids": ids, "attention_mask": self._mask, self._cache_name: self._cache}
        return inputs | {name: optional[name] for name in optional.keys() & self._parameters}

    def _align(self) -> None:
        """Takes the stale columns out of the cache, and padding that all rows have."""
        width, lengths = self._mask.shape[1], self._mask.sum(1).tolist()
        if len(set(self._stale)) == 1 and (width in lengths or not self.is_ragged):
            if count := self._stale[0]:
                self._cache.crop(-count)
                self._mask = self._mask[:, :-count]
            return
        stale = self._mask.new_tensor(self._stale)[:, None]
        longest = max(map(operator.sub, lengths, self._stale))
        columns = torch.arange(width - longest, width, device=stale.device) - stale
        is_there, columns = columns >= 0, columns.clamp(min=0)
        self._mask = self._mask.gather(1, columns) * is_there
        for layer in _layers(self._cache):
            if layer.keys is not None and layer.get_seq_length():  # else it shares another's states
                layer.keys = _take_columns(layer.keys, columns)
                layer.values = _take_columns(layer.values, columns)


def _layers(cache: Any) -> list[Any]:
    return list(getattr(getattr(cache, "self_attention_cache", cache), "layers", ()))


def _take_columns(states: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Each row's own `columns` of states with the shape (rows, heads, columns, features)."""
    indices = columns.to(states.device)[:, None, :, None]
    return states.gather(2, indices.expand(-1, states.shape[1], -1, states.shape[3]))
