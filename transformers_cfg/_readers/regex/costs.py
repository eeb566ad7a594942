"""What the reading of a pattern costs, in units of the work meter.

The parser of `re` cannot be interrupted, so its work is estimated and charged before it starts.
"""

import re

from transformers_cfg._limits import limits
from transformers_cfg._work_meter import (
    CASE_FOLDING,
    PATTERN_CHARACTER,
    PATTERN_OPERATOR,
    PROPERTY_SCAN,
    RANGE,
    WorkMeter,
)

from .spans import lexemes

_OPERATORS = "(|*+?{[^$"
_SHORT = 2000  # up to this length, nothing that `re` copies takes long
_DEEPEST = 500  # `re` recurses twice for a group, and Python stops it at 1,000
_VERBOSE = re.compile(r"\(\?[a-zA-Z]*x")


def charge_pattern(meter: WorkMeter, pattern: str, re_flags: int | None = None) -> None:
    """Charges for reading a pattern. `re_flags` is given if the parser of `re` will read it."""
    work = len(pattern) * PATTERN_CHARACTER + sum(map(pattern.count, _OPERATORS)) * PATTERN_OPERATOR
    # The estimate is slow itself, so it is not made for a pattern that is already too long.
    if re_flags is not None and len(pattern) > _SHORT and work <= limits().expansion:
        work += _copying_cost(pattern, re_flags)
    meter.spend(work, "is too long" if re_flags is None else "has too much in its patterns")


def charge_class(meter: WorkMeter, size: int, *, folds: bool = False, scans: bool = False) -> None:
    """Charges for making a character class, whose size counts ranges and case-folded characters."""
    work = 1 + size * RANGE + folds * CASE_FOLDING + scans * PROPERTY_SCAN
    meter.spend(work, "has too many large classes")


def _copying_cost(pattern: str, flags: int) -> float:
    """Estimates the work of `re` that is quadratic in the length of a pattern."""
    size = len(pattern)
    if "#" in pattern and (flags & re.VERBOSE or _VERBOSE.search(pattern)):
        # A comment can hide any bracket, so this assumes the worst.
        return min(pattern.count("("), _DEEPEST) * _group_cost(size, 0) + _group_cost(size, size)
    cost = 0.0
    groups = [[0, 0]]  # where each open one starts, and the length of its first alternative
    for lexeme in lexemes(pattern):
        if lexeme.lastgroup == "open":
            groups.append([lexeme.start(), 0])
        elif lexeme.lastgroup == "bar":
            groups[-1][1] = groups[-1][1] or lexeme.end() - groups[-1][0]
        elif lexeme.lastgroup == "close" and len(groups) > 1:
            start, first = groups.pop()
            cost += _group_cost(lexeme.start() - start, first)
    return cost + sum(_group_cost(size - start, first) for start, first in groups[-_DEEPEST:])


def _group_cost(size: int, first_alternative: int) -> float:
    # `re` copies a group's items into the group around it, and it shifts every alternative once
    # for each item of their common prefix, which is at most as long as the first of them.
    return size / 24 + size * first_alternative / 100_000
