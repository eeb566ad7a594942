"""The interface through which the grammar of a value is spelled in some notation."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Repeat,
    Sequence,
    Slot,
    Text,
    Unordered,
    choice,
    sequence,
)

from ..logic.shapes import String
from ..logic.unions import Form
from ..notation import JSON_WORDS, Words
from ..report import Report
from .quoting import Quoting


class Syntax:
    """The spelling of the values at one place, such as an argument, a key or an item.

    Whitespace belongs to the mark or element before it, never to two. This base class has marks
    that match nothing, and so spells only strings, numbers and constants.
    """

    space: Expression = EMPTY
    open_array: Expression = NOTHING
    comma: Expression = NOTHING
    close_array: Expression = NOTHING
    open_object: Expression = NOTHING
    colon: Expression = NOTHING
    between_members: Expression = NOTHING
    close_object: Expression = NOTHING
    # These are set where the marks are parts of the elements' tags, and so need an element.
    empty_array: Expression | None = None
    empty_object: Expression | None = None
    # These are set where unconstrained values are built ahead, for all schemas.
    any_value: Expression | None = None
    any_array: Expression | None = None
    any_object: Expression | None = None

    is_compared = False  # whether the values are inside the items of a set
    is_python = False  # whether a value has spellings that JSON lacks
    writes_any_key = False  # whether keys are quoted, and so can be any text
    delimiters = ""  # for bare keys and items, the characters by which the kernel finds them

    def __init__(self, quotings: Iterable[Quoting] = (), words: Words = JSON_WORDS) -> None:
        self.quotings, self.words = tuple(quotings), words
        self.containers = self  # the syntax of an array or an object at this place
        self.keys = self  # that of an undeclared key
        self.declared_keys = self.quotings  # for `keys`, the ways to write a declared key

    def item(self) -> Syntax:
        return self

    def member(self, name: str | None) -> Syntax:
        """Returns the syntax of the value of a declared key, or for None, of any other."""
        return self

    def comparing(self, items: Form) -> Syntax | None:
        """Returns the syntax for a set of such items, or None if the kernel cannot compare them."""
        return None

    def labelled(self, type_name: str, value: Expression) -> Expression:
        """Returns a value with the text that must precede one of its type."""
        return value

    def string(self, shape: String, report: Report) -> Expression:
        if len(self.quotings) == 1:
            return self.quotings[0].grammar(shape, report)
        options = [each.grammar(shape, report) for each in self.quotings]
        return any_of(options)

    def constant(self, constant: str) -> list[Expression]:
        """Returns the spellings of null, true or false."""
        return list(map(Text, self.words.spellings(constant)))

    def key(self, name: str) -> Expression:
        """Returns the expression for a declared key that can be written."""
        if len(quotings := self.keys.declared_keys) == 1:
            return Text(quotings[0].key(name) or "")
        return choice(*map(Text, self.key_spellings(name)))

    def key_spellings(self, name: str) -> list[str]:
        """Returns the spellings of a declared key. There is none if it cannot be written."""
        spellings = [each.key(name) for each in self.keys.declared_keys]
        return [each for each in dict.fromkeys(spellings) if each is not None]

    def spaced(self, value: Expression) -> Expression:
        return Sequence((value, self.space))

    def after_key(self, value: Expression, name: str = "") -> Expression:
        return Sequence((self.colon, value, self.space))

    def array_of(self, items: Expression, may_be_empty: bool) -> Expression:
        """Returns an array, given one or more items and the closing mark."""
        if not may_be_empty:
            return Sequence((self.open_array, items))
        if self.empty_array is None:
            return Sequence((self.open_array, Choice((items, self.close_array))))
        return Choice((Sequence((self.open_array, items)), self.empty_array))

    def object_of(
        self,
        slots: Iterable[Slot],
        least: int = 0,
        most: float = inf,
        clauses: int = 0,
        opening: Expression | None = None,
    ) -> Expression:
        """Returns an object, or with another `opening`, the members with which one ends."""
        marks = opening or self.open_object, self.between_members, self.close_object
        node = Unordered(*marks, tuple(slots), least, _limit(most), clauses)
        node.is_compared = self.is_compared
        node.is_python, node.delimiters = self.is_python, self.keys.delimiters
        return node if self.empty_object is None else _or_empty(node, self.empty_object)

    def set_of(self, slots: Iterable[Slot], least: int, most: float, clauses: int) -> Expression:
        marks = self.open_array, self.comma, self.close_array
        node = Unordered(*marks, tuple(slots), least, _limit(most), clauses, is_set=True)
        node.is_python, node.delimiters = self.is_python, self.item().delimiters
        return node if self.empty_array is None else _or_empty(node, self.empty_array)

    def several(self, element: Expression, least: int, most: int | None) -> Expression:
        """Returns one or more elements, with commas between them."""
        more = Sequence((self.comma, element))
        return Sequence((element, Repeat(more, max(least - 1, 0), most and most - 1)))

    def after(self, more: Expression, close: Expression | None) -> Expression:
        """Returns what follows an element: a comma and `more`, or else `close`."""
        if more is NOTHING:
            return close or NOTHING
        more = sequence(self.comma, more)
        return Choice((close, more)) if close else more


def any_of(options: Iterable[Expression]) -> Expression:
    """Returns a choice, which is `NOTHING` itself if all its options are."""
    options = [option for option in options if option is not NOTHING]
    return choice(*options) if options else NOTHING


def _limit(most: float) -> int | None:
    return None if most == inf else int(most)


def _or_empty(node: Unordered, empty: Expression) -> Expression:
    """Returns a container whose marks need a member, and `empty` where it may have none."""
    satisfied = {clause for slot in node.slots for clause in slot.absence_satisfies}
    needs_member = node.min or len(satisfied) < node.clauses or any(s.required for s in node.slots)
    node.min = max(node.min, 1)
    return any_of([NOTHING if node.max == 0 else node, NOTHING if needs_member else empty])
