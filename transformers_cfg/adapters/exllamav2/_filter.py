"""A filter for ExLlamaV2's generators, which works both as a mask and as a list of tokens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import word_count
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.logits import mask_or_overrule
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._masks.typed import as_constraint
from transformers_cfg._tokens.vocabulary import Vocabulary, token_ids, variant
from transformers_cfg.adapters._shared import importing

with importing("exllamav2", "exllamav2"):
    import exllamav2
    from exllamav2.generator.filters import ExLlamaV2Filter


class GrammarFilter(ExLlamaV2Filter):  # type: ignore[misc]
    """A filter that makes one job at a time follow a `grammar`, or a `TokenConstraint` class.

    `model` and `tokenizer` are ExLlamaV2's. Put `eos_token_ids` among the job's `stop_conditions`,
    and leave token healing off: it writes text that no filter sees. With `max_new_tokens`, the
    sentence is completed within that many. It raises a `GrammarError` if no sentence fits.
    docs/engines.md has an example.
    """

    _keeps_leading_space = True  # as ExLlamaV2's generators do

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        grammar: Grammar | ConstraintFactory,
        *,
        eos_token_ids: int | Iterable[int] | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        super().__init__(model, tokenizer)
        vocabulary = vocabulary_of(tokenizer, eos_token_ids)
        self._vocabulary = variant(
            vocabulary, width=model.config.vocab_size, leading_space=self._keeps_leading_space
        )
        self._grammar, self._max_new_tokens = as_constraint(grammar), max_new_tokens
        self.eos_token_ids = list(vocabulary.eos_token_ids)
        self.begin("")

    def clone(self, c: Any = None) -> GrammarFilter:
        twin: GrammarFilter = object.__new__(type(self)) if c is None else c
        twin.__dict__ = {**vars(self), "background_result": None}
        twin.begin("")
        for token in self._output:  # a replay, since a user's constraint may not allow a copy
            twin.feed(token)
        return twin

    def begin(self, prefix_str: Any) -> None:
        if prefix_str:
            raise ValueError("a grammar cannot follow token healing; pass token_healing=False")
        self._output: list[int] = []
        self._state = SequenceState.start(self._grammar, self._vocabulary, self._max_new_tokens)

    def feed(self, token: Any) -> None:
        self._output.append(int(token))
        self._state.read(int(token))

    def use_background_worker(self) -> bool:
        return True

    def can_mask_logits(self) -> bool:
        return True

    def prepare_logit_mask(self) -> bool:
        self._masks = np.empty((1, word_count(len(self._vocabulary))), np.int32)
        self._state.fill_bitmask(self._masks[0])
        return True

    def mask_logits(self, logits: torch.Tensor) -> torch.Tensor:
        return mask_or_overrule(logits[None], self._masks)[0]

    def next(self) -> tuple[list[int], list[int]]:
        """The allowed tokens, which the sampler needs in order, and the end tokens."""
        return self._state.allowed_tokens(), self.eos_token_ids


class TokenFilter(GrammarFilter):
    """The filter of `generate`, which takes the tokens and decodes them itself."""

    _keeps_leading_space = False


def vocabulary_of(tokenizer: Any, ends: int | Iterable[int] | None = None) -> Vocabulary:
    if not isinstance(tokenizer, exllamav2.ExLlamaV2Tokenizer):
        raise TypeError(f"expected an ExLlamaV2Tokenizer, not a {type(tokenizer).__name__}")
    if ends is None:
        more = (getattr(tokenizer.config, "generation_config", None) or {}).get("eos_token_id")
        ends = (*token_ids(tokenizer.eos_token_id), *token_ids(more))
    # Its own list of pieces loses the tokens that hold part of a character.
    return Vocabulary.from_tokenizer(tokenizer.tokenizer_model.hf_tokenizer, ends)
