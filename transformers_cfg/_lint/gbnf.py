"""Finds likely mistakes in GBNF, from the rules and lexemes that the reader has kept."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from transformers_cfg._analysis.terminals import is_writable
from transformers_cfg._definition import Definition
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Text, walk
from transformers_cfg._readers.gbnf import read_gbnf
from transformers_cfg._readers.gbnf.reader import Reader

from .classes import SURROGATE, in_class, in_range
from .linter import Finding, Linter
from .portability import portability_notes
from .rules import unbounded, unproductive, unreachable, with_unbounded_whitespace


class FormatLinter(Linter):
    _reader: Reader | None = None  # once it has read the whole source

    def read(self) -> Definition:
        reader = read_gbnf(self.source, keep_lexemes=True)
        expression, self._reader = reader.expression(), reader
        return Definition(expression, self.source.name, self.source, "gbnf")

    def mistakes(self) -> Iterator[Finding]:
        if self._reader:
            yield from _in_rules(self._reader)
            yield from _in_lexemes(self._reader)

    def notes(self) -> Iterable[Finding]:
        return portability_notes(self._reader) if self._reader else ()


def _in_rules(reader: Reader) -> Iterator[Finding]:
    places = {reader.rules[name]: offset for name, offset in reader.defined_at.items()}
    reached = set(walk(reader.rules["root"]))
    yield from (unreachable(r.name, places[r], "root") for r in places if r not in reached)
    yield from unproductive(places)
    for rule in with_unbounded_whitespace([rule for rule in places if rule in reached]):
        yield unbounded(f"the rule {rule.name!r}", places[rule])


def _in_lexemes(reader: Reader) -> Iterator[Finding]:
    for before, lexeme in pairwise(reader.lexemes):
        if lexeme.kind == "class":
            yield from in_class(lexeme.text, lexeme.offset)
            for offset, *ends in lexeme.members:
                low, high = (chr(min(end, _ranges.LAST_CODE_POINT)) for end in ends)
                yield from in_range(low, high, offset, may_be_a_dash=reader.text[offset] != "\\")
        elif lexeme.kind == "literal":
            if not (isinstance(lexeme.node, Text) and is_writable(lexeme.node.value)):
                yield lexeme.offset, SURROGATE
        elif lexeme.kind == "|" and lexeme.opens_line and before.kind == "definition":
            hint = "remove it if you did not mean that"
            yield lexeme.offset, f"this | lets {before.text!r} be empty; {hint}"
