"""The formulas for `type`, `enum` and `const`."""

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

from ..report import Report
from .formulas import FALSE, TRUE, AnyOf, Formula
from .shapes import (
    ARRAY,
    NUMBER,
    OBJECT,
    STRING,
    AdditionalProperties,
    Array,
    Literal,
    Local,
    Number,
    Object,
    Shape,
    String,
)

TYPES: dict[str, Shape] = {
    "null": Literal(("null",)),
    "boolean": Literal(("true", "false")),
    "integer": Number(integer=True),
    "number": NUMBER,
    "string": STRING,
    "array": ARRAY,
    "object": OBJECT,
}
LITERALS = {None: "null", True: "true", False: "false"}


class NotJson(Exception):
    """The error for a constant that JSON cannot represent."""


def shapes_of_types(names: Iterable[str]) -> dict[type, Shape]:
    shapes = {type(shape): shape for name, shape in TYPES.items() if name in names}
    if "null" in names and "boolean" in names:
        shapes[Literal] = Literal()
    return shapes


def is_number(value: object) -> bool:
    """Tells whether this is a finite number of at most about 600 digits. Longer ones are slow."""
    if isinstance(value, float):
        return isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 2000


def any_of_values(values: Sequence[Any], report: Report) -> Formula:
    literals, numbers, strings = [], [], []
    containers: list[Any] = []
    for value in values:
        if isinstance(value, str):
            strings.append(value)
        elif value is None or isinstance(value, bool):
            literals.append(LITERALS[value])
        elif is_number(value):
            numbers.append(+value)  # the plus makes a plain number of an Enum's member
        else:
            containers.append(value)
    report.spend(2 + len(containers))  # a formula and a shape, and a formula for each container
    scalars = [(Literal, literals), (Number, numbers), (String, strings)]
    local = Local(*(kind(values=tuple(dict.fromkeys(found))) for kind, found in scalars if found))
    parts: list[Formula] = [local]
    for value in containers:
        parts.append(Local(_container(value, report)))
    return AnyOf(*parts) if containers else local


def _container(value: Any, report: Report) -> Shape:
    is_object = isinstance(value, dict) and all(isinstance(key, str) for key in value)
    if not is_object and not isinstance(value, (list, tuple)):
        raise NotJson
    if not is_object:
        prefix = tuple((any_of_values([item], report),) for item in value)
        return Array(prefix, min=len(value), max=len(value), constant=value)
    properties = {key: (any_of_values([item], report),) for key, item in value.items()}
    closed = AdditionalProperties(frozenset(value), TRUE, FALSE)
    return Object(properties, None, tuple(value), (closed,), constant=value)
