"""Finds how the matches of a tree begin and end, for readers that put patterns side by side."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import COPY, WorkMeter

from . import tree
from .costs import charge_class
from .tree import AHEAD, BEHIND, Alternation, CharClass, Concat, Look, Node, Repetition, is_nullable


def looks_outside(node: Node) -> bool:
    """Whether a lookaround can stand at an end of a match and face outward, or never fits in it."""
    return _looks_past(node, AHEAD) or _looks_past(node, BEHIND) or _overreaches(node, 0)


def _looks_past(node: Node, side: int) -> bool:
    if not node.looks & side:
        return False
    if isinstance(node, Look):
        return node.side == side or _looks_past(node.body, side)
    return any(_looks_past(part, side) for part in _outermost(node, side))


def _overreaches(node: Node, room: float) -> bool:
    """Whether a lookahead needs more text than can follow it, with `room` more after the node."""
    if not node.looks & AHEAD:
        return False
    if isinstance(node, Look):
        return node.side == AHEAD and tree.narrowest(node.body) > room
    if isinstance(node, Repetition) and node.max != 1:
        room += tree.widest(node) - tree.narrowest(node.body)
    for part in reversed(tree.parts_of(node)):
        if _overreaches(part, room):
            return True
        room += tree.widest(part) if isinstance(node, Concat) else 0
    return False


def outward_lookbehinds(node: Node, room: float = 0) -> list[Look]:
    """The lookbehinds that can see the text before a match, or `room` characters before that."""
    if not node.looks & BEHIND:
        return []
    if isinstance(node, Look) and node.side == BEHIND:
        room -= tree.widest(node.body)
        return ([node] if room < 0 else []) + outward_lookbehinds(node.body, room)
    found = []
    for part in tree.parts_of(node):
        found += outward_lookbehinds(part, room)
        room += tree.narrowest(part) if isinstance(node, Concat) else 0
    return found


def first_characters(node: Node) -> Ranges:
    """The FIRST set of a node. It is exact without lookarounds, and otherwise a superset."""
    if isinstance(node, CharClass):
        return node.ranges
    parts = () if isinstance(node, Look) else _outermost(node, BEHIND)
    return _union(map(first_characters, parts))


def starting_with(node: Node, allowed: Ranges, meter: WorkMeter) -> Node:
    """Restricts a node to the matches that begin with one of these characters."""
    if node.looks:
        possible = _ranges.intersection(first_characters(node), allowed)
        return (
            tree.concat([tree.look(AHEAD, CharClass(allowed)), node]) if possible else tree.NOTHING
        )
    if isinstance(node, CharClass):
        charge_class(meter, len(node.ranges) + len(allowed))
        ranges = _ranges.intersection(node.ranges, allowed)
        return CharClass(ranges) if ranges else tree.NOTHING
    if isinstance(node, Repetition):
        most = None if node.max is None else node.max - 1
        rest = tree.repetition(node.body, max(node.min - 1, 0), most)
        return tree.concat([starting_with(node.body, allowed, meter), rest])
    options = [starting_with(part, allowed, meter) for part in _outermost(node, BEHIND)]
    if isinstance(node, Alternation):
        return tree.alternation(options)
    started: Node = tree.NOTHING
    for part, starts_here in zip(tree.parts_of(node), options, strict=False):
        went_on = started if started is tree.NOTHING else Concat((started, part))
        started = tree.alternation([went_on, starts_here])
    return tree.concat([started, *tree.parts_of(node)[len(options) :]])


def endings(node: Node, meter: WorkMeter) -> dict[Ranges, Node]:
    """Splits the matches by the characters that a greedy engine would still take after them.

    Those are the characters that a last, open-ended repeat or option matches one at a time.
    """
    found: dict[Ranges, list[Node]] = defaultdict(list)
    copied = 0  # the parts that each variant repeats
    if isinstance(node, Alternation):
        for part in node.parts:
            for more, variant in endings(part, meter).items():
                found[more].append(variant)
    elif isinstance(node, Concat) and node.parts:
        *before, last = node.parts
        copied = len(before)
        if isinstance(last, Repetition) and (last.min, last.max, last.lazy) == (0, 1, False):
            for more, variant in endings(tree.concat(before), meter).items():
                found[_ranges.union(more + _one_character_matches(last.body))].append(variant)
            last = last.body
        for more, variant in endings(last, meter).items():
            found[more].append(tree.concat([*before, variant]))
    else:
        is_open = isinstance(node, Repetition) and node.max is None and not node.lazy
        found[_one_character_matches(node) if is_open else ()].append(node)
    work = sum(1 + (len(more) + copied) * COPY for more in found)
    meter.spend(work, "ends in too many ways")
    return {more: tree.alternation(variants) for more, variants in found.items()}


def _one_character_matches(node: Node) -> Ranges:
    """The characters that match the node on their own."""
    if isinstance(node, CharClass):
        return node.ranges
    if node.looks or (isinstance(node, Repetition) and node.min > 1):
        return ()
    parts = tree.parts_of(node)
    if isinstance(node, Concat) and (needed := [part for part in parts if not is_nullable(part)]):
        return _one_character_matches(needed[0]) if len(needed) == 1 else ()
    return _union(map(_one_character_matches, parts))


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
        if not is_nullable(part):
            break
    return parts
