"""For programs written for the older transformers-cfg package. See docs/migration.md."""

import re
from dataclasses import dataclass

from ._errors import Source
from ._readers.gbnf import read_gbnf

__all__ = ["parse_ebnf"]

_DEFINITION = re.compile(r"(?:^|\r)[ \t\ufeff]*([-\w]+)[ \t]*::=", re.MULTILINE)


@dataclass(frozen=True)
class _Parsed:
    grammar_encoding: tuple[str, list[str]]  # the text and its rules; for `StringRecognizer` only
    symbol_table: dict[str, int]


def parse_ebnf(grammar_text: str) -> _Parsed:
    """Checks a GBNF grammar, and numbers its rules."""
    names = list(dict.fromkeys(_DEFINITION.findall(grammar_text)))
    read_gbnf(Source(grammar_text), names[0] if names else "root")
    return _Parsed((grammar_text, names), {name: number for number, name in enumerate(names)})
