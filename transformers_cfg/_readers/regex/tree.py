"""The syntax tree of a pattern, for every dialect. Anchors and `\\b` are lookarounds here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Characters

# Which sides of itself a node depends on: the bits of `looks`.
AHEAD, BEHIND = 1, 2


@dataclass(slots=True, eq=False)
class OneOf:
    ranges: _ranges.Ranges
    looks: int = 0
    built: Characters | None = None

    def characters(self) -> Characters:
        """One node for all uses, since a wide class is slow to compile."""
        self.built = self.built or Characters(self.ranges)
        return self.built


@dataclass(slots=True, eq=False)
class Concat:
    parts: tuple[Node, ...]
    looks: int = 0


@dataclass(slots=True, eq=False)
class Either:
    parts: tuple[Node, ...]
    looks: int = 0


@dataclass(slots=True, eq=False)
class Loop:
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
    """Only the match of its body that a backtracking engine finds first."""

    body: Node
    looks: int


Node = OneOf | Concat | Either | Loop | Look | Atomic

EMPTY = Concat(())
NOTHING = Either(())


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


def either(nodes: Iterable[Node]) -> Node:
    parts = [node for node in nodes if node is not NOTHING]
    looks = 0
    for part in parts:
        looks |= part.looks
    return parts[0] if len(parts) == 1 else Either(tuple(parts), looks) if parts else NOTHING


def loop(body: Node, least: int, most: int | None, lazy: bool = False) -> Node:
    return EMPTY if most == 0 else Loop(body, least, most, lazy, body.looks)


def look(side: int, body: Node, negated: bool = False) -> Look:
    return Look(side, negated, body, side | body.looks)


def atomic(body: Node) -> Atomic:
    return Atomic(body, AHEAD | body.looks)


@lru_cache(maxsize=1024)
def literal(code: int) -> OneOf:
    return OneOf(((code, code),))


def word_boundary(word: _ranges.Ranges, negated: bool) -> Node:
    letter = OneOf(word)
    return either(
        concat([look(BEHIND, letter, outside), look(AHEAD, letter, outside == negated)])
        for outside in (False, True)
    )


def parts_of(node: Node) -> tuple[Node, ...]:
    if isinstance(node, (Concat, Either)):
        return node.parts
    return () if isinstance(node, OneOf) else (node.body,)


def inside_out(root: Node) -> list[Node]:
    """Every node, after its parts."""
    nodes = [root]
    for node in nodes:
        nodes += parts_of(node)
    return list(dict.fromkeys(reversed(nodes)))


def may_be_empty(node: Node) -> bool:
    """Exact where there is no lookaround."""
    if isinstance(node, Concat):
        return all(map(may_be_empty, node.parts))
    if isinstance(node, Look) or (isinstance(node, Loop) and node.min == 0):
        return True
    return any(map(may_be_empty, parts_of(node)))


def width_of(node: Node) -> int | None:
    """The length of all its matches, or None if that may vary."""
    if isinstance(node, (OneOf, Look)):
        return int(isinstance(node, OneOf))
    widths = [width for width in map(width_of, parts_of(node)) if width is not None]
    if len(widths) < len(parts_of(node)):
        return None
    if isinstance(node, Loop):
        return node.min * widths[0] if node.min == node.max else None
    if isinstance(node, Concat):
        return sum(widths)
    return widths[0] if len(set(widths)) == 1 else None


ANY = OneOf(_ranges.EVERYTHING)
ANYTHING = loop(ANY, 0, None)
START = look(BEHIND, ANY, negated=True)
END = look(AHEAD, ANY, negated=True)
