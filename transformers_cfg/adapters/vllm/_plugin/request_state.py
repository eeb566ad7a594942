"""Where one of the scheduler's requests stands: in its reasoning, or in its answer."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from itertools import takewhile

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import Bitmask, allow
from transformers_cfg._masks.matcher import BudgetTooSmall
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._tokens.vocabulary import Vocabulary

from .reasoning import Reasoning


class RequestState:
    """The state after the tokens that vLLM has accepted. Drafts are tried on a fork of it."""

    def __init__(
        self,
        grammar: Grammar,
        vocabulary: Vocabulary,
        max_tokens: int | None,
        reasoning: Reasoning | None,
    ) -> None:
        self._grammar, self._vocabulary, self._max_tokens = grammar, vocabulary, max_tokens
        self._answer = SequenceState.start(grammar, vocabulary, max_tokens)
        self._reasoning = reasoning  # until the answer begins
        self._reasoning_length = 0
        self.fault: str | None = None  # why the request must fail

    def fill_bitmask(self, out: Bitmask) -> None:
        """Overwrites `out` with the mask of the next token."""
        reasoning = self._reasoning
        if reasoning is None:
            self._answer.fill_bitmask(out)
        elif reasoning.opening is None or self._reasoning_length:
            reasoning.fill_bitmask(out, self._reasoning_length, self._answer_after)
        else:
            self._answer.fill_bitmask(out)
            allow(out, reasoning.opening)

    def advance(self, token: int) -> bool:
        """Reads a token, and returns whether it was allowed. If not, the request must fail."""
        reasoning, length = self._reasoning, self._reasoning_length
        if reasoning is None:
            return self._answer.advance(token)
        if not length and reasoning.opening not in (None, token):
            self._reasoning = None
            return self._answer.advance(token)
        self._reasoning_length += 1
        if (used := reasoning.tokens_before_answer(token, length)) is None:
            return token >= 0 and token not in self._vocabulary.eos_token_ids
        self._reasoning, self._answer = None, self._answer_after(used)
        return used > length or self._answer.advance(token)

    def fill_for_drafts(self, rows: Sequence[Bitmask], drafts: Sequence[int]) -> None:
        """Fills a row after each draft token. vLLM uses none after a draft that was masked."""
        state, filled = self._fork(), 0
        for _ in takewhile(state.advance, drafts):
            state.fill_bitmask(rows[filled])
            filled += 1
        for row in rows[filled:]:
            row.fill(-1)

    def allowed_prefix(self, drafts: Sequence[int]) -> list[int]:
        return list(takewhile(self._fork().advance, drafts))

    def _fork(self) -> RequestState:
        twin = copy(self)
        twin._answer = self._answer.fork()
        return twin

    def _answer_after(self, used: int) -> SequenceState:
        left = None if self._max_tokens is None else max(0, self._max_tokens - used)
        try:
            return SequenceState.start(self._grammar, self._vocabulary, left)
        except BudgetTooSmall:  # the parser names no marker to force, so vLLM will say "length"
            return SequenceState.start(self._grammar, self._vocabulary)
