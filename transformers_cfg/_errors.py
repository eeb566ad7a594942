"""Errors and warnings about grammars, and the places in a source that they point at."""

import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

_LINE_END = re.compile(r"\r\n?|\n")
_CONTEXT = 60  # characters shown on each side of a caret
# The packages whose frames can lie between the user's call and a warning.
_NOT_THE_USER = {"transformers_cfg", "contextlib", "functools", "torch", "transformers"}


class GrammarError(ValueError):
    """An error for a grammar that cannot be read or enforced. Its message says what to do.

    Each attribute is None if the error has no such location.

    Attributes:
        line: The line of the fault in the grammar's text, counted from 1.
        column: The column of the fault in that line, in characters, counted from 1.
        pointer: The JSON pointer of the fault in a schema, such as "#/properties/a/pattern".
            In a document from `references`, the document's URI comes before the "#".

    >>> from transformers_cfg import Grammar, GrammarError
    >>> try:
    ...     Grammar.from_gbnf("root ::= missing")
    ... except GrammarError as error:
    ...     print(error.line, error.column, error.pointer)
    1 10 None
    """

    __module__ = "transformers_cfg"
    _source_name: str | None = None  # of the source that the message begins with, if it does

    def __init__(
        self,
        *args: object,
        line: int | None = None,
        column: int | None = None,
        pointer: str | None = None,
    ) -> None:
        super().__init__(*args)
        self.line, self.column, self.pointer = line, column, pointer


class BudgetWarning(UserWarning):
    """The warning that the token budget overruled the model, so that values may be made up.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", BudgetWarning)
    """

    __module__ = "transformers_cfg"


def reworded(error: Exception, message: str) -> GrammarError:
    """Returns an error with a new message, and with the location of `error` if it has one."""
    if not isinstance(error, GrammarError):
        return GrammarError(message)
    return GrammarError(message, line=error.line, column=error.column, pointer=error.pointer)


def about(name: str, error: GrammarError) -> GrammarError:
    """Records that the message of `error` begins with the name of a source, and returns it."""
    error._source_name = name
    return error


def with_name(name: str, error: GrammarError, note: str = "") -> GrammarError:
    """Returns an error whose message begins with the name of a source, and ends with a note."""
    prefix = "" if error._source_name == name else f"{name}: "
    return about(name, reworded(error, f"{prefix}{error}{note}"))


@dataclass(frozen=True, slots=True)
class Source:
    """The text of a grammar, and the name that messages give it."""

    text: str
    name: str = "<grammar>"

    def position(self, offset: int) -> tuple[int, int]:
        """Returns the line and column of an offset, both counted from 1."""
        before = self.text[:offset]
        line_ends = before.count("\n") + before.count("\r") - before.count("\r\n")
        return line_ends + 1, offset - max(before.rfind("\n"), before.rfind("\r"))

    def describe(self, offset: int, message: str) -> str:
        """Returns the message with its location, followed by the source line and a caret."""
        line, column = self.position(offset)
        before = self.text[offset - min(column - 1, _CONTEXT) : offset]
        after = _LINE_END.split(self.text[offset : offset + _CONTEXT], maxsplit=1)[0]
        before = ("..." if column - 1 > _CONTEXT else "") + _visible(before)
        return (
            f"{self.name}:{line}:{column}: {message}\n"
            f"    {before}{_visible(after)}\n"
            f"    {' ' * _width(before)}^"
        )

    def error(self, offset: int, message: str) -> GrammarError:
        line, column = self.position(offset)
        error = GrammarError(self.describe(offset, message), line=line, column=column)
        return about(self.name, error)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issues a warning that points at the caller's line, however deep in the package it arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a suggestion to append to a message, or "" if no known name is close."""
    # Comparing two names takes quadratic time, and a grammar may have any number of them.
    compared = islice(known, 1_000_000 // (len(name) + 10) ** 2)
    by_folded = {candidate.casefold(): candidate for candidate in compared}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


def _visible(text: str) -> str:
    """Replaces control characters, so that the text is safe to print in a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _width(text: str) -> int:
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
