"""Logits processors for transformers' `generate`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessor

from ._grammar import Grammar
from ._logits import mask_logits
from ._matcher import Matcher
from ._tracker import BeamTracker
from ._vocabulary import Vocabulary


class GrammarLogitsProcessor(LogitsProcessor):
    """Masks every token that could not continue the grammar, with a parser state for each beam.

    Only generated text is constrained, never the prompt.
    """

    def __init__(
        self,
        grammar: Grammar,
        tokenizer: Any,
        *,
        eos_token_ids: int | Iterable[int] | None = None,
        prompt_length: int | None = None,
    ) -> None:
        if isinstance(tokenizer, Vocabulary):
            vocabulary = tokenizer
        else:
            vocabulary = Vocabulary.from_tokenizer(tokenizer, eos_token_ids)
        start = Matcher(grammar, vocabulary)
        self._tracker = BeamTracker(lambda _: start.fork(), prompt_length=prompt_length)
        self._end_mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)
        for token in vocabulary.eos_token_ids:
            self._end_mask.view(np.uint32)[token // 32] |= 1 << token % 32
        self._warned = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        matchers = self._tracker.follow(input_ids.numpy(force=True))
        masks = np.empty((len(matchers), len(self._end_mask)), np.int32)
        for row, matcher in enumerate(matchers):
            if matcher is None:
                masks[row] = self._end_mask  # the row has ended, or is a beam that has lost
            else:
                matcher.fill_bitmask(masks[row])
        masked, starved = mask_logits(scores, masks)
        if starved:
            masked[starved], _ = mask_logits(torch.zeros_like(scores[starved]), masks[starved])
            if not self._warned and any(matchers[row] for row in starved):
                self._warned = True
                warnings.warn(
                    "other settings ban every legal token; the grammar wins", stacklevel=2
                )
        return masked
