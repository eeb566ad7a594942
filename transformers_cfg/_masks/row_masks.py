"""The masks of a batch, which are computed from the token ids of its rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._tokens.vocabulary import Vocabulary, token_ids, variant

from .beam_tracker import BeamTracker, Ids
from .bitmasks import Bitmask, word_count
from .constraints import ConstraintState
from .matcher import BudgetTooSmall
from .sequence import DeadEnd, SequenceState, fill_with_ends
from .typed import as_grammars

_ANOTHER_TOKENIZER = (
    "An assistant model with another tokenizer is not supported: use one with the same tokenizer, "
    "or prompt_lookup_num_tokens. To move a processor to another model, call its reset() first"
)


class RowMasks:
    """The masks of a batch, for a host that passes all of each row's ids at every step.

    `constraint` is a grammar, a grammar or None for each prompt, or a factory of constraints.
    Any class counts as a factory here, so the caller turns a type into a grammar first.
    A factory needs no vocabulary; `eos_token_ids` then says which tokens end a row, if any do.
    A row that has ended, or that holds a token that was not allowed, may only take an end token.
    `max_new_tokens` is the host's limit, of which it keeps `reserved` for tokens that it forces.
    """

    def __init__(
        self,
        constraint: Any,
        vocabulary: Vocabulary | None,
        *,
        prompt_length: int | None = None,
        max_new_tokens: int | None = None,
        eos_token_ids: int | Iterable[int] | None = None,
        reserved: int = 0,
    ) -> None:
        self.vocabulary = vocabulary
        self.ends = token_ids(eos_token_ids) if vocabulary is None else vocabulary.eos_token_ids
        self._factory = constraint if callable(constraint) else None
        self._grammars = [] if self._factory else as_grammars(constraint)
        self._prompt_length = _count("prompt_length", prompt_length)
        self._max_new_tokens = _count("max_new_tokens", max_new_tokens)
        self._reserved = reserved
        self._keeps_leading_space = False
        if self._factory and max_new_tokens is not None:
            raise ValueError("the token budget needs a grammar; leave out max_new_tokens")
        self._tracker = BeamTracker(self._new_state, len(self._grammars) or 1)
        self._bound: tuple[Vocabulary | None, int | None] | None = None
        self._starts: list[SequenceState] = []
        self.reset()

    def reset(self, prompt_length: int | None = None) -> None:
        """Forgets every row. Without a `prompt_length`, the constructor's holds again."""
        prompt_length = _count("prompt_length", prompt_length)
        self._tracker.reset(self._prompt_length if prompt_length is None else prompt_length)
        self._width = 0
        self.states: list[SequenceState | None] = []  # of the rows last seen
        self._bind()

    @property
    def generated_length(self) -> int:
        return self._tracker.length

    def masks(
        self, ids: Ids, width: int, has_finished: Callable[[int], bool] = lambda row: False
    ) -> Bitmask:
        """A mask for each row of `ids`, prompt included, for logits of `width` entries.

        A user's constraint may allow no token only in a row that the host `has_finished`.
        """
        if width == self._width:
            self.states = self._tracker.follow(ids)
        else:
            self._follow_at_width(ids, width)
        if self._tracker.began and self._tracker.length and not any(self.states):
            warn(
                "the input after prompt_length already breaks the constraint, so generation ends "
                "here; give the length of this call's prompt, padding included"
            )
        masks = np.empty((len(ids), word_count(width)), np.int32)
        for row, state in enumerate(self.states):
            if state is None:
                fill_with_ends(masks[row], self.ends, width)
                continue
            try:
                state.fill_bitmask(masks[row], width, f" in row {row}")
            except DeadEnd as error:
                if has_finished(row):
                    fill_with_ends(masks[row], self.ends, width)
                    continue
                if self.ends or not state.length:
                    raise
                hint = f"if token {ids[row, -1]} ends the text, pass it as eos_token_ids"
                raise DeadEnd(f"{error}; {hint}") from None
        return masks

    @property
    def may_be_a_prompt(self) -> bool:
        """Whether the last ids were taken for output only because they extend earlier ones."""
        return self._tracker.prompt_length is None and self._tracker.length > 0

    def keep_leading_space(self, keep: bool) -> None:
        """Says whether the host keeps the leading space of the first token."""
        if keep != self._keeps_leading_space:
            self._keeps_leading_space = keep
            self._bind()

    def is_live(self, row: int, ids: Ids) -> bool:
        """Whether a row of the last call, with these ids, is still writing its text."""
        has_ended = self.generated_length > 0 and ids[-1] in self.ends
        return self.states[row] is not None and not has_ended

    def replace_unfinished_beams(self, beams: list[list[int]], copies: int) -> list[int]:
        """For each output of a beam search, `copies` to a prompt, the row to return in its place.

        Short of sentences, the search may return empty or unfinished rows after the good ones.
        They become repeats, which is what it returns in most such cases.
        """
        rows: list[int] = []
        for row, tokens in enumerate(beams):
            is_spare = row % copies and not self._allows(tokens, row, len(beams))
            rows.append(rows[-1] if is_spare else row)
        return rows

    def _allows(self, tokens: list[int], row: int, rows: int) -> bool:
        """Whether one of so many rows could have generated these tokens, up to an end token."""
        state = self._new_state(self._tracker.prompt_of(row, rows))
        opens_with_forced = tokens[:1] == [self._tracker.forced_token]
        for token in tokens[1:] if opens_with_forced else tokens:
            if not state.advance(token):
                return False
            if token in self.ends:
                break
        return True

    def let_through(self, token: int) -> None:
        """Counts a token that the host forces first, such as BART's BOS, as part of the prompt."""
        self._tracker.forced_token = token
        self._bind()

    def _follow_at_width(self, ids: Ids, width: int) -> None:
        previous, self._width = self._width, width
        try:
            self._bind()
            self.states = self._tracker.follow(ids)
            if previous and self._tracker.began:
                raise ValueError(
                    f"the logits had {previous} entries, and now have {width}, for other token "
                    f"ids. {_ANOTHER_TOKENIZER}"
                )
        except BaseException:
            self._width = 0
            raise

    def _bind(self) -> None:
        """Makes the grammars' first states, for the tokens and the budget that the host has."""
        vocabulary, budget = self.vocabulary, self._max_new_tokens
        if self._factory or vocabulary is None:
            return
        vocabulary = variant(vocabulary, width=self._width, leading_space=self._keeps_leading_space)
        forced = self._reserved + (self._tracker.forced_token is not None)
        budget = budget and max(0, budget - forced)
        if self._bound == (vocabulary, budget):
            return
        try:
            self._starts = [SequenceState.start(g, vocabulary, budget) for g in self._grammars]
        except BudgetTooSmall as error:
            if not forced:
                raise
            extra = f"Add {forced} for the special tokens that this model is set to force"
            raise GrammarError(f"{error}. {extra}") from None
        self._bound = vocabulary, budget
        self._tracker.drop_states()

    def _new_state(self, prompt: int) -> SequenceState:
        if not self._factory:
            return self._starts[prompt].fork()
        constraint = ConstraintState(self._factory())
        self.ends = self.ends or constraint.known_ends()
        return SequenceState(constraint, self.ends)


def _count(name: str, value: int | None) -> int | None:
    if value is not None and operator.index(value) < 0:
        raise ValueError(f"{name} is {value}; give a number of tokens, from 0 up")
    return value
