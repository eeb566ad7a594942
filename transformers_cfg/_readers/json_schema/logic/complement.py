"""The complement of a `Local` formula, as one shape for each condition that can be violated."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf
from typing import Any

from ..report import Place
from .formulas import TRUE
from .shapes import (
    INTEGER,
    LITERAL,
    UNCONSTRAINED,
    AdditionalProperties,
    Array,
    Count,
    Literal,
    Local,
    Member,
    Number,
    Object,
    Shape,
    String,
)


def complement(local: Local) -> Iterator[Shape]:
    """Yields the shapes one by one, since those of a long array take quadratic space."""
    kinds = {type(shape) for shape in local.shapes}
    yield from (shape for kind, shape in UNCONSTRAINED.items() if kind not in kinds)
    for shape in local.shapes:
        if isinstance(shape, String):
            yield from _strings(shape, local.format_keyword)
        else:
            yield from _BY_KIND[type(shape)](shape)


def _literals(shape: Literal) -> Iterator[Literal]:
    if values := tuple(value for value in LITERAL.values if value not in shape.values):
        yield Literal(values)


def _numbers(shape: Number) -> Iterator[Number]:
    if shape.values is not None:
        for low, high in pairwise([-inf, *sorted(shape.values), inf]):
            yield Number(low, high, low > -inf, high < inf)
    if shape.low > -inf:
        yield Number(high=shape.low, high_open=not shape.low_open)
    if shape.high < inf:
        yield Number(low=shape.high, low_open=not shape.high_open)
    for multiple in [*shape.multiple_of, *[INTEGER] * shape.integer]:
        yield Number(not_multiple_of=frozenset([multiple]))


def _strings(shape: String, keyword: Place | None) -> Iterator[String]:
    if shape.values is not None:
        yield String(excluded=frozenset(shape.values))
    if shape.min:
        yield String(max=shape.min - 1)
    if shape.max < inf:
        yield String(min=int(shape.max) + 1)
    for pattern in shape.patterns:
        yield String(not_patterns=(pattern,), format_keyword=keyword if pattern.is_format else None)


def _arrays(shape: Array) -> Iterator[Array]:
    if shape.min:
        yield Array(max=shape.min - 1)
    if shape.max < inf:
        yield Array(min=int(shape.max) + 1)
    for index, schema in enumerate(shape.prefix):
        for part in schema:
            yield Array(prefix=((),) * index + ((~part,),), min=index + 1)
    for part in shape.rest:
        yield Array(counts=(Count(len(shape.prefix), ~part, 1, inf),))
    for count in shape.counts:
        if count.min:
            yield Array(counts=(count._replace(min=0, max=count.min - 1),))
        if count.max < inf:
            yield Array(counts=(count._replace(min=int(count.max) + 1, max=inf),))
    if shape.unique:
        yield Array(min=2, repeats=shape.unique)


def _objects(shape: Object) -> Iterator[Object]:
    if shape.min:
        yield Object(max=shape.min - 1)
    if shape.max < inf:
        yield Object(min=int(shape.max) + 1)
    disjuncts: list[Member | AdditionalProperties] = [Member(name, None) for name in shape.required]
    disjuncts += (Member(key, ~part) for key, schema in shape.properties.items() for part in schema)
    disjuncts += (r._replace(value=~r.value) for r in shape.additional if r.value is not TRUE)
    if disjuncts:
        yield Object(clauses=(tuple(disjuncts),))


_BY_KIND: dict[type, Callable[[Any], Iterator[Shape]]] = {
    Literal: _literals,
    Number: _numbers,
    Array: _arrays,
    Object: _objects,
}
