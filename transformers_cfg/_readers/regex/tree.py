"""The syntax tree of a pattern, for every dialect. Anchors and `\\b` are lookarounds here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from sys import maxsize

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Characters

# The bits of `looks`, which says on which sides of its match a node has lookarounds.
AHEAD, BEHIND = 1, 2


@dataclass(slots=True, eq=False)
class CharClass:
    ranges: _ranges.Ranges
    looks: int = 0
    built: Characters | None = None

    def characters(self) -> Characters:
        """Returns one expression for all uses, since a wide class is slow to compile."""
        self.built = self.built or Characters(self.ranges)
        return self.built


@dataclass(slots=True, eq=False)
class Concat:
    parts: tuple[Node, ...]
    looks: int = 0


@dataclass(slots=True, eq=False)
class Alternation:
    parts: tuple[Node, ...]
    looks: int = 0


@dataclass(slots=True, eq=False)
class Repetition:
    body: Node
    min: int
    max: int | None
    lazy: bool
    looks: int


@dataclass(slots=True, eq=False)
class Look:
    side: int
    negated: bool
    body: Node
    looks: int


@dataclass(slots=True, eq=False)
class Atomic:
    """An atomic group, which keeps only the first match that a backtracking engine finds."""

    body: Node
    looks: int


Node = CharClass | Concat | Alternation | Repetition | Look | Atomic

EMPTY = Concat(())
NOTHING = Alternation(())


def concat(nodes: Iterable[Node]) -> Node:
    parts: list[Node] = []
    looks = 0
    for node in nodes:
        if type(node) is Concat:
            parts += node.parts
        elif node is NOTHING:
            return NOTHING
        else:
            parts.append(node)
        looks |= node.looks
    return parts[0] if len(parts) == 1 else Concat(tuple(parts), looks) if parts else EMPTY


def alternation(nodes: Iterable[Node]) -> Node:
    parts = [node for node in nodes if node is not NOTHING]
    looks = 0
    for part in parts:
        looks |= part.looks
    return parts[0] if len(parts) == 1 else Alternation(tuple(parts), looks) if parts else NOTHING


def repetition(body: Node, least: int, most: int | None, lazy: bool = False) -> Node:
    return EMPTY if most == 0 else Repetition(body, least, most, lazy, body.looks)


def look(side: int, body: Node, negated: bool = False) -> Look:
    return Look(side, negated, body, side | body.looks)


def atomic(body: Node) -> Atomic:
    return Atomic(body, AHEAD | body.looks)


@lru_cache(maxsize=1024)
def literal(code: int) -> CharClass:
    return CharClass(((code, code),))


def word_boundary(word: _ranges.Ranges, negated: bool) -> Node:
    inside = CharClass(word)
    return alternation(
        concat([look(BEHIND, inside, outside), look(AHEAD, inside, outside == negated)])
        for outside in (False, True)
    )


def parts_of(node: Node) -> tuple[Node, ...]:
    if isinstance(node, (Concat, Alternation)):
        return node.parts
    return () if isinstance(node, CharClass) else (node.body,)


def bottom_up(root: Node) -> list[Node]:
    """Lists every node after its parts."""
    nodes = [root]
    for node in nodes:
        nodes += parts_of(node)
    return list(dict.fromkeys(reversed(nodes)))


def is_nullable(node: Node) -> bool:
    """Whether the node matches the empty text. Every lookaround is assumed to succeed."""
    if isinstance(node, Concat):
        return all(map(is_nullable, node.parts))
    if isinstance(node, Look) or (isinstance(node, Repetition) and node.min == 0):
        return True
    return any(map(is_nullable, parts_of(node)))


def width_of(node: Node) -> int | None:
    """The length of all its matches, or None if that may vary."""
    if isinstance(node, (CharClass, Look)):
        return int(isinstance(node, CharClass))
    widths = [width for width in map(width_of, parts_of(node)) if width is not None]
    if len(widths) < len(parts_of(node)):
        return None
    if isinstance(node, Repetition):
        return node.min * widths[0] if node.min == node.max else None
    if isinstance(node, Concat):
        return sum(widths)
    return widths[0] if len(set(widths)) == 1 else None


def narrowest(node: Node) -> int:
    """The length of its shortest match. Every lookaround is assumed to succeed."""
    if isinstance(node, (CharClass, Look)):
        return int(isinstance(node, CharClass))
    if isinstance(node, Repetition):
        return min(node.min * narrowest(node.body), maxsize)  # which still fits in a float
    widths = map(narrowest, parts_of(node))
    return sum(widths) if isinstance(node, Concat) else min(widths, default=0)


def widest(node: Node) -> float:
    """The length of its longest match, which may be infinite."""
    if isinstance(node, (CharClass, Look)):
        return int(isinstance(node, CharClass))
    if isinstance(node, Repetition):
        each = widest(node.body)
        return each and each * (inf if node.max is None else float(node.max))
    widths = map(widest, parts_of(node))
    return sum(widths) if isinstance(node, Concat) else max(widths, default=0)


ANY = CharClass(_ranges.EVERYTHING)
ANYTHING = repetition(ANY, 0, None)
START = look(BEHIND, ANY, negated=True)
END = look(AHEAD, ANY, negated=True)
