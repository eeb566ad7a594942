"""The grammar of an array whose items all have one schema and must differ."""

from collections.abc import Hashable, Iterator
from math import inf
from typing import Any

from transformers_cfg._expression.nodes import (
    Choice,
    Expression,
    Option,
    Slot,
    Text,
)

from ..logic.constants import LITERALS
from ..logic.formulas import Formula, Schema, both
from ..logic.intersection import intersect
from ..logic.shapes import Array, Literal, Local, Number, Shape, String
from .context import Context
from .numbers import listed
from .syntax import Syntax

# Up to this many values each get a slot. More are compared as they come, like free strings.
_MAX_LISTED = 1000


def is_plain_set(shape: Array) -> bool:
    """Tells whether positions do not matter, and each `contains` asks for just one item or more."""
    asks_for_one = all((each.start, each.min, each.max) == (0, 1, inf) for each in shape.counts)
    return asks_for_one and not shape.prefix


def set_grammar(shape: Array, context: Context) -> Expression | None:
    """Returns a plain set, or None if it is not enforced. Each `contains` becomes a clause."""
    wanted = [count.item for count in shape.counts]
    found = listed_values(shape.rest, context, _MAX_LISTED)
    if found is not None:
        slots = [Slot(tuple(_options(shapes, wanted, context))) for shapes in found.values()]
        return context.syntax.set_of(slots, shape.min, shape.max, len(wanted))
    syntax = context.syntax.comparing(context.algebra.shapes(shape.rest))
    if syntax is None:
        assert shape.unique
        context.report.refuse(
            shape.unique,
            "in this model's notation, items can be compared only if they are all strings or all "
            "integers, or come from an enum",
        )
        return None
    slots = list(_open_slots(shape.rest, wanted, syntax, context))
    return syntax.set_of(slots, shape.min, shape.max, len(wanted))


def _open_slots(
    item: Schema, wanted: list[Formula], syntax: Syntax, context: Context
) -> Iterator[Slot]:
    """Partitions the items by the clauses that they satisfy, and yields a slot for each cell."""
    cells: list[tuple[Schema, tuple[int, ...]]] = [(item, ())]
    for number, formula in enumerate(wanted):
        cells = [
            (half, satisfied + more)
            for schema, satisfied in cells
            for condition, more in ((formula, (number,)), (~formula, ()))
            if not context.algebra.is_empty(half := both(schema, (condition,)))
        ]
    for schema, satisfied in cells:
        yield Slot((Option("", syntax.space, satisfied),), context.value(syntax.item(), schema))


def _options(shapes: list[Shape], wanted: list[Formula], context: Context) -> Iterator[Option]:
    """Yields the spellings of one value. The kernel reads those that are literals as a trie."""
    syntax, implies = context.syntax, context.algebra.implies
    for shape in shapes:
        schema = (Local(shape),)
        satisfied = tuple(n for n, formula in enumerate(wanted) if implies(schema, formula))
        grammar = context.item(schema)
        for spelling in grammar.parts if isinstance(grammar, Choice) else [grammar]:
            if isinstance(spelling, Text):
                yield Option(spelling.value, syntax.space, satisfied)
            else:
                yield Option("", syntax.spaced(spelling), satisfied)


def listed_values(
    schema: Schema, context: Context, most: int
) -> dict[Hashable, list[Shape]] | None:
    """Returns the shapes of each value of a schema by JSON equality, or None for over `most`."""
    found: dict[Hashable, list[Shape]] = {}
    for shape in context.algebra.shapes(schema):
        values = _values_of(shape, most - len(found))
        if values is None or len(found) + len(values) > most:
            return None
        context.report.spend(len(values))
        for value in values:
            if only := _only(shape, value):
                found.setdefault(_identity(value), []).append(only)
    return found


def _values_of(shape: Shape, most: int) -> list[Any] | None:
    if isinstance(shape, Literal):
        return [value for value, text in LITERALS.items() if text in shape.values]
    if isinstance(shape, String | Number) and shape.values is not None:
        return list(shape.values)
    if isinstance(shape, Number):
        numbers = listed(shape, most)
        return None if numbers is None else [float(n) if n % 1 else int(n) for n in numbers]
    return None if isinstance(shape, String) or shape.constant is None else [shape.constant]


def _only(shape: Shape, value: Any) -> Shape | None:
    """Narrows a shape to one of its values."""
    if isinstance(shape, Literal):
        return Literal((LITERALS[value],))
    if isinstance(shape, String | Number) and shape.values is not None:
        return shape._replace(values=(value,))
    return intersect(shape, Number(values=(value,))) if isinstance(shape, Number) else shape


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return tuple(map(_identity, value))
    return LITERALS[value].encode() if isinstance(value, bool) else value  # since True == 1
