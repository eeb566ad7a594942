"""What two shapes of one kind have in common."""

from collections.abc import Callable
from math import ceil, floor, inf
from typing import Any, TypeVar

from .formulas import both
from .shapes import INTEGER, WHOLE, Array, Number, Object, Shape, String, Word

_T = TypeVar("_T")
_INTEGER = frozenset([INTEGER])


def intersect(a: Shape, b: Shape) -> Shape | None:
    """None if they plainly share no value. A shape that is returned may still have none."""
    whole = WHOLE[type(a)]
    if a is whole or b is whole:
        return b if a is whole else a
    return _BY_KIND[type(a)](a, b)


def _words(a: Word, b: Word) -> Word | None:
    values = _common(a.values, b.values)
    return Word(values) if values else None


def _numbers(a: Number, b: Number) -> Number | None:
    if a.values is None:
        a, b = b, a
    integer = a.integer or b.integer
    off_steps = a.off_steps | b.off_steps
    off_integer = off_steps & _INTEGER
    if integer and off_integer:
        return None
    if a.values is not None:
        admits = b._replace(off_steps=b.off_steps - _INTEGER).admits
        values = tuple(filter(admits, _common(a.values, b.values)))
        return Number(integer=integer, off_steps=off_integer, values=values) if values else None

    low, low_open = max((a.low, a.low_open), (b.low, b.low_open))
    high, high_closed = min((a.high, not a.high_open), (b.high, not b.high_open))
    if low > high or (low == high and (low_open or not high_closed)):
        return None
    if integer and -inf < low and high < inf:
        first = floor(low) + 1 if low_open else ceil(low)
        if first > high or (first == high and not high_closed):
            return None
    steps = a.steps | b.steps
    sizes = [step.size for step in steps] + [1] * integer
    if any(size % off.size == 0 for size in sizes for off in off_steps - _INTEGER):
        return None
    return Number(low, high, low_open, not high_closed, integer, steps, off_steps)


def _strings(a: String, b: String) -> String | None:
    if a.values is None:
        a, b = b, a
    patterns, off = _joined(a.patterns, b.patterns), _joined(a.off_patterns, b.off_patterns)
    if off and any(pattern in off for pattern in patterns):
        return None
    keyword = a.format_keyword or b.format_keyword
    if a.values is None:
        least, most = max(a.min, b.min), min(a.max, b.max)
        if least > most:
            return None
        return String(least, most, patterns, off, a.excluded | b.excluded, format_keyword=keyword)

    values = _common(a.values, b.values)
    if b.values is None:
        values = tuple(value for value in values if b.admits(value, surely=False))
    patterns, off = (tuple(p for p in found if p.is_format) for found in (patterns, off))
    if not values:
        return None
    return String(patterns=patterns, off_patterns=off, values=values, format_keyword=keyword)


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
        _joined(a.others, b.others),
        max(a.min, b.min),
        most,
        a.clauses + b.clauses,
        a.min_keyword if a.min >= b.min else b.min_keyword,
        b.constant if a.constant is None else a.constant,
    )


def _common(a: tuple[_T, ...], b: tuple[_T, ...] | None) -> tuple[_T, ...]:
    return a if b is None else tuple(filter(set(b).__contains__, a))


def _joined(a: tuple[_T, ...], b: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(a + b)) if a and b else a or b


_BY_KIND: dict[type, Callable[[Any, Any], Shape | None]] = {
    Word: _words,
    Number: _numbers,
    String: _strings,
    Array: _arrays,
    Object: _objects,
}
