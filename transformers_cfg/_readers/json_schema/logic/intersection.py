"""The intersection of two shapes of the same type."""

from collections.abc import Callable
from math import ceil, floor, inf
from typing import Any, TypeVar

from .formulas import both
from .shapes import INTEGER, UNCONSTRAINED, Array, Literal, Number, Object, Shape, String

_T = TypeVar("_T")
_INTEGER = frozenset([INTEGER])


def intersect(a: Shape, b: Shape) -> Shape | None:
    """Returns the intersection, or None if it is plainly empty. A result can still be empty."""
    unconstrained = UNCONSTRAINED[type(a)]
    if a is unconstrained or b is unconstrained:
        return b if a is unconstrained else a
    return _BY_KIND[type(a)](a, b)


def _literals(a: Literal, b: Literal) -> Literal | None:
    values = _common(a.values, b.values)
    return Literal(values) if values else None


def _numbers(a: Number, b: Number) -> Number | None:
    if a.values is None:
        a, b = b, a
    integer = a.integer or b.integer
    not_multiple_of = a.not_multiple_of | b.not_multiple_of
    not_integer = not_multiple_of & _INTEGER
    if integer and not_integer:
        return None
    if a.values is not None:
        admits = b._replace(not_multiple_of=b.not_multiple_of - _INTEGER).admits
        values = tuple(filter(admits, _common(a.values, b.values)))
        shape = Number(integer=integer, not_multiple_of=not_integer, values=values)
        return shape if values else None

    low, low_open = max((a.low, a.low_open), (b.low, b.low_open))
    high, high_closed = min((a.high, not a.high_open), (b.high, not b.high_open))
    if low > high or (low == high and (low_open or not high_closed)):
        return None
    if integer and -inf < low and high < inf:
        first = floor(low) + 1 if low_open else ceil(low)
        if first > high or (first == high and not high_closed):
            return None
    multiple_of = a.multiple_of | b.multiple_of
    sizes = [multiple.divisor for multiple in multiple_of] + [1] * integer
    if any(size % negated.divisor == 0 for size in sizes for negated in not_multiple_of - _INTEGER):
        return None
    digits = min(filter(None, (a.whole_digits, b.whole_digits)), default=None)
    conditions = integer, multiple_of, not_multiple_of
    return Number(low, high, low_open, not high_closed, *conditions, whole_digits=digits)


def _strings(a: String, b: String) -> String | None:
    if a.values is None:
        a, b = b, a
    patterns, negated = _joined(a.patterns, b.patterns), _joined(a.not_patterns, b.not_patterns)
    if negated and any(pattern in negated for pattern in patterns):
        return None
    keyword = a.format_keyword or b.format_keyword
    if a.values is None:
        least, most = max(a.min, b.min), min(a.max, b.max)
        if least > most:
            return None
        excluded = a.excluded | b.excluded
        return String(least, most, patterns, negated, excluded, format_keyword=keyword)

    values = _common(a.values, b.values)
    if b.values is None:
        values = tuple(value for value in values if b.admits(value, surely=False))
    patterns, negated = (tuple(p for p in found if p.is_format) for found in (patterns, negated))
    if not values:
        return None
    return String(patterns=patterns, not_patterns=negated, values=values, format_keyword=keyword)


def _arrays(a: Array, b: Array) -> Array | None:
    least, most = max(a.min, b.min), min(a.max, b.max)
    unique, repeats = a.unique or b.unique, a.repeats or b.repeats
    if least > most or (unique and repeats):
        return None
    length = max(len(a.prefix), len(b.prefix))
    prefix = tuple(both(a.item(index), b.item(index)) for index in range(length))
    rest, counts = both(a.rest, b.rest), _joined(a.counts, b.counts)
    constant = b.constant if a.constant is None else a.constant
    return Array(prefix, rest, least, most, counts, unique, repeats, constant)


def _objects(a: Object, b: Object) -> Object | None:
    required, most = _joined(a.required, b.required), min(a.max, b.max)
    if max(a.min, b.min, len(required)) > most:
        return None
    properties = a.properties or b.properties
    if a.properties and b.properties:
        properties = dict(a.properties)
        for name, schema in b.properties.items():
            properties[name] = both(properties[name], schema) if name in properties else schema
    return Object(
        properties,
        a.declared if b.declared is None else _joined(a.declared or (), b.declared),
        required,
        _joined(a.additional, b.additional),
        max(a.min, b.min),
        most,
        a.clauses + b.clauses,
        b.constant if a.constant is None else a.constant,
    )


def _common(a: tuple[_T, ...], b: tuple[_T, ...] | None) -> tuple[_T, ...]:
    return a if b is None else tuple(filter(set(b).__contains__, a))


def _joined(a: tuple[_T, ...], b: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(a + b)) if a and b else a or b


_BY_KIND: dict[type, Callable[[Any, Any], Shape | None]] = {
    Literal: _literals,
    Number: _numbers,
    String: _strings,
    Array: _arrays,
    Object: _objects,
}
