"""Makes the expression for the texts that a tree matches as a whole.

Lookarounds go by the cheapest means that is exact. Those that look out past an end of the text are
decided here. Those that look in from an end become an intersection or a difference, which leaves
counts as they are. Only the rest need an automaton.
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
from transformers_cfg._work_meter import WorkMeter

from .lookaround import automaton_of
from .tree import (
    AHEAD,
    ANYTHING,
    BEHIND,
    EMPTY,
    NOTHING,
    Concat,
    Either,
    Look,
    Loop,
    Node,
    OneOf,
    concat,
    either,
    loop,
    may_be_empty,
    width_of,
)

_T = TypeVar("_T")
_UNROLLED = 16  # up to this count, an automaton alone is small


def build(node: Node, budget: WorkMeter, *, search: bool = False, rules: bool = True) -> Expression:
    """With `search`, any text may come before and after. `rules` allows `Rule`s in the result."""
    if search:
        node = _at_edge(_at_edge(node, BEHIND, padded=True), AHEAD, padded=True)
    elif node.looks:
        node = _at_edge(_at_edge(node, BEHIND), AHEAD)
    if not node.looks:
        return _plain(node, budget)
    if isinstance(node, Either):
        return Choice(tuple(build(part, budget, rules=rules) for part in node.parts))

    parts: list[Node] = list(node.parts) if isinstance(node, Concat) else [node]
    budget.spend(1 + len(parts) / 4, "has too many lookarounds")
    peeled = _peel(parts, AHEAD) + _peel(parts, BEHIND)
    rest = concat(parts)
    if peeled:
        built = build(rest, budget, rules=rules)
    elif lengths := _lift_count(parts):
        built = Intersection(build(concat(parts), budget, rules=rules), lengths)
    else:
        built = expression_of(automaton_of(rest, budget), None if rules else budget)
    for side, part in reversed(peeled):
        if isinstance(part, Look):
            body = _at_edge(part.body, side, padded=True)
            condition = build(body, budget, rules=rules)
            built = (Difference if part.negated else Intersection)(built, condition)
        else:
            built = sequence(*_outward([built, _plain(part, budget)], AHEAD + BEHIND - side))
    return built


def _peel(parts: list[Node], side: int) -> list[tuple[int, Node]]:
    """Removes the parts that can be built apart, from the end that is opposite to `side`."""
    ordered = _outward(parts, side)
    # Text can be taken away only if nothing that remains looks back at it.
    unseen = not any(part.looks & ~side for part in parts)
    count = 0
    for part in ordered:
        if not (isinstance(part, Look) and part.side == side) and (part.looks or not unseen):
            break
        count += 1
    parts[:] = _outward(ordered[count:], side)
    return [(side, part) for part in ordered[:count]]


def _lift_count(parts: list[Node]) -> Expression | None:
    """Takes a large count off the one part whose width varies, and returns the lengths it allowed.

    So an automaton need not unroll `(?:(?!end).){1,5000}`.
    """
    widths = list(map(width_of, parts))
    for index, part in enumerate(parts):
        if isinstance(part, Loop) and (part.max or part.min) > _UNROLLED:
            others = widths[:index] + widths[index + 1 :]
            each = width_of(part.body)
            if not each or None in others:
                return None
            fixed = sum(filter(None, others))
            parts[index] = loop(part.body, 0, None)
            most = part.max and fixed + each * part.max
            return Repeat(ANY_CHARACTER, fixed + each * part.min, most)
    return None


def _outward(parts: list[_T], side: int) -> list[_T]:
    """In the order that ends at this side."""
    return parts[::-1] if side == BEHIND else parts[:]


def _at_edge(node: Node, side: int, padded: bool = False) -> Node:
    """The node where the text ends on that side of it: at once, or if `padded`, after any text."""
    padding = ANYTHING if padded else EMPTY
    if not node.looks & side:
        return concat(_outward([node, padding], side))
    if isinstance(node, Either):
        return either([_at_edge(part, side, padded) for part in node.parts])
    if isinstance(node, Loop) and node.max == 1:
        return either([_at_edge(node.body, side, padded), NOTHING if node.min else padding])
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
        if padded and isinstance(node.body, OneOf):
            others = _ranges.complement(node.body.ranges)
            return either([EMPTY, _at_edge(OneOf(others), side, padded) if others else NOTHING])
        if not padded and not (body := _at_edge(node.body, side)).looks:
            return EMPTY if may_be_empty(body) != node.negated else NOTHING
    return concat(_outward([node, padding], side))


def _plain(node: Node, budget: WorkMeter) -> Expression:
    # Reading has paid for most of this, but a part that is shared is built at each use.
    budget.spend(len(node.parts) / 16 if isinstance(node, Concat) else 0.25)
    if isinstance(node, Either):
        return Choice(tuple(_plain(part, budget) for part in node.parts))
    if isinstance(node, Loop):
        return Repeat(_plain(node.body, budget), node.min, node.max)
    built: list[Expression] = []
    letters: list[str] = []
    for part in node.parts if isinstance(node, Concat) else [node]:
        if type(part) is OneOf and part.ranges and part.ranges[0][0] == part.ranges[-1][1]:
            letters.append(chr(part.ranges[0][0]))
            continue
        if letters:
            built.append(Text("".join(letters)))
            letters = []
        built.append(part.characters() if type(part) is OneOf else _plain(part, budget))
    if letters:
        built.append(Text("".join(letters)))
    return sequence(*built)
