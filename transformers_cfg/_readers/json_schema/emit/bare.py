"""The syntax of keys and of set items that are bare text, with no quotes of their own."""

from functools import lru_cache

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Difference,
    Expression,
    Repeat,
    Sequence,
    Text,
)

from ..notation import BLANKS
from .markers import marked
from .quoting import Raw, avoiding, character_except
from .syntax import Syntax

_CONTROL_CHARACTERS = "".join(map(chr, range(32)))


class Bare(Syntax):
    """Values that contain no delimiter. The kernel compares their text, so each has only one."""

    def __init__(self, text: Expression, delimiters: str, excluded: Expression = NOTHING) -> None:
        super().__init__([Raw(text, excluded)])
        self.delimiters = delimiters

    def labelled(self, type_name: str, value: Expression) -> Expression:
        return Difference(value, Text("-0"))


@lru_cache(maxsize=64)
def bare_keys(
    before: str, after: str, not_first: str, reserved: str = "", excludes: tuple[str, ...] = ()
) -> Bare:
    """Returns the syntax of keys other than `reserved`, given the characters that border on them.

    A reader finds a key by the character after it. The kernel also needs the one before it, but
    only for an undeclared key.
    """
    excluded = Text(reserved) if reserved else NOTHING
    undeclared = avoiding(_key_without(before + after, not_first), excludes)
    keys = Bare(undeclared, before + after, excluded)
    keys.declared_keys = (Raw(avoiding(_key_without(after, not_first), excludes), excluded),)
    return keys


def _key_without(delimiters: str, not_first: str) -> Expression:
    """Returns the keys that neither begin nor end with a blank, which a reader strips."""
    banned = delimiters + _CONTROL_CHARACTERS
    inner, last = Repeat(character_except(banned), 0, None), character_except(banned + BLANKS)
    first = character_except(banned + BLANKS + not_first)
    return Sequence((first, Repeat(Sequence((inner, last)), 0, 1)))


class BareSet(Syntax):
    """A set of raw strings or integers. The marks around each item count as its punctuation."""

    def __init__(
        self,
        marks: tuple[str, str, str],
        tokens: frozenset[str],
        empty: Expression = EMPTY,
        excluded: Expression = NOTHING,
        excludes: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self.open_array, self.comma, self.close_array = (marked(mark, tokens) for mark in marks)
        self.empty_array = empty
        opening, separator, closing = marks
        delimiters = opening[-1] + separator[0] + separator[-1] + closing[0]
        text = avoiding(Repeat(character_except(delimiters), 0, None), excludes)
        self._item = Bare(text, delimiters, excluded)

    def item(self) -> Syntax:
        return self._item
