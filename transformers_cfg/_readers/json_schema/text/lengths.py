"""Fits a pattern to a range of lengths directly, since an intersection makes masks far slower."""

from collections.abc import Iterator
from math import inf

from transformers_cfg._expression.nodes import (
    NOTHING,
    Characters,
    Choice,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
    parts_of,
)

Lengths = tuple[int, float]


def postorder(root: Expression) -> Iterator[Expression]:
    """Yields each node of an expression without rules once, after its parts."""
    done: set[Expression] = set()
    stack = [root]
    while stack:
        if waiting := [part for part in parts_of(stack[-1]) if part not in done]:
            stack += waiting
        elif (node := stack.pop()) not in done:
            done.add(node)
            yield node


def lengths_in(root: Expression) -> dict[Expression, Lengths]:
    """Returns for each node a range that includes the lengths of all its texts."""
    found: dict[Expression, Lengths] = {}
    for node in postorder(root):
        least = [found[part][0] for part in parts_of(node)]
        most = [found[part][1] for part in parts_of(node)]
        if type(node) is Characters:
            found[node] = (1, 1)
        elif type(node) is Text:
            found[node] = (len(node.value), len(node.value))
        elif type(node) is Sequence:
            found[node] = (sum(least), sum(most))
        elif type(node) is Choice:
            found[node] = (min(least, default=0), max(most, default=0))
        elif type(node) is Repeat:
            count = inf if node.max is None else node.max
            longest = most[0] * count if most[0] and count else 0
            found[node] = (min(least[0] * node.min, 2**32), inf if longest > 2**32 else longest)
        elif type(node) is Intersection:
            found[node] = (max(least), min(most))
        else:
            found[node] = (least[0], most[0])
    return found


def restrict_lengths(
    root: Expression, lengths: dict[Expression, Lengths], least: int, most: float
) -> Expression | None:
    """Restricts an expression to these lengths by changing one repetition, or returns None."""
    shortest, longest = lengths[root]
    if shortest > most or longest < least:
        return NOTHING
    if least <= shortest and longest <= most:
        return root
    parts = root.parts if type(root) is Sequence else (root,)
    varying = [part for part in parts if lengths[part][0] != lengths[part][1]]
    if len(varying) != 1 or type(loop := varying[0]) is not Repeat or lengths[loop.body] != (1, 1):
        return None
    others = shortest - lengths[loop][0]
    count = min(inf if loop.max is None else loop.max, most - others)
    counted = Repeat(loop.body, max(loop.min, least - others), None if count == inf else int(count))
    return Sequence(tuple(counted if part is loop else part for part in parts))


def split_lengths(root: Expression) -> tuple[Expression, Lengths]:
    """Splits a counted class, such as ^[a-z]{60}$, into an unbounded loop and its lengths.

    Any other expression is returned unchanged, with no bounds on its length.
    """
    parts = root.parts if type(root) is Sequence else (root,)
    bodies = [part.body if type(part) is Repeat else part for part in parts]
    if len({body.ranges if type(body) is Characters else None for body in bodies}) != 1:
        return root, (0, inf)
    if type(bodies[0]) is not Characters or max(lengths := lengths_in(root)[root]) >= 2**32:
        return root, (0, inf)
    return Repeat(bodies[0], 0, None), lengths
