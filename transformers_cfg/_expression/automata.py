"""Finite automata: how their states are explored, and how they become expressions.

`explore` is the one search over states, and it charges the work meter. `build_automaton` uses it to
make an `Automaton` over characters, and `rules_of` uses it to make a rule for each state.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from transformers_cfg._work_meter import WorkMeter

from . import ranges as _ranges
from .nodes import EMPTY, NOTHING, Characters, Expression, Repeat, Rule, choice, sequence

_State = TypeVar("_State", bound=Hashable)
_Symbol = TypeVar("_Symbol", bound=Hashable)
_Row = TypeVar("_Row", bound=Sized)

_END = -1  # the one final state, which every final state of the automaton leads to
_FEW_PATHS = 4  # a state with more paths through it becomes a rule, where rules are allowed
_TOO_MANY_STATES = "needs too many states"


@dataclass(slots=True)
class Automaton:
    """A finite automaton, which starts in state 0 and need not be deterministic."""

    # For each state, the characters or longer texts that lead to others.
    edges: Sequence[Mapping[int, _ranges.Ranges | Expression]]
    finals: set[int]


def explore(
    start: _State,
    row_of: Callable[[_State, Callable[[_State], int]], _Row],
    meter: WorkMeter | None = None,
) -> Iterator[_Row]:
    """Yields the row of transitions of each state that `start` reaches, breadth first.

    `row_of(state, number_of)` makes a row, and calls `number_of` on each successor. States are
    numbered from 0 in the order of their rows. Each state and each transition costs one unit of
    work, since each becomes about one node of an expression.
    """
    states, numbers = [start], {start: 0}

    def number_of(state: _State) -> int:
        number = numbers.setdefault(state, len(states))
        if number == len(states):
            states.append(state)
        return number

    for state in states:
        row = row_of(state, number_of)
        if meter:
            meter.spend(1 + len(row), _TOO_MANY_STATES)
        yield row


def rules_of(
    start: _State,
    alternatives: Callable[[_State, Callable[[_State], Expression]], Iterable[Expression]],
    meter: WorkMeter | None = None,
) -> Expression:
    """Makes a rule for each state that `start` reaches, and returns the rule of `start`.

    `alternatives(state, rule_of)` gives a rule's body, and calls `rule_of` on each successor.
    """
    rules: dict[int, Rule] = defaultdict(lambda: Rule("", NOTHING))

    def row_of(state: _State, number_of: Callable[[_State], int]) -> list[Expression]:
        return list(alternatives(state, lambda target: rules[number_of(target)]))

    for number, row in enumerate(explore(start, row_of, meter)):
        rules[number].body = choice(*row)
    return rules[0]


def build_automaton(
    start: _State,
    moves: Callable[[_State], Iterable[tuple[_Symbol, _State]]],
    is_final: Callable[[_State], bool],
    characters_of: Callable[[_Symbol], Iterable[tuple[int, int]]],
) -> Automaton:
    """Makes the automaton of the states that `start` reaches. A move is a symbol and a target."""
    finals: set[int] = set()

    @cache  # equal labels become one object, which is then compiled once
    def label(symbols: frozenset[_Symbol]) -> _ranges.Ranges:
        return _ranges.union(pair for symbol in symbols for pair in characters_of(symbol))

    def row_of(state: _State, number_of: Callable[[_State], int]) -> dict[int, _ranges.Ranges]:
        if is_final(state):
            finals.add(number_of(state))
        symbols: dict[int, list[_Symbol]] = defaultdict(list)
        for symbol, target in moves(state):
            symbols[number_of(target)].append(symbol)
        return {target: label(frozenset(on)) for target, on in symbols.items()}

    return Automaton(list(explore(start, row_of)), finals)


def expression_of(automaton: Automaton, meter: WorkMeter | None = None) -> Expression:
    """Converts an automaton by state elimination (Brzozowski and McCluskey, 1963).

    Masks are fastest on plain loops, but elimination takes cubic time on a dense automaton. So
    without a meter, well-connected states become rules. With a meter, every state is eliminated,
    at one unit of work for each path through it, and the result has no `Rule`.
    """
    graph = _Graph(automaton)
    queue = sorted((graph.paths(state), -state) for state in graph.edges if state)
    while queue:
        paths, state = heapq.heappop(queue)
        state = -state
        if state not in graph.edges or paths != graph.paths(state):
            continue
        if meter:
            meter.spend(paths, _TOO_MANY_STATES)
        elif paths > _FEW_PATHS:
            break
        for neighbour in graph.eliminate(state) - {0, _END}:
            heapq.heappush(queue, (graph.paths(neighbour), -neighbour))

    if len(graph.edges) == 1:
        return sequence(*graph.take_loop(0), graph.edges[0].get(_END, NOTHING))

    def body(state: int, rule_of: Callable[[int], Expression]) -> Iterator[Expression]:
        loop, edges = graph.take_loop(state), graph.edges[state]
        exits = (_path(on, EMPTY if to == _END else rule_of(to)) for to, on in edges.items())
        yield sequence(*loop, choice(*exits))

    return rules_of(0, body)


class _Graph:
    """A generalized automaton, whose edges are labelled with expressions."""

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
        """Replaces a state by the paths through it, and returns the neighbours that it had."""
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
