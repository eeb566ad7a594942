"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from typing import Any

from ._grammar import Grammar
from ._tokens.vocabulary import Vocabulary, as_vocabulary
from .recognizer import recognizer_of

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
        self.string_recognizer = recognizer_of(self._grammar)


def grammar_and_vocabulary(constraint: IncrementalGrammarConstraint) -> tuple[Grammar, Vocabulary]:
    return constraint._grammar, constraint._vocabulary
