"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from typing import Any

from ._grammar import Grammar
from ._tokens.vocabulary import as_vocabulary
from .recognizer import StringRecognizer

__all__ = ["IncrementalGrammarConstraint"]


class IncrementalGrammarConstraint:
    """A GBNF grammar and a tokenizer. `trie` and `homomorphism` are not needed, and are ignored."""

    def __init__(
        self,
        grammar_str: str,
        start_rule_name: str,
        tokenizer: Any,
        trie: object = None,
        homomorphism: object = None,
    ) -> None:
        self._grammar = Grammar.from_gbnf(grammar_str, start_rule_name)
        self._vocabulary = as_vocabulary(tokenizer)
        self.tokenizer = tokenizer
        self.string_recognizer = StringRecognizer._of(self._grammar)
