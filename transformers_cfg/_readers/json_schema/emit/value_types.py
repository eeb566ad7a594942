"""The types that a schema allows at each place, by which a raw value such as 7 is read.

The grammar and the reader of a notation both go by these, so they agree on what each text means.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ..logic.algebra import Algebra
from ..logic.formulas import TRUE, Schema, both
from ..logic.shapes import STRING, Array, Literal, Local, Number, Object, Shape, String
from .members import names_in

_A_STRING = Local(STRING)
_NAMES = {String: "string", Array: "array", Object: "object"}


@dataclass(frozen=True)
class ValueTypes:
    """The union of the schemas that may apply at one place, whatever the other values are."""

    algebra: Algebra
    schemas: frozenset[Schema] = frozenset([()])

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the types. A number that need not be whole is "integer" and "number"."""
        return frozenset(name for shape in self._shapes for name in _type_names(shape))

    @cached_property
    def items(self) -> ValueTypes:
        arrays = (shape for shape in self._shapes if isinstance(shape, Array))
        return self._union(item for shape in arrays for item in (*shape.prefix, shape.rest))

    def under(self, key: str | None) -> ValueTypes:
        """Returns the types of a key's value, or for None, of any additional key's."""
        if key is None:
            return self._additional
        return self._union(
            schema
            for shape, names, others in self._objects
            for schema in ([self.algebra.value_of(shape, key)] if key in names else others)
        )

    @cached_property
    def _additional(self) -> ValueTypes:
        """The types under all those keys that are additional in at least one of the objects."""
        named = [names for _, names, _ in self._objects]
        keys = set().union(*named) - set.intersection(*named) if named else ()
        unnamed = (schema for _, _, others in self._objects for schema in others)
        return self._union([*unnamed, *(each for key in keys for each in self.under(key).schemas)])

    @cached_property
    def _shapes(self) -> list[Shape]:
        return [shape for schema in self.schemas for shape in self.algebra.shapes(schema)]

    @cached_property
    def _objects(self) -> list[tuple[Object, set[str], list[Schema]]]:
        objects = (shape for shape in self._shapes if isinstance(shape, Object))
        return [(each, set(names_in(each)), self._for_other_keys(each)) for each in objects]

    def _for_other_keys(self, shape: Object) -> list[Schema]:
        """Returns schemas of which at least one applies to each key that is not named."""
        always = tuple(rule.value for rule in shape.additional if rule.key is TRUE)
        rules = [rule for rule in shape.additional if rule.key is not TRUE]
        if rules and self.algebra.is_empty((_A_STRING, *(~rule.key for rule in rules))):
            return [both(always, (rule.value,)) for rule in rules]
        return [always]

    def _union(self, schemas: Iterable[Schema]) -> ValueTypes:
        return ValueTypes(self.algebra, frozenset(schemas))


def _type_names(shape: Shape) -> Iterator[str]:
    if isinstance(shape, Literal):
        yield from map(type_of_constant, shape.values)
    elif isinstance(shape, Number):
        yield from ["integer"] if shape.integer else ["integer", "number"]
    else:
        yield _NAMES[type(shape)]


def type_of_constant(constant: str) -> str:
    return "null" if constant == "null" else "boolean"
