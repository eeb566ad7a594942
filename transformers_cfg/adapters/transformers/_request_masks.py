"""Masks the logits of transformers' continuous batching, for each request by its own grammar."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from transformers_cfg._errors import GrammarError
from transformers_cfg._masks.bitmasks import Bitmask, word_count
from transformers_cfg._masks.logits import is_banned, mask_with_torch
from transformers_cfg._masks.overruling import Alarm, removed_token
from transformers_cfg._masks.sequence import SequenceState, fill_with_ends

KEY = "transformers_cfg"  # of a `RequestText`, among the keywords that a request carries


@dataclass
class RequestText:
    """The state of one request. transformers deep-copies it when it forks or preempts that."""

    state: SequenceState
    prompt_length: int
    ends: tuple[int, ...]
    alarm: Alarm

    def __deepcopy__(self, memo: object) -> RequestText:
        return replace(self, state=self.state.fork(), alarm=copy.copy(self.alarm))

    def tokens(self, request: Any, start: int = 0) -> list[int]:
        """The generated tokens. After a preemption, the earlier ones are part of the prompt."""
        earlier = request.initial_tokens[self.prompt_length :]
        return [*earlier[start:], *request.generated_tokens[max(0, start - len(earlier)) :]]

    def fill_bitmask(self, request: Any, out: Bitmask, width: int) -> None:
        """A failure ends this request with an `error`. To raise would end all the others too."""
        try:
            for token in self.tokens(request, self.state.length):
                if not self.state.advance(token):
                    raise RuntimeError(f"transformers chose token {token}, which was masked")
            self.state.fill_bitmask(out, width)
        except Exception as error:
            request.error, self.state.is_narrowed = str(error), False
            fill_with_ends(out, self.ends, width)


class MaskingProcessors:
    """Stands in for a manager's list of logits processors, and masks around them.

    `prepare_tensor_args` runs on the host before each step. `__call__` may be replayed from a CUDA
    graph, so it only reads one tensor of masks, which stays at its address.
    """

    do_processing = True

    def __init__(self, manager: Any, width: int) -> None:
        self._others, self._width = manager.logit_processor, width
        config = manager.continuous_batching_config
        shape = (config.max_requests_per_batch, word_count(width))
        self._masks = torch.full(shape, -1, dtype=torch.int32, device=manager.model.device)
        compiled = config.varlen_compile_config or config.decode_compile_config
        self._is_eager = not (compiled or any(config.cuda_graph_booleans))
        sampling = manager.generation_config
        self._temperature = (sampling.temperature or 1.0) if sampling.do_sample else 0.0
        self._texts: dict[int, tuple[RequestText, Any]] = {}  # by row, with their requests

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_others"), name)

    def check_kwargs(self, kwargs: dict[str, Any]) -> None:
        self._others.check_kwargs({name: kwargs[name] for name in kwargs.keys() - {KEY}})

    def prepare_tensor_args(self, requests_in_batch: list[Any], arg_storage: torch.Tensor) -> Any:
        requests = [each.state for each in requests_in_batch if each.has_new_token]
        stale = max(self._texts, default=-1) + 1
        self._texts = {
            row: (text, request)
            for row, request in enumerate(requests)
            if (text := request.logit_processor_kwargs.get(KEY))
        }
        if stale or self._texts:
            masks = np.full((max(stale, len(requests)), self._masks.shape[1]), -1, np.int32)
            for row, (text, request) in self._texts.items():
                text.fill_bitmask(request, masks[row], self._width)
            # This waits for the transfer, since the forward pass runs on another stream.
            self._masks[: len(masks)].copy_(torch.from_numpy(masks))
        return self._others.prepare_tensor_args(requests_in_batch, arg_storage)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor, arguments: Any) -> Any:
        if self._is_eager:
            if not self._texts:
                return self._others(input_ids, scores, arguments)
            self._judge(scores)
        masks = self._masks[: len(scores)]
        mask_with_torch(scores, masks)  # first, so that top-k and top-p choose among legal tokens
        if not self._others.do_processing:
            return scores
        processed = self._others(input_ids, scores.clone(), arguments)
        mask_with_torch(processed, masks)
        best = processed.amax(dim=1, keepdim=True)
        # Where the others have banned every legal token, the grammar wins.
        return torch.where(is_banned(best) | best.isnan(), scores, processed)

    def _judge(self, scores: torch.Tensor) -> None:
        for row, (text, request) in self._texts.items():
            if text.state.is_narrowed:
                temperature = request.logit_processor_kwargs.get("temperature", self._temperature)
                # Without the budget the mask may meet a limit, which only costs us the warning.
                with suppress(GrammarError):
                    wanted = removed_token(text.state, scores[row].numpy(force=True), temperature)
                    text.alarm(text.tokens(request), wanted)
