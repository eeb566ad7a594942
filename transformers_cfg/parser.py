"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from dataclasses import dataclass

from ._errors import Source
from ._readers.gbnf import read_gbnf

__all__ = ["parse_ebnf"]


@dataclass(frozen=True)
class _Parsed:
    grammar_encoding: tuple[str, list[str]]  # the text and its rules; for `StringRecognizer` only
    symbol_table: dict[str, int]


def parse_ebnf(grammar_text: str) -> _Parsed:
    """Checks a GBNF grammar, and numbers its rules."""
    names = list(read_gbnf(Source(grammar_text)).defined_at)
    return _Parsed((grammar_text, names), {name: number for number, name in enumerate(names)})
