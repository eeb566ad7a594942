"""How the matches of a tree begin and end, for readers that put patterns side by side."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import WorkMeter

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
    return _union(map(first_characters, parts))


def starting_with(node: Node, allowed: Ranges, budget: WorkMeter) -> Node:
    """The matches that begin with one of these characters."""
    if node.looks:
        possible = _ranges.intersection(first_characters(node), allowed)
        return tree.concat([tree.look(AHEAD, OneOf(allowed)), node]) if possible else tree.NOTHING
    if isinstance(node, OneOf):
        budget.spend((len(node.ranges) + len(allowed)) // 4, "has too many large classes")
        ranges = _ranges.intersection(node.ranges, allowed)
        return OneOf(ranges) if ranges else tree.NOTHING
    if isinstance(node, Loop):
        most = None if node.max is None else node.max - 1
        rest = tree.loop(node.body, max(node.min - 1, 0), most)
        return tree.concat([starting_with(node.body, allowed, budget), rest])
    options = [starting_with(part, allowed, budget) for part in _outermost(node, BEHIND)]
    if isinstance(node, Either):
        return tree.either(options)
    started: Node = tree.NOTHING
    for part, starts_here in zip(tree.parts_of(node), options, strict=False):
        went_on = started if started is tree.NOTHING else Concat((started, part))
        started = tree.either([went_on, starts_here])
    return tree.concat([started, *tree.parts_of(node)[len(options) :]])


def endings(node: Node, budget: WorkMeter) -> dict[Ranges, Node]:
    """Splits the matches by the characters that a greedy engine would still take after them.

    Those are the characters that a last, open-ended repeat or option matches one at a time.
    """
    found: dict[Ranges, list[Node]] = defaultdict(list)
    copied = 0  # parts, for each way to end
    if isinstance(node, Either):
        for part in node.parts:
            for more, variant in endings(part, budget).items():
                found[more].append(variant)
    elif isinstance(node, Concat) and node.parts:
        *before, last = node.parts
        copied = len(before)
        if isinstance(last, Loop) and (last.min, last.max, last.lazy) == (0, 1, False):
            for more, variant in endings(tree.concat(before), budget).items():
                found[_ranges.union(more + _singles(last.body))].append(variant)
            last = last.body
        for more, variant in endings(last, budget).items():
            found[more].append(tree.concat([*before, variant]))
    else:
        is_open = isinstance(node, Loop) and node.max is None and not node.lazy
        found[_singles(node) if is_open else ()].append(node)
    budget.spend(sum(1 + (len(more) + copied) / 16 for more in found), "ends in too many ways")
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
    return _union(map(_singles, parts))


def _union(classes: Iterable[Ranges]) -> Ranges:
    distinct = list({id(ranges): ranges for ranges in classes if ranges}.values())
    return distinct[0] if len(distinct) == 1 else _ranges.union(chain(*distinct))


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
