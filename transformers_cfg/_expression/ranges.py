"""Sets of code points, as inclusive ranges that ascend and do not touch."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

Ranges = tuple[tuple[int, int], ...]

LAST_CODE_POINT = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST_CODE_POINT),)
SCALAR_VALUES: Ranges = ((0, 0xD7FF), (0xE000, LAST_CODE_POINT))  # all but the surrogates


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Merges ranges that come in any order. A reversed range is empty."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        high = min(high, LAST_CODE_POINT)
        if low > high:
            continue
        if not merged or low > merged[-1][1] + 1:
            merged.append((low, high))
        elif high > merged[-1][1]:
            merged[-1] = (merged[-1][0], high)
    return tuple(merged)


def complement(ranges: Ranges) -> Ranges:
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), LAST_CODE_POINT]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def intersection(a: Ranges, b: Ranges) -> Ranges:
    return complement(union(complement(a) + complement(b)))


def of_characters(characters: Iterable[str]) -> Ranges:
    return union((code, code) for code in map(ord, characters))


def minterms(classes: set[Ranges]) -> tuple[list[Ranges], dict[Ranges, frozenset[int]]]:
    """Partitions all characters into minterms: the largest sets that no class splits.

    Returns the minterms, and for each class the indexes of the minterms in it.
    """
    ordered = sorted(classes | {EVERYTHING})
    changes: dict[int, int] = defaultdict(int)
    for index, ranges in enumerate(ordered):
        for low, high in ranges:
            changes[low] ^= 1 << index
            changes[high + 1] ^= 1 << index
    found: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by the classes that have them
    members = 0
    for low, end in pairwise(sorted(changes)):
        members ^= changes[low]
        found[members].append((low, end - 1))
    return list(map(tuple, found.values())), {
        ranges: frozenset(number for number, members in enumerate(found) if members >> index & 1)
        for index, ranges in enumerate(ordered)
    }
