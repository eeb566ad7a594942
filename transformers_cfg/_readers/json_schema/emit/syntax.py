"""JSON's punctuation and unconstrained values, built once for each kind of whitespace."""

from functools import cache

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Choice,
    Expression,
    Repeat,
    Rule,
    Sequence,
    Text,
    sequence,
)
from transformers_cfg._expression.ranges import of_characters

from .numbers import ANY_NUMBER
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
    """JSON's punctuation. Whitespace belongs to the mark or element before it, never to two."""

    def __init__(self, space: Expression) -> None:
        self.space = space
        self.comma = Sequence((Text(","), space))
        self.colon = Sequence((space, Text(":"), space))
        self.open_array, self.close_array = Sequence((Text("["), space)), Text("]")
        self.open_object, self.close_object = Sequence((Text("{"), space)), Text("}")

        self.any_value = Rule("value", NOTHING)
        items = self.several(Sequence((self.any_value, space)), 1, None)
        members = self.several(Sequence((ANY_STRING, self.colon, self.any_value, space)), 1, None)
        self.any_array = Sequence((self.open_array, Repeat(items, 0, 1), self.close_array))
        self.any_object = Sequence((self.open_object, Repeat(members, 0, 1), self.close_object))
        literals = map(Text, ("null", "true", "false"))
        self.any_value.body = Choice(
            (*literals, ANY_NUMBER, ANY_STRING, self.any_array, self.any_object)
        )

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
