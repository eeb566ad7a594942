"""How the matches of a tree begin and end, for readers that put patterns side by side."""

from collections import defaultdict

from ... import _ranges
from ..._ranges import Ranges
from . import tree
from .tree import AHEAD, BEHIND, Concat, Either, Look, Loop, Node, OneOf, may_be_empty


def looks_outside(node: Node) -> bool:
    """Whether a lookaround can stand at an end of a match, and face outward."""
    return _looks_past(node, AHEAD) or _looks_past(node, BEHIND)


def _looks_past(node: Node, side: int) -> bool:
    if not node.looks & side:
        return False
    if isinstance(node, Look):
        return node.side == side or _looks_past(node.body, side)
    return any(_looks_past(part, side) for part in _outermost(node, side))


def first_characters(node: Node) -> Ranges:
    """Exact where there is no lookaround, and never too few."""
    if isinstance(node, OneOf):
        return node.ranges
    parts = () if isinstance(node, Look) else _outermost(node, BEHIND)
    return _ranges.union(pair for ranges in map(first_characters, parts) for pair in ranges)


def starting_with(node: Node, allowed: Ranges) -> Node:
    """The matches that begin with one of these characters."""
    if node.looks:
        possible = _ranges.intersection(first_characters(node), allowed)
        return tree.concat([tree.look(AHEAD, OneOf(allowed)), node]) if possible else tree.NOTHING
    if isinstance(node, OneOf):
        ranges = _ranges.intersection(node.ranges, allowed)
        return OneOf(ranges) if ranges else tree.NOTHING
    if isinstance(node, Loop):
        most = None if node.max is None else node.max - 1
        rest = tree.loop(node.body, max(node.min - 1, 0), most)
        return tree.concat([starting_with(node.body, allowed), rest])
    options = [starting_with(part, allowed) for part in _outermost(node, BEHIND)]
    if isinstance(node, Concat):
        options = [tree.concat([start, *node.parts[i + 1 :]]) for i, start in enumerate(options)]
    return tree.either(options)


def endings(node: Node) -> dict[Ranges, Node]:
    """Splits the matches by the characters that a greedy engine would still take after them.

    Those are the characters that a last, open-ended repeat or option matches one at a time.
    """
    found: dict[Ranges, list[Node]] = defaultdict(list)
    if isinstance(node, Either):
        for part in node.parts:
            for more, variant in endings(part).items():
                found[more].append(variant)
    elif isinstance(node, Concat) and node.parts:
        *before, last = node.parts
        if isinstance(last, Loop) and (last.min, last.max, last.lazy) == (0, 1, False):
            for more, variant in endings(tree.concat(before)).items():
                found[_ranges.union(more + _singles(last.body))].append(variant)
            last = last.body
        for more, variant in endings(last).items():
            found[more].append(tree.concat([*before, variant]))
    else:
        is_open = isinstance(node, Loop) and node.max is None and not node.lazy
        found[_singles(node) if is_open else ()].append(node)
    return {more: tree.either(variants) for more, variants in found.items()}


def _singles(node: Node) -> Ranges:
    """The characters that are whole matches."""
    if isinstance(node, OneOf):
        return node.ranges
    if node.looks or (isinstance(node, Loop) and node.min > 1):
        return ()
    parts = tree.parts_of(node)
    if isinstance(node, Concat) and (needed := [part for part in parts if not may_be_empty(part)]):
        return _singles(needed[0]) if len(needed) == 1 else ()
    return _ranges.union(pair for ranges in map(_singles, parts) for pair in ranges)


def _outermost(node: Node, side: int) -> list[Node]:
    """The parts that can touch this side of a match."""
    if not isinstance(node, Concat):
        return list(tree.parts_of(node))
    parts = []
    for part in reversed(node.parts) if side == AHEAD else node.parts:
        parts.append(part)
        if not may_be_empty(part):
            break
    return parts
