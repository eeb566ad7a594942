"""JSON's punctuation and unconstrained values, built once for each kind of whitespace."""

from collections.abc import Iterable
from functools import cache
from math import inf

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Choice,
    Expression,
    Option,
    Repeat,
    Rule,
    Sequence,
    Slot,
    Text,
    Unordered,
    sequence,
)
from transformers_cfg._expression.ranges import of_characters

from .numbers import ANY_COMPARED_NUMBER, ANY_NUMBER
from .strings import ANY_STRING

_MAX_INDENT = 64
_LINE_BREAK = Sequence(
    (
        Choice((Text("\n"), Text("\r\n"))),
        Repeat(Characters(of_characters(" \t")), 0, _MAX_INDENT),
    )
)
WHITESPACE: dict[str, Expression] = {
    "bounded": Sequence((Repeat(Text(" "), 0, 1), Repeat(_LINE_BREAK, 0, 1))),
    "compact": EMPTY,
    "any": Repeat(Characters(of_characters(" \t\n\r")), 0, None),
}


class Syntax:
    """JSON's punctuation. Whitespace belongs to the mark or element before it, never to two.

    Values that are compared for `uniqueItems` have a syntax of their own, with fewer numerals.
    """

    def __init__(self, space: Expression, *, is_compared: bool = False) -> None:
        self.space, self.is_compared = space, is_compared
        self.compared = self if is_compared else Syntax(space, is_compared=True)
        self.comma = Sequence((Text(","), space))
        self.colon = Sequence((space, Text(":"), space))
        self.open_array, self.close_array = Sequence((Text("["), space)), Text("]")
        self.open_object, self.close_object = Sequence((Text("{"), space)), Text("}")

        self.any_value = Rule("value", NOTHING)
        items = self.several(self.spaced(self.any_value), 1, None)
        self.any_array = Sequence((self.open_array, Repeat(items, 0, 1), self.close_array))
        self.any_object = self.object_of(
            [Slot((Option("", self.after_key(self.any_value)),), ANY_STRING)]
        )
        literals = map(Text, ("null", "true", "false"))
        number = ANY_COMPARED_NUMBER if is_compared else ANY_NUMBER
        self.any_value.body = Choice(
            (*literals, number, ANY_STRING, self.any_array, self.any_object)
        )

    def spaced(self, value: Expression) -> Expression:
        return Sequence((value, self.space))

    def after_key(self, value: Expression) -> Expression:
        return Sequence((self.colon, value, self.space))

    def object_of(
        self,
        slots: Iterable[Slot],
        least: int = 0,
        most: float = inf,
        clauses: int = 0,
        opening: Expression | None = None,
    ) -> Unordered:
        """Returns an object, or with another `opening`, the members with which one ends."""
        marks = opening or self.open_object, self.comma, self.close_object
        limit = None if most == inf else int(most)
        return Unordered(*marks, tuple(slots), least, limit, clauses, is_compared=self.is_compared)

    def set_of(self, slots: Iterable[Slot], least: int, most: float, clauses: int) -> Unordered:
        marks = self.open_array, self.comma, self.close_array
        limit = None if most == inf else int(most)
        return Unordered(*marks, tuple(slots), least, limit, clauses, is_set=True)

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


@cache
def syntax_for(whitespace: str) -> Syntax:
    return Syntax(WHITESPACE[whitespace])
