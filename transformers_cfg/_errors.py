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
    """A grammar cannot be read or enforced. The message says where, and what to do."""

    __module__ = "transformers_cfg"


@dataclass(frozen=True, slots=True)
class Source:
    """The text of a grammar, and the name that messages give it."""

    text: str
    name: str = "<grammar>"

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both from 1."""
        before = self.text[:offset]
        line_ends = before.count("\n") + before.count("\r") - before.count("\r\n")
        return line_ends + 1, offset - max(before.rfind("\n"), before.rfind("\r"))

    def describe(self, offset: int, message: str) -> str:
        """The message with its place, the line there, and a caret."""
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
        return GrammarError(self.describe(offset, message))


def warn(message: str) -> None:
    """Issues a warning that points at the caller's line, however deep in the package it arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A clause to end a message with, or nothing if no name is close."""
    # Comparing two names takes quadratic time, and a grammar may have any number of them.
    compared = islice(known, 1_000_000 // (len(name) + 10) ** 2)
    by_folded = {candidate.casefold(): candidate for candidate in compared}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


def _visible(text: str) -> str:
    """Keeps a grammar's control characters away from the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _width(text: str) -> int:
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
