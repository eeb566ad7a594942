"""Estimates of the work on shapes, for the limit `expansion`."""

from collections.abc import Sequence

from .shapes import Array, Number, Object, Shape, String


def complement_cost(shape: Shape) -> int:
    if isinstance(shape, Array):
        return len(shape.prefix) ** 2 // 16
    if isinstance(shape, Object):
        return (len(shape.properties) + len(shape.required)) // 4
    return len(shape.values or ()) // (1 if isinstance(shape, Number) else 64)


def merge_cost(shapes: list[Shape]) -> float:
    lists = (
        sum(map(len, shape.clauses)) if isinstance(shape, Object) else len(shape.values or ())
        for shape in shapes
        if not isinstance(shape, Array)
    )
    return sum(lists) / 32


def intersection_cost(a: Shape, b: Shape) -> float:
    cost: float = 8 + weight(a) + weight(b)
    if isinstance(a, (Number, String)) and isinstance(b, (Number, String)):
        is_filter = (a.values is None) != (b.values is None)
        cost += is_filter * weight(a) * weight(b)  # each value is tried against each condition
    if isinstance(a, Number) and isinstance(b, Number):
        cost += 8 * (len(a.steps) + len(b.steps)) * (len(a.off_steps) + len(b.off_steps))
    if isinstance(a, String) and isinstance(b, String):
        if a.values is b.values is None:
            cost += (len(a.excluded) + len(b.excluded)) // 4
        elif a.patterns or a.off_patterns or b.patterns or b.off_patterns:
            cost += 8 * (matching_cost(a, b.values or ()) + matching_cost(b, a.values or ()))
    return cost // 8


def matching_cost(shape: String, texts: Sequence[str]) -> float:
    """Of trying its patterns on these texts."""
    patterns = shape.patterns + shape.off_patterns
    if not patterns or not texts:
        return 0
    width = max(pattern.width for pattern in patterns)
    return len(patterns) * sum(15 + n * min(n, width) for n in map(len, texts)) / 150


def weight(shape: Shape) -> int:
    """About how many steps it takes to copy."""
    if isinstance(shape, Object):
        return len(shape.properties) + len(shape.required) + len(shape.others) + len(shape.clauses)
    if isinstance(shape, Array):
        return 4 * len(shape.prefix) + len(shape.counts)
    if shape.values:
        return len(shape.values)
    if isinstance(shape, String):
        return 4 * (len(shape.patterns) + len(shape.off_patterns))
    return 8 * (len(shape.steps) + len(shape.off_steps)) if isinstance(shape, Number) else 0
