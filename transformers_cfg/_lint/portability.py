"""Finds what llama.cpp would refuse, or read differently, in GBNF that we accept.

Its limits count the rules that it makes for groups and repetitions, so we count them as it does.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from transformers_cfg._errors import Source
from transformers_cfg._expression.nodes import ANY_CHARACTER
from transformers_cfg._readers.gbnf.reader import Reader
from transformers_cfg._readers.gbnf.terminals import Lexeme
from transformers_cfg._threads import cached_property

from .linter import Finding

_MAX_REPETITIONS = 2000
_MAX_DEPTH = 256
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def portability_notes(reader: Reader) -> Iterator[Finding]:
    lexemes, of_xgrammar = reader.lexemes, [(at, what) for what, at in reader.extensions.items()]
    ours = _extensions(reader.source, lexemes)
    for offset, what in [*ours, *of_xgrammar, *_Rules(lexemes).faults()]:
        yield offset, f"llama.cpp would refuse {what}"
    for lexeme in lexemes:
        if lexeme.kind == "class" and lexeme.node is ANY_CHARACTER:
            yield lexeme.offset, "llama.cpp would read [^] as the empty text; write . for it"
        if lexeme.kind == "repeat":
            least, most = lexeme.counts
            if least <= _MAX_REPETITIONS < (most or 0) < 2**64:
                yield lexeme.offset, f"llama.cpp would ignore a maximum over {_MAX_REPETITIONS}"


def _extensions(source: Source, lexemes: list[Lexeme]) -> list[Finding]:
    """Finds the first use of each of our extensions to GBNF."""
    found = (
        {"a byte-order mark; save the file without one": 0} if source.text[0] == "\ufeff" else {}
    )
    depth = 0
    for before, lexeme in pairwise([lexemes[0], *lexemes]):
        kind, text = lexeme.kind, lexeme.text
        depth += (kind == "(") - (kind == ")")
        faults = []
        if kind in ("name", "definition") and "_" in text:
            faults.append("_ in a name; write - for it")
        if kind in ("name", "definition") and not text.isascii():
            faults.append("a name that is not ASCII")
        continues_rule = lexeme.opens_line and before.kind not in ("|", "definition")
        if kind == "|" and continues_rule and not depth:
            faults.append("a line that starts with |; end the line before with it")
        if text[0] == "'":
            faults.append('single quotes; write "..."')
        if kind in ("literal", "class"):
            letters = dict.fromkeys(_ESCAPE.findall(text))
            odd = [letter for letter in letters if not letter.isalnum() and letter not in '\\"[]-']
            faults += [rf"the escape \{letter}; write \x{ord(letter):02X}" for letter in odd]
        if "\0" in text:
            faults.append(r"a NUL character; write \x00")
        if kind == "repeat" and re.match(r"\{\s*,", re.sub(r"#[^\r\n]*", "", text)):
            faults.append("a count with no minimum; write {0,n}")
        if kind == "repeat" and not depth and re.search(r"[\r\n]", text):
            faults.append("a line end inside a count")
        if depth > _MAX_DEPTH:
            faults.append(f"parentheses nested more than {_MAX_DEPTH} deep")
        for fault in faults:
            found.setdefault(fault, lexeme.offset)
    return [(offset, fault) for fault, offset in found.items()]


@dataclass(eq=False)
class _Symbol:
    """A rule as llama.cpp stores it. In its alternatives, None stands for a terminal."""

    offset: int
    name: str = ""
    alternatives: list[list[_Symbol | None]] = field(default_factory=list)
    rules: int = 1  # x{0,n} is a chain of n rules, each of which begins with x

    @cached_property
    def has_empty_alternative(self) -> bool:
        return not all(self.alternatives)

    def leftmost(self) -> Iterator[_Symbol]:
        """Yields the leftmost rules. llama.cpp skips one only if it has an empty alternative."""
        for alternative in self.alternatives:
            for item in alternative:
                if item:
                    yield item
                if not _is_optional(item):
                    break


class _Rules:
    """The rules that llama.cpp would make of a grammar, and the limits that they would break."""

    def __init__(self, lexemes: list[Lexeme]) -> None:
        self._symbols: list[_Symbol] = []
        self._named: dict[str, _Symbol] = {}
        self._made = 0
        self._faults: list[Finding] = []
        self._read(lexemes)

    def faults(self) -> list[Finding]:
        return [*self._faults, *self._undefined(), *self._left_recursion()]

    def _read(self, lexemes: list[Lexeme]) -> None:
        groups: list[tuple[_Symbol, int]] = []  # the open ones, and how many rules came before
        size = weight = 0  # of the last item: its length in the alternative, and in rules
        for lexeme in lexemes:
            if lexeme.kind in ("definition", "("):
                made = self._made
                symbol = self._new(lexeme) if lexeme.kind == "(" else self._name(lexeme)
                symbol.offset, symbol.alternatives = lexeme.offset, [[]]
                groups.append((symbol, made))
            elif lexeme.kind == "|":
                groups[-1][0].alternatives.append([])
            elif lexeme.kind == "repeat":
                size, weight = self._repeat(lexeme, groups[-1][0].alternatives[-1], size, weight)
            elif lexeme.kind == ")":
                symbol, made = groups.pop()
                groups[-1][0].alternatives[-1].append(symbol)
                size, weight = 1, self._made - made
            else:
                size, weight = int(lexeme.text not in ('""', "''", "[]", "[^]")), 1
                item = self._name(lexeme) if lexeme.kind == "name" else None
                groups[-1][0].alternatives[-1] += [item] * size

    def _repeat(
        self, lexeme: Lexeme, items: list[_Symbol | None], size: int, weight: int
    ) -> tuple[int, int]:
        least, most = lexeme.counts
        too_large = (most or 0) >= 2**64
        most = None if most is not None and most > _MAX_REPETITIONS else most
        weight *= most or least or 1
        if not size:
            self._faults.append((lexeme.offset, "a repetition of nothing; remove it"))
            return 0, 1
        if least > _MAX_REPETITIONS or too_large:
            self._faults.append((lexeme.offset, f"a count over {_MAX_REPETITIONS}"))
            weight = 1
        elif weight > _MAX_REPETITIONS:
            hint = "give what is repeated a rule of its own"
            self._faults.append((lexeme.offset, f"a repetition of {weight:,} rules; {hint}"))
            weight = 1

        start = len(items) - size
        body = items[start : start + _MAX_DEPTH]  # one iteration shows what can come first
        if not least:
            del items[start:]
        if most != least:
            rest = self._new(lexeme, 1 if most is None else most - least)
            rest.alternatives = [[*body, rest] if most is None else body, []]
            items.append(rest)
        return len(items) - start, weight

    def _new(self, lexeme: Lexeme, rules: int = 1) -> _Symbol:
        self._made += rules
        self._symbols.append(_Symbol(lexeme.offset, rules=rules))
        return self._symbols[-1]

    def _name(self, lexeme: Lexeme) -> _Symbol:
        if lexeme.text not in self._named:
            self._named[lexeme.text] = self._new(lexeme)
            self._named[lexeme.text].name = lexeme.text
        return self._named[lexeme.text]

    def _undefined(self) -> Iterator[Finding]:
        """Finds the undefined names that llama.cpp refuses.

        We accept one whose only use is erased, as by {0}. llama.cpp accepts it only if no later
        rule has a body.
        """
        used = {item for s in self._symbols for items in s.alternatives for item in items}
        later_body = False
        for symbol in reversed(self._symbols):
            if not symbol.alternatives and (later_body or symbol in used):
                yield symbol.offset, f"the undefined rule {symbol.name!r}"
            later_body |= bool(symbol.alternatives)

    def _left_recursion(self) -> Iterator[Finding]:
        leftmost = {symbol: list(symbol.leftmost()) for symbol in self._symbols}
        try:
            order = list(TopologicalSorter(leftmost).static_order())
        except CycleError as error:
            symbol = min(error.args[1], key=lambda each: (not each.name, each.offset))
            if symbol.name:
                yield symbol.offset, f"the left recursion in {symbol.name!r}; use * or + instead"
            else:
                yield symbol.offset, "a loop over something that may be empty"
            return
        depths: dict[_Symbol, int] = {}
        for symbol in order:
            depths[symbol] = max((depths[part] + 1 for part in leftmost[symbol]), default=0)
            if symbol.rules > 1 and all(map(_is_optional, symbol.alternatives[0])):
                depths[symbol] += symbol.rules - 1
            if depths[symbol] > _MAX_DEPTH:
                yield symbol.offset, f"more than {_MAX_DEPTH} rules that each begin with the next"
                return


def _is_optional(item: _Symbol | None) -> bool:
    return item is not None and item.has_empty_alternative
