"""Shapes: sets of JSON values of one type that are simple enough to become a grammar directly.

The normal form of every formula is a union of shapes. The conditions on a shape's items or members
remain formulas until their own grammar is needed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import inf
from typing import Any, NamedTuple

from ..report import Place
from ..text.patterns import Pattern
from .formulas import Formula, Schema


class Literal(NamedTuple):
    """A set of the JSON literals null, true and false."""

    values: tuple[str, ...] = ("null", "true", "false")


class MultipleOf(NamedTuple):
    """A `multipleOf` condition."""

    divisor: Fraction
    keyword: Place | None  # None for the type integer


# This is the type integer as a divisor. It differs from `multipleOf: 1`, because draft 4 does not
# count 1.0 as an integer.
INTEGER = MultipleOf(Fraction(1), None)


class Number(NamedTuple):
    """A set of numbers: an interval with conditions on divisors, or an enumeration."""

    low: float = -inf
    high: float = inf
    low_open: bool = False
    high_open: bool = False
    integer: bool = False
    multiple_of: frozenset[MultipleOf] = frozenset()  # the number is a multiple of each
    not_multiple_of: frozenset[MultipleOf] = frozenset()  # it is a multiple of none of these
    # An enumeration excludes all other conditions, apart from being an integer or not.
    values: tuple[float, ...] | None = None
    whole_digits: int | None = None  # the most digits that a numeral has before any point

    def admits(self, value: float) -> bool:
        return (
            (self.low < value if self.low_open else self.low <= value)
            and (value < self.high if self.high_open else value <= self.high)
            and not (self.integer and value % 1)
            and not any(as_written(value) % multiple.divisor for multiple in self.multiple_of)
            and all(as_written(value) % multiple.divisor for multiple in self.not_multiple_of)
        )


class String(NamedTuple):
    """A set of strings: lengths with patterns to match and to avoid, or an enumeration."""

    min: int = 0
    max: float = inf
    patterns: tuple[Pattern, ...] = ()
    not_patterns: tuple[Pattern, ...] = ()
    excluded: frozenset[str] = frozenset()
    values: tuple[str, ...] | None = None  # an enumeration excludes all conditions but formats
    format_keyword: Place | None = None  # the place of a format that is negated here

    def admits(self, value: str, *, surely: bool = True) -> bool:
        """Tells whether all validators accept the value, or without `surely`, at least one."""
        return (
            (self.values is None or value in self.values)
            and self.min <= len(value) <= self.max
            and value not in self.excluded
            and all(pattern.reading(surely).matches(value) for pattern in self.patterns)
            and not any(pattern.reading(not surely).matches(value) for pattern in self.not_patterns)
        )


class Count(NamedTuple):
    """A `contains` condition: bounds on how many items from `start` on satisfy a formula."""

    start: int
    item: Formula
    min: int
    max: float


class Array(NamedTuple):
    """A set of arrays, with a schema for each leading item and one for the rest."""

    prefix: tuple[Schema, ...] = ()
    rest: Schema = ()
    min: int = 0
    max: float = inf
    counts: tuple[Count, ...] = ()
    unique: Place | None = None  # the place of `uniqueItems`, if it applies
    repeats: Place | None = None  # the place of a negated `uniqueItems`
    constant: Sequence[Any] | None = None  # a hint that no other value has this shape

    def item(self, index: int) -> Schema:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class Member(NamedTuple):
    """A condition that an object has this key with such a value, or for None, lacks the key."""

    name: str
    value: Formula | None


class AdditionalProperties(NamedTuple):
    """A schema for the values of all members whose key satisfies `key` and is not exempt.

    This generalizes `additionalProperties`, `patternProperties` and `propertyNames`.
    """

    exempt: frozenset[str]
    key: Formula
    value: Formula


# A clause is a disjunction. In it, `AdditionalProperties` means that at least one such member has
# such a value. Clauses stay unexpanded, since distributing them takes exponential time on an
# ordinary `oneOf`.
Clause = tuple[Member | AdditionalProperties, ...]


class Object(NamedTuple):
    """A set of objects, given by schemas for named and additional properties, and by clauses."""

    properties: Mapping[str, Schema] = {}
    declared: tuple[str, ...] | None = None  # the keys under `properties` keywords, in order
    required: tuple[str, ...] = ()
    additional: tuple[AdditionalProperties, ...] = ()  # every such member has such a value
    min: int = 0
    max: float = inf
    clauses: tuple[Clause, ...] = ()
    constant: Mapping[str, Any] | None = None  # a hint that no other value has this shape


Shape = Literal | Number | String | Array | Object

LITERAL, NUMBER, STRING, ARRAY, OBJECT = Literal(), Number(), String(), Array(), Object()
UNCONSTRAINED: dict[type, Shape] = {
    type(shape): shape for shape in (LITERAL, NUMBER, STRING, ARRAY, OBJECT)
}
EVERYTHING = tuple(UNCONSTRAINED.values())


class Local(Formula):
    """A formula for the values that have one of these shapes, which are all of different types."""

    __slots__ = ("format_keyword", "shapes")

    def __init__(self, *shapes: Shape, format_keyword: Place | None = None) -> None:
        self.shapes = shapes
        self.format_keyword = format_keyword


def only_constraining(shape: Shape) -> tuple[Shape, ...]:
    """Returns this shape and all values of other types, as a keyword constrains only one type."""
    return tuple({**UNCONSTRAINED, type(shape): shape}.values())


def requiring(name: str) -> Local:
    return Local(*only_constraining(Object(required=(name,))))


def as_written(number: float) -> Fraction:
    """Returns the exact value of a number's decimal numeral, so that 0.1 is one tenth."""
    return Fraction(number if isinstance(number, int) else repr(number))
