"""Works out which of an object's clauses each member settles. Sets of clauses are bit masks."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from ..logic.formulas import Formula, Schema, both
from ..logic.shapes import Clause, Member, Others
from .context import Context
from .members import Extra

Key = str | int  # a named key, or the number of a class of extra ones


class Clauses:
    def __init__(
        self, clauses: Iterable[Clause], context: Context, names: list[str], extras: list[Extra]
    ) -> None:
        self._context, self._names, self._extras = context, names, extras
        self.open = 0  # before the first member
        self.by_absence: dict[Key, int] = dict.fromkeys([*names, *range(len(extras))], 0)
        self._by_value: dict[Key, dict[Formula, int]] = {key: {} for key in self.by_absence}
        for number, clause in enumerate(clauses):
            bit = 1 << number
            self.open |= bit
            for way in clause:
                if way.value:
                    for settles in map(self._by_value.__getitem__, self._keys_of(way)):
                        settles[way.value] = settles.get(way.value, 0) | bit
                elif isinstance(way, Member) and way.name in self.by_absence:
                    self.by_absence[way.name] |= bit
                else:
                    self.open &= ~bit  # it asks for the absence of a key that cannot come
        self.by_presence = {
            key: reduce(or_, settles.values(), 0) for key, settles in self._by_value.items()
        }

    def _keys_of(self, way: Member | Others) -> list[Key]:
        if isinstance(way, Member):
            return [way.name] if way.name in self._by_value else []
        names = (
            name for name in self._names if self._context.algebra.covers(way, name, surely=True)
        )
        return [*names, *(n for n, extra in enumerate(self._extras) if way.key in extra.satisfies)]

    def split(self, key: Key, schema: Schema, open: int) -> list[tuple[Schema, int]]:
        """Cuts a key's values into cells: what each adds to the schema, and the clauses it settles.

        What a cell fails to satisfy serves only to drop combinations that have no value. It stays
        out of the grammar, so nothing is negated that the schema did not negate.
        """
        algebra = self._context.algebra
        cells: list[tuple[Schema, Schema, int]] = [((), (), 0)]
        for value, clauses in self._by_value[key].items():
            if not clauses & open:
                continue
            halves = []
            for holds, fails, settled in cells:
                known = both(schema, holds)
                if algebra.implies(known, value):
                    halves.append((holds, fails, settled | clauses))
                    continue
                if not algebra.is_empty(both(known, (*fails, value))):
                    halves.append(((*holds, value), fails, settled | clauses))
                if not algebra.is_empty(both(known, (*fails, ~value))):
                    halves.append((holds, (*fails, ~value), settled))
            cells = halves
        return [(holds, settled) for holds, _, settled in cells]
