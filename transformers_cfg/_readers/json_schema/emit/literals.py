"""The syntax of JSON, and of the notations that share its brackets: Python's and Gemma's."""

from dataclasses import replace
from functools import cache, lru_cache
from math import inf

from transformers_cfg._expression.lowering import share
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
    choice,
)
from transformers_cfg._expression.ranges import of_characters

from ..logic.shapes import Literal, Number, String
from ..logic.unions import Form
from ..notation import BLANKS, JSON, Keywords, Literals
from .bare import BareSet, bare_keys
from .markers import marked
from .numbers import ANY_COMPARED_NUMBER, ANY_NUMBER
from .quoting import quoting_for
from .syntax import Syntax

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
    "any": Repeat(Characters(of_characters(BLANKS)), 0, None),
}


class LiteralSyntax(Syntax):
    """Brackets and unconstrained values, built once for each notation and kind of whitespace.

    Values that are compared for `uniqueItems` have a syntax of their own, with fewer numerals.
    """

    def __init__(
        self, notation: Literals, space: Expression, tokens: frozenset[str], is_compared: bool
    ) -> None:
        quotings = [quoting_for(quote, tokens, notation.excludes) for quote in notation.quotes]
        super().__init__(quotings, notation.words)
        self._notation, self._tokens = notation, tokens
        self.space, self.is_compared = space, is_compared
        self.is_python = replace(notation, max_blanks=None, excludes=()) != JSON
        self._compared = self if is_compared else LiteralSyntax(notation, space, tokens, True)
        self.writes_any_key = not (notation.bare_keys or notation.excludes)
        if notation.bare_keys:
            self.keys = bare_keys("{,", ":", "}", excludes=notation.excludes)
        self.comma = self.between_members = Sequence((Text(","), space))
        self.colon = Sequence((space, Text(":"), space))
        self.open_array, self.close_array = Sequence((Text("["), space)), Text("]")
        self.open_object, self.close_object = Sequence((Text("{"), space)), Text("}")

        self.any_value = value = Rule("value", NOTHING)
        items = self.several(self.spaced(value), 1, None)
        self.any_array = Sequence((self.open_array, Repeat(items, 0, 1), self.close_array))
        key = choice(*(each.any_string for each in self.keys.quotings))
        self.any_object = self.object_of([Slot((Option("", self.after_key(value)),), key)])
        constants = (word for each in ("null", "true", "false") for word in self.constant(each))
        number = ANY_COMPARED_NUMBER if is_compared else ANY_NUMBER
        strings = (each.any_string for each in self.quotings)
        value.body = Choice((*constants, number, *strings, self.any_array, self.any_object))

    def comparing(self, items: Form) -> Syntax | None:
        kinds, quote = set(map(type, items)), self._notation.quotes[0]
        if not self._notation.bare_keys or kinds <= {Number, Literal}:
            return self._compared
        if kinds != {String} or quote.escapes:
            return None
        marks = f"[{quote.opening}", f"{quote.closing},{quote.opening}", f"{quote.closing}]"
        return BareSet(marks, self._tokens, Text("[]"), excludes=self._notation.excludes)


class KeywordSyntax(Syntax):
    """The object of a call's keyword arguments."""

    def __init__(self, notation: Keywords, whitespace: str, tokens: frozenset[str]) -> None:
        super().__init__()
        self.space = space = WHITESPACE[whitespace]
        self.open_object = Sequence((marked(notation.opening, tokens), space))
        self.colon = marked(notation.after_key, tokens)
        self.between_members = Sequence((marked(notation.separator, tokens), space))
        self.close_object = marked(notation.closing, tokens)
        before = notation.opening[-1] + notation.separator[-1] + BLANKS
        self.keys = bare_keys(before, notation.after_key[0], notation.closing.lstrip(BLANKS)[0])

        quotes = notation.quotes or notation.values.quotes
        self._argument = Syntax([quoting_for(q, tokens) for q in quotes], notation.values.words)
        self._argument.containers = syntax_for(whitespace, notation.values, tokens)

    def member(self, name: str | None) -> Syntax:
        return self._argument


@lru_cache(maxsize=64)
def syntax_for(
    whitespace: str, notation: Literals = JSON, tokens: frozenset[str] = frozenset()
) -> Syntax:
    if notation == JSON:
        return _json_syntax(whitespace)
    space = WHITESPACE[whitespace] if notation.max_blanks is None else blanks(notation.max_blanks)
    return LiteralSyntax(notation, EMPTY if notation.bare_keys else space, tokens, False)


@cache
def _json_syntax(whitespace: str) -> Syntax:
    syntax = LiteralSyntax(JSON, WHITESPACE[whitespace], frozenset(), False)
    assert syntax.any_value
    share(syntax.any_value)
    return syntax


def blanks(most: float) -> Expression:
    return Repeat(Characters(of_characters(BLANKS)), 0, None if most == inf else int(most))
