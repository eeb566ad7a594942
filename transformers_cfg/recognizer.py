"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from __future__ import annotations

from ._analysis.bytewise import viable_prefix
from ._grammar import Grammar, definition_of

__all__ = ["StringRecognizer"]


class StringRecognizer:
    """Takes the `grammar_encoding` and a number from the `symbol_table` of `parse_ebnf`."""

    def __init__(self, grammar_encoding: tuple[str, list[str]], start_rule_id: int) -> None:
        text, names = grammar_encoding
        self._grammar = Grammar.from_gbnf(text, names[start_rule_id])

    def _accept_string(self, string: str) -> bool:
        return self._grammar.accepts(string)

    def _accept_prefix(self, string: str) -> bool:
        return viable_prefix(definition_of(self._grammar).compiled, string) == string


def recognizer_of(grammar: Grammar) -> StringRecognizer:
    recognizer = object.__new__(StringRecognizer)
    recognizer._grammar = grammar
    return recognizer
