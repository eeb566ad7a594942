"""Minimal deterministic automata over minterms, whose final states carry labels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, fields
from typing import Any
from zlib import crc32

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton, explore, expression_of
from transformers_cfg._expression.nodes import Characters, Expression, Text
from transformers_cfg._expression.partition import coreachable, equivalence_classes
from transformers_cfg._work_meter import COPY, WorkMeter

Minterms = int  # a bit for each minterm
Row = Mapping[int, Minterms]  # for each successor, the characters that lead to it


@dataclass(slots=True, eq=False)
class Dfa:
    """An automaton that starts in state 0. A state is final if it has a label."""

    rows: Sequence[Row]
    labels: Sequence[frozenset[Any]]
    all_labels: tuple[Any, ...]


class Dfas:
    """The automata over one alphabet. They are hash-consed, so equal ones are the same object."""

    def __init__(self, minterms: list[_ranges.Ranges], meter: WorkMeter) -> None:
        self.minterms, self.meter = minterms, meter
        self.known: dict[Hashable, Dfa] = {}
        self.plain: dict[tuple[Dfa, frozenset[Any]], Dfa] = {}
        self.expressions: dict[Dfa, Expression] = {}
        self.classes: dict[Minterms, Expression] = {}
        self.fingerprints: dict[Hashable, int] = {}

    def minimal(self, rows: Sequence[Row], labels: Sequence[frozenset[Any]]) -> Dfa:
        live = coreachable((state for state, each in enumerate(labels) if each), rows)
        rows = [{to: on for to, on in row.items() if to in live} for row in rows]

        def merged(state: int, numbers: list[int]) -> dict[int, Minterms]:
            row: dict[int, Minterms] = defaultdict(int)
            for target, on in rows[state].items():
                row[numbers[target]] |= on
            return row

        numbers = equivalence_classes(
            labels, rows, lambda *each: frozenset(merged(*each).items()), self.meter
        )
        members = {number: state for state, number in enumerate(numbers)}
        new_labels: list[frozenset[Any]] = []

        def row_of(number: int, number_of: Callable[[int], int]) -> Row:
            new_labels.append(labels[members[number]])
            row = merged(members[number], numbers)
            return {number_of(to): row[to] for to in sorted(row, key=row.__getitem__)}

        new_rows = list(explore(numbers[0], row_of))
        key = tuple(tuple(row.items()) for row in new_rows), tuple(new_labels)
        if key not in self.known:
            all_labels = dict.fromkeys(label for each in new_labels for label in self.ordered(each))
            self.known[key] = Dfa(new_rows, new_labels, tuple(all_labels))
        return self.known[key]

    def ordered(self, labels: frozenset[Any]) -> Iterable[Any]:
        """A set's own order depends on addresses, and would make `sample` differ by process."""
        return sorted(labels, key=self.fingerprint) if len(labels) > 1 else labels

    def fingerprint(self, value: Any) -> int:
        """Hashes a boundary, or a part of one, by its content alone."""
        if value is None or isinstance(value, int | float):
            return hash(value or 0)
        if value not in self.fingerprints:
            if isinstance(value, frozenset):
                parts = sorted(map(self.fingerprint, value))
            elif isinstance(value, tuple):
                parts = list(map(self.fingerprint, value))
            else:  # a dataclass, of which `built` is only a cache
                names = (field.name for field in fields(value) if field.name != "built")
                parts = [self.fingerprint(getattr(value, name)) for name in names]
            self.meter.spend(len(parts) * COPY)
            self.fingerprints[value] = hash((crc32(type(value).__name__.encode()), *parts))
        return self.fingerprints[value]

    def empty_text(self, label: Hashable) -> Dfa:
        return self.minimal([{}], [frozenset([label])])

    def expression(self, dfa: Dfa, labels: Set[Any]) -> Expression:
        """Makes the expression for the texts that end with one of these labels."""
        key = dfa, frozenset(labels)
        if key not in self.plain:
            finals = [frozenset([True] if each & labels else []) for each in dfa.labels]
            self.plain[key] = self.minimal(dfa.rows, finals)
        plain = self.plain[key]
        if plain not in self.expressions:
            self.expressions[plain] = self.convert(plain)
        return self.expressions[plain]

    def convert(self, dfa: Dfa) -> Expression:
        edges = [{to: self.characters(on) for to, on in row.items()} for row in dfa.rows]
        finals = {state for state, labels in enumerate(dfa.labels) if labels}
        self.meter.spend(sum(map(len, edges)))
        steps = [on for row in edges for on in row.values()]
        letters = [on.value for on in steps if isinstance(on, Text)]
        if finals == {len(steps)} and len(letters) == len(steps) == len(edges) - 1 > 0:
            return Text("".join(letters))
        return expression_of(Automaton(edges, finals))

    def characters(self, minterms: Minterms) -> Expression:
        if minterms not in self.classes:
            pairs = [
                pair
                for number, ranges in enumerate(self.minterms)
                if minterms >> number & 1
                for pair in ranges
            ]
            self.meter.spend((len(pairs) + len(self.minterms)) * COPY, "has too many large classes")
            ranges = _ranges.union(pairs)
            is_one = ranges[0][0] == ranges[-1][1]
            self.classes[minterms] = Text(chr(ranges[0][0])) if is_one else Characters(ranges)
        return self.classes[minterms]
