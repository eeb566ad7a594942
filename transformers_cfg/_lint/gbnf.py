"""Likely mistakes in GBNF."""

from collections.abc import Iterator
from itertools import pairwise

from transformers_cfg._analysis.terminals import is_writable
from transformers_cfg._errors import Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Text, walk
from transformers_cfg._readers.gbnf.reader import Reader
from transformers_cfg._readers.gbnf.terminals import class_members, read_literal

from .classes import SURROGATE, in_class, in_range
from .lexemes import lexemes_of
from .rules import Finding, never_finishing, unbounded, unreachable, with_endless_whitespace


def in_gbnf(source: Source) -> Iterator[Finding]:
    reader = Reader(source)
    reader.read("root")
    places = {reader.rules[name]: offset for name, offset in reader.defined_at.items()}
    reached = set(walk(reader.rules["root"]))
    yield from (unreachable(r.name, places[r], "root") for r in places if r not in reached)
    yield from never_finishing(places)
    for rule in with_endless_whitespace([rule for rule in places if rule in reached]):
        yield unbounded(f"the rule {rule.name!r}", places[rule])
    yield from _slips(source)


def _slips(source: Source) -> Iterator[Finding]:
    for before, (kind, text, offset, opens_line) in pairwise(lexemes_of(source.text)):
        if kind == "class":
            yield from _slips_in_class(source, text, offset)
        elif kind == "literal":
            literal, _ = read_literal(source, offset)
            if not (isinstance(literal, Text) and is_writable(literal.value)):
                yield offset, SURROGATE
        elif kind == "|" and opens_line and before.kind == "definition":
            hint = "remove it if you did not mean that"
            yield offset, f"this | lets {before.text!r} be empty; {hint}"


def _slips_in_class(source: Source, text: str, offset: int) -> Iterator[Finding]:
    yield from in_class(text, offset)
    start = offset + 1 + text.startswith("[^")
    for place, *ends in class_members(source, start, offset + len(text) - 1):
        low, high = (chr(min(end, _ranges.LAST_CODE_POINT)) for end in ends)
        yield from in_range(low, high, place, may_be_a_dash=source.text[place] != "\\")
