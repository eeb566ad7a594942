"""An index of which clauses of an object each member satisfies."""

from collections import defaultdict
from collections.abc import Iterable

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
        self.count = 0  # the clauses that can fail, which are numbered from 0
        self._by_absence: defaultdict[Key, list[int]] = defaultdict(list)
        self._by_value: dict[Key, dict[Formula, list[int]]] = {
            key: {} for key in [*names, *range(len(classes))]
        }
        for clause in clauses:
            absent = [each.name for each in clause if isinstance(each, Member) and not each.value]
            if not all(name in self._by_value for name in absent):
                continue  # it asks for the absence of a key that cannot come
            for name in absent:
                self._by_absence[name].append(self.count)
            for disjunct in clause:
                if disjunct.value:
                    for key in self._keys_of(disjunct):
                        self._by_value[key].setdefault(disjunct.value, []).append(self.count)
            self.count += 1

    def by_absence(self, name: str) -> tuple[int, ...]:
        return tuple(self._by_absence.get(name, ()))

    def _keys_of(self, disjunct: Member | AdditionalProperties) -> list[Key]:
        if isinstance(disjunct, Member):
            return [disjunct.name] if disjunct.name in self._by_value else []
        covers = self._context.algebra.covers
        names = (name for name in self._names if covers(disjunct, name, surely=True))
        classes = (n for n, each in enumerate(self._key_classes) if disjunct.key in each.satisfies)
        return [*names, *classes]

    def split(self, key: Key, schema: Schema) -> list[tuple[Schema, tuple[int, ...]]]:
        """Partitions a key's values. Returns each cell's conditions and the clauses it satisfies.

        The conditions that a cell fails serve only to drop empty cells. They stay out of the
        grammar, so nothing is negated that the schema did not negate.
        """
        algebra = self._context.algebra
        cells: list[tuple[Schema, Schema, tuple[int, ...]]] = [((), (), ())]
        for value, clauses in self._by_value[key].items():
            halves = []
            for holds, fails, satisfied in cells:
                known = both(schema, holds)
                if algebra.implies(known, value):
                    halves.append((holds, fails, (*satisfied, *clauses)))
                    continue
                if not algebra.is_empty(both(known, (*fails, value))):
                    halves.append(((*holds, value), fails, (*satisfied, *clauses)))
                if not algebra.is_empty(both(known, (*fails, ~value))):
                    halves.append((holds, (*fails, ~value), satisfied))
            cells = halves
        return [(holds, satisfied) for holds, _, satisfied in cells]
