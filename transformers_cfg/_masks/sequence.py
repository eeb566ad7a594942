"""The state of one sequence, whichever engine generates it and whatever constrains it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from transformers_cfg._grammar import Grammar
from transformers_cfg._tokens.vocabulary import Vocabulary

from .bitmasks import Bitmask, clear_from, fill, pack, unpack, word_count
from .constraints import ConstraintFactory, ConstraintState
from .forced_text import forced_tokens
from .matcher import Matcher, alternatives, fill_within_budget, matcher_with_reserve, without_budget

Constraint = Grammar | ConstraintFactory | None


class DeadEnd(ValueError):
    """The error for a user's constraint that allows no token."""


class SequenceState:
    """The position of one sequence in a grammar, in a user's constraint, or in free text.

    After an end token, or a token that was not allowed, only end tokens are allowed. Hosts go on
    asking for masks at such rows, so neither is an error.
    """

    __slots__ = ("_ends", "_parser", "has_ended", "is_narrowed", "length", "width")

    def __init__(
        self, parser: Matcher | ConstraintState | None, ends: tuple[int, ...], width: int = 0
    ) -> None:
        self._parser = parser  # a grammar's or a user's; None for free text
        self._ends = ends
        self.width = width
        self.has_ended = False
        self.is_narrowed = False  # whether the token budget narrowed the mask that was filled last
        self.length = 0

    @classmethod
    def start(
        cls, constraint: Constraint, vocabulary: Vocabulary, max_new_tokens: int | None = None
    ) -> SequenceState:
        """The state before the first token."""
        if constraint is None:
            return cls(None, (), len(vocabulary))
        if not callable(constraint):
            parser = matcher_with_reserve(constraint, vocabulary, max_new_tokens)
            return cls(parser, vocabulary.eos_token_ids, len(vocabulary))
        if max_new_tokens is not None:
            raise ValueError("the token budget needs a grammar; leave out max_new_tokens")
        return cls(ConstraintState(constraint()), vocabulary.eos_token_ids, len(vocabulary))

    def advance(self, token_id: int) -> bool:
        """Reads a token. If it is not allowed, returns False and changes nothing."""
        is_end = token_id in self._ends
        if self.has_ended:
            is_allowed = is_end
        else:
            is_allowed = self._parser is None or self._parser.advance(token_id)
        if not is_allowed:
            return False
        self.has_ended = is_end
        self.length += 1
        return True

    def read(self, token_id: int) -> None:
        """Like `advance`, for a token that the host has taken: a refused one ends the text."""
        if not self.advance(token_id):
            self.has_ended = True
            self.length += 1

    def fill_bitmask(self, out: Bitmask, width: int | None = None, place: str = "") -> None:
        """Overwrites `out` with the mask, for logits of `width` entries or of the vocabulary's.

        `place` names the sequence in an error.
        """
        parser, width = self._parser, width or self.width
        self.is_narrowed = False
        if self.has_ended:
            fill_with_ends(out, self._ends, width)
        elif isinstance(parser, Matcher):
            self.is_narrowed = fill_within_budget(parser, out)
        else:
            fill(out, parser.mask() if parser else None)
            clear_from(out, width)
            if parser and not out.any():
                raise DeadEnd(
                    f"{type(parser.constraint).__name__} allows none of the {width} tokens{place}, "
                    f"after {self.length} generated tokens. It must allow an end token when its "
                    "text is finished"
                )

    def allowed_tokens(self) -> list[int]:
        """The ids that may come next, ascending."""
        mask = np.empty(word_count(self.width), np.int32)
        self.fill_bitmask(mask)
        ids: list[int] = np.flatnonzero(unpack(mask)).tolist()
        return ids

    def forced_text(self) -> bytes:
        """The bytes that a grammar forces next."""
        return self._parser.forced_text() if isinstance(self._parser, Matcher) else b""

    def forced_tokens(
        self, written: Sequence[int], encode: Callable[[str], list[int]]
    ) -> list[int]:
        """The tokenizer's own tokens for those bytes, after the tokens `written`."""
        parser = self._parser
        return forced_tokens(parser, written, encode) if isinstance(parser, Matcher) else []

    def alternatives(self, wanted: bytes, most: int) -> list[tuple[bytes, bool]]:
        """The texts of the choice that a grammar offers next; see `matcher.alternatives`."""
        return alternatives(self._parser, wanted, most) if isinstance(self._parser, Matcher) else []

    def fork(self) -> SequenceState:
        """An independent copy. After the end the constraint no longer changes, and is shared."""
        parser = self._parser if self._parser is None or self.has_ended else self._parser.fork()
        twin = SequenceState(parser, self._ends, self.width)
        twin.has_ended, twin.length = self.has_ended, self.length
        return twin

    def without_budget(self) -> SequenceState:
        """A copy that allows all that the constraint does."""
        twin = self.fork()
        if isinstance(twin._parser, Matcher):
            twin._parser = without_budget(twin._parser)
        return twin

    def allows(self, tokens: Sequence[int]) -> bool:
        """Whether these tokens may come next."""
        return all(map(self.fork().advance, tokens))


def fill_with_ends(out: Bitmask, ends: tuple[int, ...], width: int) -> None:
    """Overwrites `out` with the mask of a finished text. With no end tokens, it allows all."""
    fill(out, _packed(ends) if ends else None)
    clear_from(out, width)


_packed = lru_cache(64)(pack)
