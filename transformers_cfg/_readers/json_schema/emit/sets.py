"""The grammar of an array whose items all have one schema and must differ."""

from collections.abc import Hashable
from typing import Any

from transformers_cfg._expression.nodes import (
    NOTHING,
    Choice,
    Expression,
    Option,
    Slot,
    Text,
    Unordered,
)

from ..logic.constants import LITERALS
from ..logic.formulas import Schema
from ..logic.intersection import intersect
from ..logic.shapes import Array, Literal, Local, Number, Shape, String
from .context import Context
from .numbers import listed

# Up to this many values each get a slot. More are compared as they come, like free strings.
_MAX_LISTED = 1000


def set_grammar(shape: Array, context: Context) -> Unordered:
    syntax = context.syntax
    found = listed_values(shape.rest, context, _MAX_LISTED)
    if found is None:
        slots = [Slot((Option("", syntax.space),), key=context.compared(shape.rest))]
    else:
        slots = [Slot(_options(shapes, context)) for shapes in found.values()]
    return syntax.set_of(slots, shape.min, shape.max)


def _options(shapes: list[Shape], context: Context) -> tuple[Option, ...]:
    """Returns the spellings of one value. The kernel reads those that are literals as a trie."""
    spellings: list[Expression] = []
    for shape in shapes:
        grammar = context.value((Local(shape),))
        spellings += grammar.parts if isinstance(grammar, Choice) else [grammar]
    return tuple(
        Option(spelling.value, context.syntax.space)
        if isinstance(spelling, Text)
        else Option("", context.syntax.spaced(spelling))
        for spelling in spellings
        if spelling is not NOTHING
    )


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
