"""Makes a network smaller without a change to its language.

A programming language has a rule for each level of precedence, which says how to group operands
but not which texts are valid. Inlined and minimized, a dozen such levels are one small loop. The
product then has far less to copy, and a mask has fewer stack frames to look at.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from transformers_cfg._expression.automata import explore
from transformers_cfg._expression.partition import equivalence_classes
from transformers_cfg._work_meter import LOOP, WorkMeter

from .network import Call, Guard, Network, Position, Symbol

_State = TypeVar("_State", bound=Hashable)
_EMPTY = Guard()


@dataclass(slots=True)
class _Automaton:
    """A minimal deterministic automaton over symbols, which starts in state 0."""

    rows: list[dict[Symbol, int]]
    finals: list[bool]

    def calls(self) -> list[int]:
        symbols = (symbol for row in self.rows for symbol in row)
        return list(dict.fromkeys(each.start for each in symbols if isinstance(each, Call)))


def flatten(network: Network, meter: WorkMeter) -> None:
    old = network.positions
    automata: dict[int, _Automaton] = {}

    def reachable() -> list[int]:
        starts, seen = [0], {0}
        for start in starts:  # the loop appends to this list
            if start not in automata:
                automata[start] = _minimal(
                    start, lambda at: old[at].edges, lambda at: old[at].is_final, meter
                )
            new = [callee for callee in automata[start].calls() if callee not in seen]
            seen.update(new)
            starts += new
        return starts

    has_changed, tried = True, set()
    while has_changed:
        has_changed, starts = False, reachable()
        meter.spend(len(starts))
        callers = defaultdict(set)
        for start in starts:
            for callee in automata[start].calls():
                callers[old[callee].rule].add(old[start].rule)
        for start in reversed(starts):
            for callee in automata[start].calls():
                outer, inner = automata[start], automata[callee]
                attempt = start, callee, len(outer.rows), len(inner.rows)
                if attempt in tried or (callee != start and len(callers[old[callee].rule]) > 1):
                    continue
                tried.add(attempt)
                if smaller := _inlined(outer, callee, inner, meter):
                    automata[start], has_changed = smaller, True

    offsets, network.positions = {}, []
    for start in starts:
        offsets[start] = len(network.positions)
        rule, name = old[start].rule, old[start].name
        network.positions += (Position(rule, name, each) for each in automata[start].finals)
    for start, offset in offsets.items():
        for number, row in enumerate(automata[start].rows, offset):
            network.positions[number].edges = [
                (Call(offsets[on.start]) if isinstance(on, Call) else on, offset + target)
                for on, target in row.items()
            ]


def _inlined(
    outer: _Automaton, callee: int, inner: _Automaton, meter: WorkMeter
) -> _Automaton | None:
    """Replaces the calls of `inner` in `outer`, if the result is hardly larger than either.

    Of a rule's calls to itself, only those at its very end are replaced, by a loop.
    """
    if inner is not outer and callee in inner.calls():
        return None

    # A state is one of `outer` and None, or where `outer` goes on and a state of `inner`.
    def edges(state: tuple[int, int | None]) -> Iterable[tuple[Symbol, tuple[int, int | None]]]:
        at, within = state
        if within is not None:
            yield from ((symbol, (at, target)) for symbol, target in inner.rows[within].items())
            yield from [(_EMPTY, (at, None))] if inner.finals[within] else []
            return
        for symbol, target in outer.rows[at].items():
            if symbol == Call(callee) and inner is not outer:
                yield _EMPTY, (target, 0)
            elif symbol == Call(callee) and not outer.rows[target]:
                yield _EMPTY, (0, None)
            else:
                yield symbol, (target, None)

    start: tuple[int, int | None] = 0, None
    result = _minimal(start, edges, lambda at: at[1] is None and outer.finals[at[0]], meter)
    is_small = len(result.rows) <= max(len(outer.rows), len(inner.rows)) + 1
    return result if is_small and callee not in result.calls() else None


def _minimal(
    start: _State,
    edges: Callable[[_State], Iterable[tuple[Symbol, _State]]],
    is_final: Callable[[_State], bool],
    meter: WorkMeter,
) -> _Automaton:
    """Runs the subset construction on an automaton with empty edges, and minimizes the result."""
    finals: list[bool] = []

    def subset_row(
        states: tuple[_State, ...], number_of: Callable[[tuple[_State, ...]], int]
    ) -> dict[Symbol, int]:
        closure, seen = list(states), set(states)
        targets: dict[Symbol, set[_State]] = defaultdict(set)
        for state in closure:  # the loop appends to this list
            for symbol, target in edges(state):
                if symbol != _EMPTY:
                    targets[symbol].add(target)
                elif target not in seen:
                    seen.add(target)
                    closure.append(target)
        meter.spend((len(closure) + len(targets)) * LOOP, "needs too many states for its lexer")
        finals.append(any(map(is_final, closure)))
        return {on: number_of(tuple(sorted(each, key=str))) for on, each in targets.items()}

    first: tuple[_State, ...] = (start,)
    rows = list(explore(first, subset_row))

    def signature(state: int, numbers: list[int]) -> Hashable:
        return frozenset((symbol, numbers[target]) for symbol, target in rows[state].items())

    numbers = equivalence_classes(finals, [row.values() for row in rows], signature, meter)
    members: dict[int, int] = {}  # the first state of each class
    for state, number in enumerate(numbers):
        members.setdefault(number, state)
    places = {number: place for place, number in enumerate(members)}
    return _Automaton(
        [{on: places[numbers[to]] for on, to in rows[each].items()} for each in members.values()],
        [finals[each] for each in members.values()],
    )
