"""The cost of the shortest sentence of each node, by Knuth's algorithm (1977)."""

import heapq
from collections import defaultdict
from itertools import count

from transformers_cfg._expression.containers import needed_parts, shortfall
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    Block,
    Characters,
    Difference,
    Expression,
    Indentation,
    Intersection,
    Repeat,
    Sequence,
    Span,
    Strings,
    Tagged,
    Text,
    Tokens,
    Unordered,
)

from .graph import derived_from
from .terminals import is_writable, writable

_HUGE = 2**62  # keeps the numbers of a doubling grammar small


def least_costs(*roots: Expression, with_tokens: bool = True) -> dict[Expression, int]:
    """Returns the least characters plus derivation steps of each node that has a sentence.

    The cost is 0 exactly for nodes that always match the empty text. Any other node costs more
    than the parts that it needs, so following the cheapest parts terminates.
    """
    users: defaultdict[Expression, list[Expression]] = defaultdict(list)
    waiting: dict[Expression, int] = {}  # how many more of its parts must be settled
    queue: list[tuple[int, int, Expression]] = []
    order = count()
    costs: dict[Expression, int] = {}

    def offer(node: Expression, cost: int | None) -> None:
        if cost is not None:
            heapq.heappush(queue, (min(cost, _HUGE), next(order), node))

    stack = list(roots)
    while stack:
        node = stack.pop()
        if node in waiting:
            continue
        parts = (needed_parts(node),) if isinstance(node, Unordered) else derived_from(node)
        waiting[node] = len(parts) if isinstance(node, Sequence) else 1
        for part in parts:
            users[part].append(node)
        stack += parts
        if isinstance(node, Repeat) and node.min == 0:
            offer(node, 0)
        elif not parts and (with_tokens or not isinstance(node, Tokens)):
            offer(node, _cost_of_terminal(node))

    while queue:
        cost, _, node = heapq.heappop(queue)
        if node in costs or _is_overconstrained(node):
            continue
        costs[node] = cost
        for user in users[node]:
            waiting[user] -= 1
            if waiting[user] == 0:
                total = sum(costs[p] for p in user.parts) if isinstance(user, Sequence) else cost
                total *= user.min if isinstance(user, Repeat) else 1
                offer(user, total + 1 if total or isinstance(user, Block) else 0)
    return costs


def _is_overconstrained(node: Expression) -> bool:
    """Tells whether a container has no sentence, although each part that it needs has one."""
    if not isinstance(node, Unordered):
        return False
    if node.clauses or shortfall(node) > 1:
        return not lower(node)[0].has_sentences
    return node.max is not None and sum(slot.required for slot in node.slots) > node.max


def _cost_of_terminal(node: Expression) -> int | None:
    if isinstance(node, Text):
        return len(node.value) if is_writable(node.value) else None
    if isinstance(node, Characters):
        return 1 if writable(node.ranges) else None
    if isinstance(node, Intersection | Difference | Strings | Span | Tagged):
        compiled, _ = lower(node)
        return int(not compiled.accepts(b"")) if compiled.has_sentences else None
    if isinstance(node, Tokens | Indentation):
        return 1
    return 0 if isinstance(node, Sequence) else None
