"""Likely mistakes in a pattern of Python's `re`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.nodes import Rule
from transformers_cfg._readers.regex import read_regex

from .classes import CLASS, in_classes_of
from .rules import Finding, unbounded, with_endless_whitespace

_PIECE = re.compile(
    rf"(?P<loop>[*+]|\{{\d*,\}})|\\(?:x..|u....|U.{{8}}|N\{{[^}}]*\}}|.)|{CLASS}|\[.*|.", re.DOTALL
)
_TRIED = 200  # loops that are read again, each alone, to find the place
_LONGEST = 500  # characters of one


def in_regex(source: Source) -> Iterator[Finding]:
    yield from in_classes_of(source.text, 0)
    if _has_endless_whitespace(source.text):
        yield from [
            unbounded("this repetition", offset) for offset in _endless_whitespace(source.text)
        ] or [unbounded("the pattern", 0)]


def _has_endless_whitespace(pattern: str) -> bool:
    return any(with_endless_whitespace([Rule("", read_regex(Source(pattern)))]))


def _endless_whitespace(pattern: str) -> Iterator[int]:
    """The offset of each innermost loop that is to blame."""
    blamed = -1
    for start, end in islice(_loops(pattern), _TRIED):
        with suppress(GrammarError):  # a piece may not stand alone
            if start > max(blamed, end - _LONGEST) and _has_endless_whitespace(pattern[start:end]):
                yield (blamed := start)


def _loops(pattern: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each repetition without a maximum, inner ones first."""
    groups: list[int] = []
    start = 0
    for piece in _PIECE.finditer(pattern):
        if piece["loop"]:
            yield start, piece.end()
        elif piece[0] == "(":
            groups.append(piece.start())
        else:
            start = groups.pop() if piece[0] == ")" and groups else piece.start()
