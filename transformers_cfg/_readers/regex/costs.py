"""What it will cost to read a pattern. `re`'s parser cannot be stopped, so that is paid first."""

import re

_OPERATORS = "(|*+?{[^$"
_SHORT = 2000  # up to this length, nothing that `re` copies takes long
_DEEPEST = 500  # `re` recurses twice for a group, and Python stops it at 1,000
_VERBOSE = re.compile(r"\(\?[a-zA-Z]*x")
_PIECES = re.compile(
    r"\\.|\[\^?\]?[^\]\\]*(?:\\.[^\]\\]*)*|\(\?#[^)\\]*(?:\\.[^)\\]*)*\)?|[(|)]", re.DOTALL
)


def reading_cost(pattern: str) -> float:
    """In any dialect, up to its compiled form."""
    return len(pattern) / 3 + 1.5 * sum(map(pattern.count, _OPERATORS))


def copying_cost(pattern: str, flags: int) -> float:
    """`re` copies each group into the next, and shifts alternatives once for each common item."""
    size = len(pattern)
    if size <= _SHORT:
        return 0
    if "#" in pattern and (flags & re.VERBOSE or _VERBOSE.search(pattern)):
        # A comment can hide any bracket, so this assumes the worst.
        return min(pattern.count("("), _DEEPEST) * _group_cost(size, 0) + _group_cost(size, size)
    cost = 0.0
    groups = [[0, 0]]  # where each open one starts, and the length of its first alternative
    for piece in _PIECES.finditer(pattern):
        if piece[0] == "(":
            groups.append([piece.start(), 0])
        elif piece[0] == "|":
            groups[-1][1] = groups[-1][1] or piece.end() - groups[-1][0]
        elif piece[0] == ")" and len(groups) > 1:
            start, first = groups.pop()
            cost += _group_cost(piece.start() - start, first)
    return cost + sum(_group_cost(size - start, first) for start, first in groups[-_DEEPEST:])


def _group_cost(size: int, first_alternative: int) -> float:
    return size / 24 + size * first_alternative / 100_000
