"""The types that a schema allows at each place, by which a raw value such as 7 is read.

The grammar and the reader of a notation both go by these, so they agree on what each text means.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from transformers_cfg._threads import cached_property

from ..logic.algebra import Algebra
from ..logic.formulas import FALSE, TRUE, Schema, both
from ..logic.shapes import STRING, Array, Literal, Local, Number, Object, Shape, String
from .members import described_names, describes_keys, names_in

_A_STRING = Local(STRING)
_NAMES = {String: "string", Array: "array", Object: "object"}


class _Keys(NamedTuple):
    """The keys that the grammar writes for one shape of an object."""

    shape: Object
    named: set[str]
    written: set[str]  # those of the named keys that can come
    others: list[Schema]  # at least one of these applies to each other key that can come


@dataclass(frozen=True)
class ValueTypes:
    """The union of the schemas that may apply at one place, whatever the other values are."""

    algebra: Algebra
    schemas: frozenset[Schema] = frozenset([()])
    allows_undeclared: bool = True  # as in `ObjectOptions`

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the types. A number that need not be whole is "integer" and "number"."""
        return frozenset(name for shape in self._shapes for name in _type_names(shape))

    @cached_property
    def items(self) -> ValueTypes:
        arrays = (shape for shape in self._shapes if isinstance(shape, Array))
        return self._union(item for shape in arrays for item in (*shape.prefix, shape.rest))

    @cached_property
    def closed(self) -> ValueTypes:
        """The types where an object has only the keys that its schema describes."""
        return replace(self, allows_undeclared=False)

    def under(self, key: str | None) -> ValueTypes:
        """Returns the types of a key's value, or for None, of any additional key's."""
        if key is None:
            return self._additional
        return self._named.get(key, self._unnamed)

    @cached_property
    def _named(self) -> dict[str, ValueTypes]:
        def schemas(key: str) -> Iterator[Schema]:
            for shape, named, written, others in self._objects:
                if key in written:
                    yield self.algebra.value_of(shape, key)
                elif key not in named:
                    yield from others

        keys = set().union(*(each.named for each in self._objects))
        return {key: self._union(schemas(key)) for key in keys}

    @cached_property
    def _unnamed(self) -> ValueTypes:
        return self._union(schema for each in self._objects for schema in each.others)

    @cached_property
    def _additional(self) -> ValueTypes:
        """The types under all those keys that are additional in at least one of the objects."""
        named = [each.named for each in self._objects if each.others]
        keys = self._named.keys() - set.intersection(*named) if named else ()
        places = [self._unnamed, *(self._named[key] for key in keys)]
        return self._union(schema for place in places for schema in place.schemas)

    @cached_property
    def _shapes(self) -> list[Shape]:
        return [shape for schema in self.schemas for shape in self.algebra.shapes(schema)]

    @cached_property
    def _objects(self) -> list[_Keys]:
        objects = (shape for shape in self._shapes if isinstance(shape, Object))
        # The grammar is made of the simplified shapes, which may name and require other keys.
        simpler = (self.algebra.simplify_object(s) if s.clauses else s for s in objects)
        return [self._keys_of(shape) for shape in simpler if shape is not None]

    def _keys_of(self, shape: Object) -> _Keys:
        names, closed = names_in(shape), not self.allows_undeclared and describes_keys(shape)
        written = described_names(shape, names, self.algebra) if closed else names
        always = tuple(rule.value for rule in shape.additional if rule.key is TRUE)
        rules = [rule for rule in shape.additional if rule.key is not TRUE]
        # Whether each other key that can come matches one of these rules.
        is_covered = (closed and not always) or (
            rules and self.algebra.is_empty((_A_STRING, *(~rule.key for rule in rules)))
        )
        others = [both(always, (rule.value,)) for rule in rules] if is_covered else [always]
        return _Keys(shape, set(names), set(written), [s for s in others if FALSE not in s])

    def _union(self, schemas: Iterable[Schema]) -> ValueTypes:
        return replace(self, schemas=frozenset(schemas))


def _type_names(shape: Shape) -> Iterator[str]:
    if isinstance(shape, Literal):
        yield from map(type_of_constant, shape.values)
    elif isinstance(shape, Number):
        yield from ["integer"] if shape.integer else ["integer", "number"]
    else:
        yield _NAMES[type(shape)]


def type_of_constant(constant: str) -> str:
    return "null" if constant == "null" else "boolean"
