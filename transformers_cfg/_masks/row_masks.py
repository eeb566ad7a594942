"""From the token ids of a batch to a mask for each row. For hosts that show all of a row's ids."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._grammar import Grammar
from transformers_cfg._tokens.vocabulary import Vocabulary, token_ids, with_leading_space

from .beam_tracker import BeamTracker, Ids
from .bitmasks import Bitmask, clear_from, fill, pack, word_count
from .constraints import ConstraintFactory, ConstraintState
from .matcher import Matcher

Constraint = Grammar | Sequence[Grammar | None] | ConstraintFactory

_ANOTHER_TOKENIZER = (
    "An assistant model with another tokenizer is not supported: use one with the same tokenizer, "
    "or prompt_lookup_num_tokens. To move a processor to another model, call its reset() first"
)


class DeadEnd(ValueError):
    """A user's constraint allows no token."""


class RowMasks:
    """`constraint` is a grammar, a grammar or None for each prompt, or a factory of constraints.

    A factory needs no vocabulary; `eos_token_ids` then says which tokens end a row, if any do.
    A row that has ended, or that holds a token that was not allowed, may only take an end token.
    `max_new_tokens` is the host's limit, of which it keeps `reserved` for tokens that it forces.
    """

    def __init__(
        self,
        constraint: Constraint,
        vocabulary: Vocabulary | None,
        *,
        prompt_length: int | None = None,
        max_new_tokens: int | None = None,
        eos_token_ids: int | Iterable[int] | None = None,
        reserved: int = 0,
    ) -> None:
        self.vocabulary = vocabulary
        self._set_ends(token_ids(eos_token_ids) if vocabulary is None else vocabulary.eos_token_ids)
        self._factory = constraint if callable(constraint) else None
        self._grammars = [] if callable(constraint) else as_grammars(constraint)
        self._prompt_length = _count("prompt_length", prompt_length)
        self._max_new_tokens = _count("max_new_tokens", max_new_tokens)
        self._reserved = reserved
        self._keeps_leading_space = False
        if self._factory and max_new_tokens is not None:
            raise ValueError("only a grammar can plan for max_new_tokens; leave it out")
        self._tracker = BeamTracker(self._new_state, len(self._grammars) or 1)
        self._bound: tuple[Vocabulary | None, int | None] | None = None
        self._starts: list[Matcher | None] = []
        self.reset()

    def reset(self, prompt_length: int | None = None) -> None:
        """Forgets every row. Without a `prompt_length`, the constructor's holds again."""
        prompt_length = _count("prompt_length", prompt_length)
        self._tracker.reset(self._prompt_length if prompt_length is None else prompt_length)
        self._width = 0
        self.states: list[Matcher | _UserRow | None] = []  # of the rows last seen
        self._bind()

    @property
    def generated_length(self) -> int:
        return self._tracker.length

    @property
    def budget_was_active(self) -> bool:
        """Whether the budget has narrowed a mask of one of the rows last seen."""
        return any(type(state) is Matcher and state._budget_was_active for state in self.states)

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
            if type(state) is Matcher:
                state.fill_bitmask(masks[row])
            else:
                self._fill_other(row, ids[row], masks[row], has_finished)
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
        for token in tokens[tokens[:1] == [self._tracker.forced_token] :]:
            if not state.advance(token):
                return False
            if token in self.ends:
                break
        return True

    def let_through(self, token: int) -> None:
        """Counts a token that the host forces first, such as BART's BOS, as part of the prompt."""
        self._tracker.forced_token = token
        self._bind()

    def _set_ends(self, ends: tuple[int, ...]) -> None:
        self.ends = ends
        self._end_mask = pack(ends) if ends else None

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
        if 0 < self._width < len(vocabulary):
            # Cutting the masks short would leave branches that only the missing tokens finish.
            ends = tuple(token for token in self.ends if token < self._width)
            if not ends:
                raise ValueError(
                    f"the logits have {self._width} entries, so the end token {self.ends[0]} is "
                    f"out of reach; give this model's own tokenizer. {_ANOTHER_TOKENIZER}"
                )
            vocabulary = vocabulary._variant(self._width, ends)
        if self._keeps_leading_space:
            vocabulary = with_leading_space(vocabulary)
        forced = self._reserved + (self._tracker.forced_token is not None)
        budget = budget and max(0, budget - forced)
        if self._bound == (vocabulary, budget):
            return
        try:
            self._starts = [
                None if grammar is None else Matcher(grammar, vocabulary, max_new_tokens=budget)
                for grammar in self._grammars
            ]
        except GrammarError as error:
            if budget == self._max_new_tokens or "max_new_tokens" not in str(error):
                raise
            extra = f"Add {forced} for the special tokens that this model is set to force"
            raise GrammarError(f"{error}. {extra}") from None
        self._bound = vocabulary, budget
        self._tracker.drop_states()

    def _new_state(self, prompt: int) -> Matcher | _UserRow:
        if self._factory:
            state = ConstraintState(self._factory())
            if not self.ends:
                self._set_ends(state.known_ends())
            return _UserRow(state, self.ends)
        start = self._starts[prompt]
        return _UserRow(ConstraintState(_Anything()), ()) if start is None else start.fork()

    def _fill_other(
        self, row: int, ids: Ids, out: Bitmask, has_finished: Callable[[int], bool]
    ) -> None:
        state = self.states[row]
        user = state.live if isinstance(state, _UserRow) else None
        fill(out, user.mask() if user else self._end_mask)
        clear_from(out, self._width)
        if not user or out.any():
            return
        if has_finished(row):
            fill(out, None)
            clear_from(out, self._width)
            return
        length = self.generated_length
        hint = f"; if token {ids[-1]} ends the text, pass it as eos_token_ids" if length else ""
        raise DeadEnd(
            f"{type(user.constraint).__name__} allows none of the {self._width} tokens in row "
            f"{row}, after {length} generated tokens. It must allow an end token when its "
            f"text is finished{'' if self.ends else hint}"
        )


class _UserRow:
    """A user's constraint, which is dropped after an end token so that it is asked nothing more."""

    __slots__ = ("_ends", "live")

    def __init__(self, live: ConstraintState | None, ends: tuple[int, ...]) -> None:
        self.live = live
        self._ends = ends

    def advance(self, token_id: int) -> bool:
        if self.live is None:
            return token_id in self._ends
        if not self.live.advance(token_id):
            return False
        if token_id in self._ends:
            self.live = None
        return True

    def fork(self) -> _UserRow:
        return _UserRow(self.live and self.live.fork(), self._ends)


class _Anything:
    def allowed_tokens(self) -> None:
        return None

    def advance(self, token_id: int) -> None:
        pass

    def fork(self) -> _Anything:
        return self


def as_grammars(grammars: Any) -> list[Grammar | None]:
    several = list(grammars) if isinstance(grammars, (list, tuple)) else [grammars]
    if not several:
        raise ValueError("the list of grammars is empty; give a Grammar or None for each prompt")
    for grammar in several:
        if grammars is None or not isinstance(grammar, Grammar | None):
            raise TypeError(
                "expected a Grammar, or a list with a Grammar or None for each prompt, not "
                f"{type(grammar).__name__}; make one with Grammar.from_gbnf(text)"
            )
    return several


def _count(name: str, value: int | None) -> int | None:
    if value is not None and operator.index(value) < 0:
        raise ValueError(f"{name} is {value}; give a number of tokens, from 0 up")
    return value
