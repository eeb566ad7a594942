"""Splits GBNF into its lexemes, for checks on how it is written. The reader must have taken it."""

import re
from typing import NamedTuple

_LEXEME = re.compile(
    r"""
    (?P<gap> (?: [ \t\r\n\ufeff] | \#[^\r\n\0]* )* )
    (?: (?P<literal> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
      | (?P<class> \[ (?:[^\]\\]|\\.)* \] )
      | (?P<tokens> !? <[^>]*> )
      | (?P<repeat> [*+?] | \{ (?: [^#}] | \#[^\r\n]* )* \} )
      | (?P<definition> [^\s"'\[<!{()|*+?.:#\0]+ ) [ \t]* ::=
      | (?P<name> [^\s"'\[<!{()|*+?.:#\0]+ )
      | (?P<sign> [()|.] )
      | \0 | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)


class Lexeme(NamedTuple):
    kind: str  # a group of the pattern above, or the sign itself
    text: str
    offset: int
    opens_line: bool


def lexemes_of(text: str) -> list[Lexeme]:
    found = []
    for match in _LEXEME.finditer(text):
        kind = match.lastgroup or "gap"
        if kind == "gap":
            break
        opens_line = "\n" in match["gap"] or "\r" in match["gap"]
        written = match[kind]
        found.append(
            Lexeme(written if kind == "sign" else kind, written, match.start(kind), opens_line)
        )
    return found
