"""Shapes: sets of JSON values of one kind, simple enough to make a grammar of.

Every formula comes down to a union of shapes. What a shape asks of its items or members stays a
formula, until the grammar gets there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import inf
from typing import Any, NamedTuple

from ..report import Place
from ..text.patterns import Pattern
from .formulas import Formula, Schema


class Word(NamedTuple):
    values: tuple[str, ...] = ("null", "true", "false")


class Step(NamedTuple):
    size: Fraction
    keyword: Place | None  # None for the type integer


# To draft 4, 1.0 is no integer, so a whole value does not show that this step is met.
INTEGER = Step(Fraction(1), None)


class Number(NamedTuple):
    low: float = -inf
    high: float = inf
    low_open: bool = False
    high_open: bool = False
    integer: bool = False
    steps: frozenset[Step] = frozenset()  # it is a multiple of each
    off_steps: frozenset[Step] = frozenset()  # and of none of these
    values: tuple[float, ...] | None = None  # if given, only `integer` or `INTEGER` is beside it

    def admits(self, value: float) -> bool:
        return (
            (self.low < value if self.low_open else self.low <= value)
            and (value < self.high if self.high_open else value <= self.high)
            and not (self.integer and value % 1)
            and not any(as_written(value) % step.size for step in self.steps)
            and all(as_written(value) % step.size for step in self.off_steps)
        )


class String(NamedTuple):
    min: int = 0
    max: float = inf
    patterns: tuple[Pattern, ...] = ()
    off_patterns: tuple[Pattern, ...] = ()
    excluded: frozenset[str] = frozenset()
    values: tuple[str, ...] | None = None  # if given, only formats are set beside it
    format_keyword: Place | None = None  # of a format among the `off_patterns`

    def admits(self, value: str, *, surely: bool = True) -> bool:
        """For all validators, or else for at least one."""
        return (
            (self.values is None or value in self.values)
            and self.min <= len(value) <= self.max
            and value not in self.excluded
            and all(pattern.reading(surely).matches(value) for pattern in self.patterns)
            and not any(pattern.reading(not surely).matches(value) for pattern in self.off_patterns)
        )


class Count(NamedTuple):
    """How many of the items from `start` on satisfy a formula."""

    start: int
    item: Formula
    min: int
    max: float


class Array(NamedTuple):
    prefix: tuple[Schema, ...] = ()
    rest: Schema = ()
    min: int = 0
    max: float = inf
    counts: tuple[Count, ...] = ()
    unique: Place | None = None  # the keyword that wants no item twice
    repeats: Place | None = None  # the same keyword, negated
    constant: Sequence[Any] | None = None  # a hint that no other value has this shape

    def item(self, index: int) -> Schema:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class Member(NamedTuple):
    """The object has this key with such a value, or for None, lacks the key."""

    name: str
    value: Formula | None


class Others(NamedTuple):
    """Speaks of the members whose key is not exempt and satisfies `key`."""

    exempt: frozenset[str]
    key: Formula
    value: Formula


# One of these must hold. Here `Others` means that there is such a member, with such a value.
# Multiplying clauses out would take exponential time on an ordinary `oneOf`.
Clause = tuple[Member | Others, ...]


class Object(NamedTuple):
    properties: Mapping[str, Schema] = {}
    declared: tuple[str, ...] | None = None  # the keys under `properties` keywords, in order
    required: tuple[str, ...] = ()
    others: tuple[Others, ...] = ()  # every such member has such a value
    min: int = 0
    max: float = inf
    clauses: tuple[Clause, ...] = ()
    min_keyword: Place | None = None
    constant: Mapping[str, Any] | None = None  # a hint that no other value has this shape
    max_keyword: Place | None = None


Shape = Word | Number | String | Array | Object

WORD, NUMBER, STRING, ARRAY, OBJECT = Word(), Number(), String(), Array(), Object()
WHOLE: dict[type, Shape] = {type(shape): shape for shape in (WORD, NUMBER, STRING, ARRAY, OBJECT)}
EVERYTHING = tuple(WHOLE.values())


class Local(Formula):
    """The values that have one of these shapes, which are all of different kinds."""

    __slots__ = ("format_keyword", "shapes")

    def __init__(self, *shapes: Shape, format_keyword: Place | None = None) -> None:
        self.shapes = shapes
        self.format_keyword = format_keyword


def only_constraining(shape: Shape) -> tuple[Shape, ...]:
    """This shape, and all values of other kinds, as keywords apply to one kind only."""
    return tuple({**WHOLE, type(shape): shape}.values())


def requiring(name: str) -> Local:
    return Local(*only_constraining(Object(required=(name,))))


def as_written(number: float) -> Fraction:
    """0.1 is a tenth, and not the double next to it."""
    return Fraction(number if isinstance(number, int) else repr(number))
