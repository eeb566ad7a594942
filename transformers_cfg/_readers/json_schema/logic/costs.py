"""The work of each operation on shapes, in the weights of the work meter."""

from collections.abc import Sequence

from transformers_cfg._work_meter import LOOP, MATCH_CALL, MATCH_STEP, SCAN

from .shapes import Array, Number, Object, Shape, String


def union_cost(form: Sequence[Shape]) -> float:
    """The cost of merging these shapes into a union, which copies their values and clauses."""
    return 1 + len(form) * LOOP / 2 + sum(map(_listed, form)) * SCAN


def _listed(shape: Shape) -> int:
    if isinstance(shape, Object):
        return sum(map(len, shape.clauses))
    return 2 * len(shape.prefix) if isinstance(shape, Array) else len(shape.values or ())


def intersection_cost(a: Shape, b: Shape) -> float:
    elements: float = _size(a) + _size(b)
    if isinstance(a, (Number, String)) and isinstance(b, (Number, String)):
        is_filter = (a.values is None) != (b.values is None)
        elements += is_filter * _size(a) * _size(b)  # each value is tried against each condition
    cost = 1 + elements // 2 * LOOP
    if isinstance(a, Number) and isinstance(b, Number):
        divisors = len(a.multiple_of) + len(b.multiple_of)
        # A remainder of two fractions costs a unit, since Python has no machine arithmetic for it.
        cost += divisors * (len(a.not_multiple_of) + len(b.not_multiple_of))
    if isinstance(a, String) and isinstance(b, String):
        if a.values is b.values is None:
            cost += (len(a.excluded) + len(b.excluded)) * SCAN
        else:
            cost += matching_cost(a, b.values or ()) + matching_cost(b, a.values or ())
    return cost


def propagation_cost(shape: Object) -> float:
    """The cost of a round of unit propagation, which seeks each literal among the required keys."""
    literals = sum(map(len, shape.clauses))
    return (
        1
        + len(shape.clauses)
        + (_size(shape) + literals) * LOOP
        + literals * len(shape.required) * SCAN / 2
    )


def lookup_cost(form: Sequence[Shape], text: str) -> float:
    """The cost of telling whether any of these shapes has this string."""
    cost = LOOP / 2 + len(form) * SCAN
    for shape in form:
        if isinstance(shape, String):  # a lookup among listed values is far quicker than a copy
            cost += LOOP + len(shape.values or ()) * SCAN / 8 + matching_cost(shape, [text])
    return cost


def matching_cost(shape: String, texts: Sequence[str]) -> float:
    """The cost of trying the shape's patterns on these texts."""
    patterns = shape.patterns + shape.not_patterns
    if not patterns or not texts:
        return 0
    width = max(pattern.width for pattern in patterns)
    steps = sum(length * min(length, width) for length in map(len, texts))
    return len(patterns) * (len(texts) * MATCH_CALL + steps * MATCH_STEP)


def _size(shape: Shape) -> int:
    """The number of elements in a shape. A part that takes longer to process counts as several."""
    if isinstance(shape, Object):
        return sum(map(len, (shape.properties, shape.required, shape.additional, shape.clauses)))
    if isinstance(shape, Array):
        return 4 * len(shape.prefix) + len(shape.counts)
    if shape.values:
        return len(shape.values)
    if isinstance(shape, String):
        return 4 * (len(shape.patterns) + len(shape.not_patterns))
    return 8 * len(shape.multiple_of | shape.not_multiple_of) if isinstance(shape, Number) else 0
