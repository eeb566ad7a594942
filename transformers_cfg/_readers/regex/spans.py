"""Finds where the parts of a pattern are, which the parser of `re` does not record.

The scanner accepts any text, so it can also point into a pattern that the parser refuses.
"""

import re
from collections.abc import Iterator

from .posix import POSIX

_ESCAPE = r"\\(?:x\w\w|u\{\w{,9}\}|u\w{4}|U\w{8}|[pPN]\{[^}]{,99}\}|.)"
# A ] that comes first in a class is a member of it.
_LEXEMES = rf"""
    (?P<class> \[\^? (?P<members> \]? [^\]\\]* (?:\\.[^\]\\]*)* ) (?P<closed> \] )? )
  | (?P<comment> \(\?\# [^)\\]* (?:\\.[^)\\]*)* \)? COMMENT )
  | (?P<open> \( \?? ) | (?P<close> \) ) | (?P<bar> \| )
  | (?P<quantifier> (?: [*+?] | \{{ (?: [0-9]+ | [0-9]*,[0-9]* ) \}} ) [?+]? )
  | {_ESCAPE} | (?P<text> [^\\\[()|*+?{{\#\s]+ | . )
"""
_PLAIN, _VERBOSE = (
    re.compile(_LEXEMES.replace("COMMENT", comment), re.VERBOSE | re.DOTALL)
    for comment in ("", r"| \#[^\n]* | \s+")
)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)


def lexemes(pattern: str, verbose: bool = False) -> Iterator[re.Match[str]]:
    """Splits a pattern into lexemes. The `lastgroup` of each is its kind, or None for an escape."""
    return (_VERBOSE if verbose else _PLAIN).finditer(pattern)


def classes(pattern: str) -> Iterator[tuple[re.Match[str], Iterator[re.Match[str]]]]:
    """Yields each character class with its members. A member's groups are the ends of its range."""
    for lexeme in lexemes(pattern):
        if lexeme["closed"]:
            yield lexeme, _MEMBER.finditer(pattern, *lexeme.span("members"))


def posix_classes(pattern: str) -> Iterator[re.Match[str]]:
    """Yields the first member such as `[:alpha:]` of each class that has one."""
    for whole, members in classes(pattern):
        for member in members:
            start = member.start(member.lastindex or 0)
            if found := POSIX.match(pattern, start, whole.end()):
                yield found


def repetitions(pattern: str, verbose: bool) -> Iterator[range]:
    """Yields the span of each repetition, operand included, in the order of their quantifiers."""
    groups: list[int] = []
    start = 0
    for lexeme in lexemes(pattern, verbose):
        kind = lexeme.lastgroup
        if kind == "quantifier":
            yield range(start, lexeme.end())
        elif kind == "open":
            groups.append(lexeme.start())
        elif kind == "close" and groups:
            start = groups.pop()
        elif kind != "comment":
            start = lexeme.end() - 1 if kind == "text" else lexeme.start()
