"""Makes the expression for the texts that a tree matches as a whole.

Each lookaround is removed in the cheapest way that is exact. One that looks past an end of the text
has a constant answer. One that looks inward from an end becomes an intersection or a difference,
which does not unroll counts. Only the others need an automaton.
"""

from typing import TypeVar

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import expression_of
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Text,
    sequence,
)
from transformers_cfg._work_meter import COPY, LOOP, WorkMeter

from .lookaround import Simulation
from .tree import (
    AHEAD,
    ANYTHING,
    BEHIND,
    EMPTY,
    NOTHING,
    Alternation,
    CharClass,
    Concat,
    Look,
    Node,
    Repetition,
    alternation,
    concat,
    is_nullable,
    repetition,
    width_of,
)

_T = TypeVar("_T")
_UNROLLED = 16  # up to this count, an automaton alone is small


def build(node: Node, meter: WorkMeter, *, search: bool = False, rules: bool = True) -> Expression:
    """Converts a tree to an expression, which has `Rule`s only if `rules` is true.

    With `search`, any text may come before and after the match.
    """
    if search:
        node = _trimmed(_trimmed(node, BEHIND), AHEAD)
        node = _at_edge(_at_edge(node, BEHIND, padded=True), AHEAD, padded=True)
    elif node.looks:
        node = _at_edge(_at_edge(node, BEHIND), AHEAD)
    parts: list[Node] = list(node.parts) if isinstance(node, Concat) else [node]
    # A pattern is charged for when it is read, but a subtree that is shared is built at each use.
    if node.looks:
        work, fault = 1 + len(parts) * LOOP, "has too many lookarounds"
    else:
        work, fault = len(parts) * COPY if isinstance(node, Concat) else LOOP, "is too large"
    meter.spend(work, fault)

    if isinstance(node, Alternation):
        return Choice(tuple(build(part, meter, rules=rules) for part in node.parts))
    if node.looks:
        return _with_lookarounds(parts, meter, rules)
    if isinstance(node, Repetition):
        return Repeat(build(node.body, meter), node.min, node.max)
    built: list[Expression] = []
    literal: list[str] = []
    for part in parts:
        if type(part) is CharClass and part.ranges and part.ranges[0][0] == part.ranges[-1][1]:
            literal.append(chr(part.ranges[0][0]))
            continue
        if literal:
            built.append(Text("".join(literal)))
            literal = []
        built.append(part.characters() if type(part) is CharClass else build(part, meter))
    if literal:
        built.append(Text("".join(literal)))
    return sequence(*built)


def _with_lookarounds(parts: list[Node], meter: WorkMeter, rules: bool) -> Expression:
    """Converts a concatenation in which some part has a lookaround."""
    peeled = _peel(parts, AHEAD) + _peel(parts, BEHIND)
    rest = concat(parts)
    if peeled:
        built = build(rest, meter, rules=rules)
    elif lengths := _lift_count(parts):
        built = Intersection(build(concat(parts), meter, rules=rules), lengths)
    else:
        built = expression_of(Simulation(rest, meter).automaton(), None if rules else meter)
    for side, part in reversed(peeled):
        if isinstance(part, Look):
            body = _at_edge(part.body, side, padded=True)
            condition = build(body, meter, rules=rules)
            built = (Difference if part.negated else Intersection)(built, condition)
        else:
            built = sequence(*_outward([built, build(part, meter)], AHEAD + BEHIND - side))
    return built


def _peel(parts: list[Node], side: int) -> list[tuple[int, Node]]:
    """Removes the parts that can be built apart, from the end that is opposite to `side`."""
    ordered = _outward(parts, side)
    # Text can be split off only if no lookaround in the remaining parts can see it.
    unseen = not any(part.looks & ~side for part in parts)
    count = 0
    for part in ordered:
        if not (isinstance(part, Look) and part.side == side) and (part.looks or not unseen):
            break
        count += 1
    parts[:] = _outward(ordered[count:], side)
    return [(side, part) for part in ordered[:count]]


def _lift_count(parts: list[Node]) -> Expression | None:
    """Replaces a large count by `*`, and returns a constraint on the length that restores it.

    The counted part must be the only one whose width varies. With this, an automaton need not
    unroll `(?:(?!end).){1,5000}`.
    """
    widths = list(map(width_of, parts))
    for index, part in enumerate(parts):
        if isinstance(part, Repetition) and (part.max or part.min) > _UNROLLED:
            others = widths[:index] + widths[index + 1 :]
            each = width_of(part.body)
            if not each or None in others:
                return None
            fixed = sum(filter(None, others))
            parts[index] = repetition(part.body, 0, None)
            most = part.max and fixed + each * part.max
            return Repeat(ANY_CHARACTER, fixed + each * part.min, most)
    return None


def _outward(parts: list[_T], side: int) -> list[_T]:
    """Orders the parts so that the last one is at this side."""
    return parts[::-1] if side == BEHIND else parts[:]


def _trimmed(node: Node, side: int) -> Node:
    """Cuts counts to their minimum at one side of a search pattern, where any text may stand.

    A text contains `ab+c*` exactly if it contains `ab`, and the shorter pattern leaves the parser
    fewer ways to read each token. This stops at a lookaround, which must keep its place.
    """
    if isinstance(node, Repetition):
        if node.min == 1:
            return _trimmed(node.body, side)
        return repetition(node.body, node.min, node.min)
    if isinstance(node, Alternation):
        options = [_trimmed(part, side) for part in node.parts]
        return EMPTY if EMPTY in options else alternation(options)
    if isinstance(node, Concat):
        parts = _outward(list(node.parts), side)
        while parts:
            if (last := _trimmed(parts.pop(), side)) is not EMPTY:
                return concat(_outward([*parts, last], side))
        return EMPTY
    return node


def _at_edge(node: Node, side: int, padded: bool = False) -> Node:
    """Simplifies a node that is at one end of the text, or if `padded`, any distance from it."""
    padding = ANYTHING if padded else EMPTY
    if not node.looks & side:
        return concat(_outward([node, padding], side))
    if isinstance(node, Alternation):
        return alternation([_at_edge(part, side, padded) for part in node.parts])
    if isinstance(node, Repetition) and node.max == 1:
        return alternation([_at_edge(node.body, side, padded), NOTHING if node.min else padding])
    if isinstance(node, Concat):
        parts = _outward(list(node.parts), side)
        while parts:
            last = _at_edge(parts.pop(), side, padded)
            if last is not EMPTY:
                return concat(_outward([*parts, last], side))
            padded = False
        return EMPTY
    if isinstance(node, Look) and node.side == side:
        if padded and not node.negated:
            return _at_edge(node.body, side, padded)
        if padded and isinstance(node.body, CharClass):
            others = _ranges.complement(node.body.ranges)
            return alternation(
                [EMPTY, _at_edge(CharClass(others), side, padded) if others else NOTHING]
            )
        if not padded and not (body := _at_edge(node.body, side)).looks:
            return EMPTY if is_nullable(body) != node.negated else NOTHING
    return concat(_outward([node, padding], side))
