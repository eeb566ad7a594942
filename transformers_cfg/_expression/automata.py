"""Makes an expression of a finite automaton.

States are eliminated one by one (Brzozowski and McCluskey, 1963), since masks are fastest on plain
loops. That takes cubic time on a dense automaton, so well-connected states become rules instead.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from transformers_cfg._work_meter import WorkMeter

from . import ranges as _ranges
from .nodes import EMPTY, NOTHING, Characters, Expression, Repeat, Rule, choice, sequence

_END = -1  # the one final state, which every final state of the automaton leads to
_CHEAP = 4  # the most paths through a state that is eliminated when rules are allowed


@dataclass(slots=True)
class Automaton:
    """It starts in state 0, and need not be deterministic."""

    # For each state, the characters or longer texts that lead to others.
    edges: Sequence[Mapping[int, _ranges.Ranges | Expression]]
    finals: set[int]


def expression_of(automaton: Automaton, budget: WorkMeter | None = None) -> Expression:
    """With a budget, all states are eliminated at its cost, so the result has no `Rule`."""
    graph = _Graph(automaton)
    queue = sorted((graph.paths(state), -state) for state in graph.edges if state)
    while queue:
        paths, state = heapq.heappop(queue)
        state = -state
        if state not in graph.edges or paths != graph.paths(state):
            continue
        if budget:
            budget.spend(paths, "needs too many states")
        elif paths > _CHEAP:
            break
        for neighbour in graph.eliminate(state) - {0, _END}:
            heapq.heappush(queue, (graph.paths(neighbour), -neighbour))

    if len(graph.edges) == 1:
        return sequence(*graph.take_loop(0), graph.edges[0].get(_END, NOTHING))
    named = {state: Rule("", NOTHING) for state in graph.edges}
    for state, rule in named.items():
        loop = graph.take_loop(state)
        exits = [_path(on, named.get(to, EMPTY)) for to, on in graph.edges[state].items()]
        rule.body = sequence(*loop, choice(*exits))
    return named[0]


class _Graph:
    """An automaton whose edges are expressions."""

    def __init__(self, automaton: Automaton) -> None:
        self.edges: dict[int, dict[int, Expression]] = {}
        self.sources: dict[int, set[int]] = {s: set() for s in range(_END, len(automaton.edges))}
        classes: dict[int, Characters] = {}  # by identity, since a wide class is slow to hash
        for state, edges in enumerate(automaton.edges):
            self.edges[state] = {}
            for target, on in edges.items():
                if isinstance(on, tuple):
                    on = classes.setdefault(id(on), Characters(on))
                self.add(state, target, on)
            if state in automaton.finals:
                self.add(state, _END, EMPTY)

    def add(self, source: int, target: int, on: Expression) -> None:
        edges = self.edges[source]
        edges[target] = choice(edges[target], on) if target in edges else on
        if source != target:
            self.sources[target].add(source)

    def paths(self, state: int) -> int:
        return len(self.sources[state]) * (len(self.edges[state]) - (state in self.edges[state]))

    def take_loop(self, state: int) -> list[Expression]:
        edges = self.edges[state]
        return [Repeat(edges.pop(state), 0, None)] if state in edges else []

    def eliminate(self, state: int) -> set[int]:
        """Returns the neighbours that it had."""
        loop = self.take_loop(state)
        exits, sources = self.edges.pop(state), self.sources.pop(state)
        for target in exits:
            self.sources[target].discard(state)
        for source in sources:
            entry = self.edges[source].pop(state)
            for target, on in exits.items():
                self.add(source, target, _path(entry, *loop, on))
        return {*sources, *exits}


def _path(*parts: Expression) -> Expression:
    return sequence(*(part for part in parts if part is not EMPTY))
