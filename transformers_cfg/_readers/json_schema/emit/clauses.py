"""An index of which clauses of an object each member satisfies. Sets of clauses are bit masks."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from ..logic.formulas import Formula, Schema, both
from ..logic.shapes import AdditionalProperties, Clause, Member
from .context import Context
from .members import KeyClass

Key = str | int  # a named key, or the index of a class of additional keys


class Clauses:
    """The clauses that each key satisfies by its absence, or by the value that it has."""

    def __init__(
        self, clauses: Iterable[Clause], context: Context, names: list[str], classes: list[KeyClass]
    ) -> None:
        self._context, self._names, self._key_classes = context, names, classes
        self.unsatisfied = 0  # the clauses that are unsatisfied before the first member
        self.by_absence: dict[Key, int] = dict.fromkeys([*names, *range(len(classes))], 0)
        self._by_value: dict[Key, dict[Formula, int]] = {key: {} for key in self.by_absence}
        for number, clause in enumerate(clauses):
            bit = 1 << number
            self.unsatisfied |= bit
            for disjunct in clause:
                if disjunct.value:
                    for by_value in map(self._by_value.__getitem__, self._keys_of(disjunct)):
                        by_value[disjunct.value] = by_value.get(disjunct.value, 0) | bit
                elif isinstance(disjunct, Member) and disjunct.name in self.by_absence:
                    self.by_absence[disjunct.name] |= bit
                else:
                    self.unsatisfied &= ~bit  # it asks for the absence of a key that cannot come
        self.by_presence = {
            key: reduce(or_, by_value.values(), 0) for key, by_value in self._by_value.items()
        }

    def _keys_of(self, disjunct: Member | AdditionalProperties) -> list[Key]:
        if isinstance(disjunct, Member):
            return [disjunct.name] if disjunct.name in self._by_value else []
        covers = self._context.algebra.covers
        names = (name for name in self._names if covers(disjunct, name, surely=True))
        classes = (n for n, each in enumerate(self._key_classes) if disjunct.key in each.satisfies)
        return [*names, *classes]

    def split(self, key: Key, schema: Schema, unsatisfied: int) -> list[tuple[Schema, int]]:
        """Partitions a key's values. Returns each cell's conditions and the clauses it satisfies.

        The conditions that a cell fails serve only to drop empty cells. They stay out of the
        grammar, so nothing is negated that the schema did not negate.
        """
        algebra = self._context.algebra
        cells: list[tuple[Schema, Schema, int]] = [((), (), 0)]
        for value, clauses in self._by_value[key].items():
            if not clauses & unsatisfied:
                continue
            halves = []
            for holds, fails, satisfied in cells:
                known = both(schema, holds)
                if algebra.implies(known, value):
                    halves.append((holds, fails, satisfied | clauses))
                    continue
                if not algebra.is_empty(both(known, (*fails, value))):
                    halves.append(((*holds, value), fails, satisfied | clauses))
                if not algebra.is_empty(both(known, (*fails, ~value))):
                    halves.append((holds, (*fails, ~value), satisfied))
            cells = halves
        return [(holds, satisfied) for holds, _, satisfied in cells]
