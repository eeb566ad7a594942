"""The ways to delimit a string: between quotes with escapes, or as raw text before a marker."""

from functools import lru_cache, partial
from json.encoder import encode_basestring
from typing import Protocol

from transformers_cfg import _kernel
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.free_text import text_before
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
)
from transformers_cfg._threads import cached_property

from ..logic.shapes import STRING, String
from ..notation import Quote
from ..report import Report
from ..text.python_escapes import python_literal
from .escapes import JSON_ESCAPES, NO_ESCAPES, Escapes, PythonEscapes
from .markers import marked
from .strings import listed_strings, one_of, string_contents


class Quoting(Protocol):
    """One way to write strings."""

    any_string: Expression

    def grammar(self, shape: String, report: Report) -> Expression:
        """Returns the strings of a shape, less those that cannot be written this way."""

    def key(self, text: str) -> str | None:
        """Returns the one spelling of a declared key, or None if it cannot be written."""


class Escaped:
    """Strings between quotes. A constant has only one spelling, so that it can be forced."""

    def __init__(self, quote: Quote, excludes: tuple[str, ...]) -> None:
        self._mark, self._excludes = Text(quote.opening), excludes
        is_json = quote.escapes == "json"
        self._escapes: Escapes = JSON_ESCAPES if is_json else PythonEscapes(quote.opening)
        self._constant = encode_basestring if is_json else partial(python_literal, quote.opening)
        self.any_string = self._quoted(Repeat(self._escapes.of_class(_ranges.EVERYTHING), 0, None))

    def grammar(self, shape: String, report: Report) -> Expression:
        if shape is STRING:
            return self.any_string
        if shape.values is not None:
            return one_of(list(filter(None, map(self.key, listed_strings(shape)))))
        return self._quoted(string_contents(shape, self._escapes, report))

    def key(self, text: str) -> str | None:
        written: str = self._constant(text)
        is_excluded = self._excludes and any(each in written[1:-1] for each in self._excludes)
        return None if is_excluded else written

    def _quoted(self, contents: Expression) -> Expression:
        return Sequence((self._mark, avoiding(contents, self._excludes), self._mark))


class Raw:
    """Strings that are written as they are, and so must be `allowed` and not `excluded`."""

    def __init__(
        self,
        allowed: Expression,
        excluded: Expression = NOTHING,
        marks: tuple[Expression, Expression] = (EMPTY, EMPTY),
    ) -> None:
        self._allowed, self.excluded, self._marks = allowed, excluded, marks
        self.any_string = self._between_marks(self._less_excluded(allowed))

    def grammar(self, shape: String, report: Report) -> Expression:
        if shape is STRING:
            return self.any_string
        if shape.values is not None:
            return self._between_marks(one_of(list(filter(self._admits, listed_strings(shape)))))
        text = Intersection(string_contents(shape, NO_ESCAPES, report), self._allowed)
        return self._between_marks(self._less_excluded(text))

    def key(self, text: str) -> str | None:
        return text if self._admits(text) else None

    def _admits(self, text: str) -> bool:
        return self._compiled.accepts(utf8(text))

    @cached_property
    def _compiled(self) -> _kernel.Grammar:
        return lower(self._less_excluded(self._allowed))[0]

    def _less_excluded(self, text: Expression) -> Expression:
        return text if self.excluded is NOTHING else Difference(text, self.excluded)

    def _between_marks(self, text: Expression) -> Expression:
        if text is NOTHING or self._marks == (EMPTY, EMPTY):
            return text
        return Sequence((self._marks[0], text, self._marks[1]))


@lru_cache(maxsize=64)
def quoting_for(quote: Quote, tokens: frozenset[str], excludes: tuple[str, ...] = ()) -> Quoting:
    if quote.escapes:
        return Escaped(quote, excludes)
    marks = marked(quote.opening, tokens), marked(quote.closing, tokens)
    return Raw(avoiding(text_without(quote.closing), excludes), marks=marks)


def avoiding(text: Expression, excludes: tuple[str, ...]) -> Expression:
    """Returns those of the texts that contain none of the `excludes`."""
    return Intersection(text, _text_without_any(excludes)) if excludes else text


@lru_cache(maxsize=64)
def _text_without_any(excludes: tuple[str, ...]) -> Expression:
    return text_before("", excludes)


@lru_cache(maxsize=64)
def text_without(marker: str, gap: str = "") -> Expression:
    """Returns the texts in which the marker does not begin, if `gap` and the marker follow.

    This holds for a marker that is a token too, since its name is all that a decoded text shows.
    """
    return text_before(gap + marker[:-1], (marker,))


def character_except(delimiters: str) -> Characters:
    """Returns the characters that share no byte with a delimiter, as the kernel compares bytes."""
    others = _ranges.complement(_ranges.of_characters(delimiters))
    return Characters(others if delimiters.isascii() else _ranges.intersection(others, ((0, 127),)))
