"""One small automaton for many patterns that a string must match or avoid.

Nested intersections of searches have far more states than they need, and the kernel must search on
from each. Here patterns are determinized by partial derivatives (Antimirov, 1996), multiplied, and
minimized (Moore, 1956). That pays only for several patterns, and only while the result is small.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import cache
from operator import itemgetter
from typing import NamedTuple, TypeVar

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Expression,
    Repeat,
    Sequence,
    Text,
    walk,
)

_MAX_STATES = 5000
_MAX_LETTERS = 40
_MAX_WORK = 50_000

_State = TypeVar("_State", bound=Hashable)
# What is still to match: a node, how far into it we are, and what comes after it.
_Rest = tuple[Expression, int, "_Rest"] | None
_LettersIn = dict[_ranges.Ranges, frozenset[int]]


class _TooLarge(Exception):
    pass


class _Table(NamedTuple):
    """A deterministic automaton that starts in state 0."""

    rows: list[list[int]]  # by state and letter
    finals: list[bool]


def automaton_for(
    wanted: list[Expression], avoided: list[Expression], spend: Callable[[int], None]
) -> Automaton | None:
    """None if it would be large, or if a pattern has lookarounds."""
    try:
        letters, letters_in = _letters([*wanted, *avoided])
        table = _Table([[0] * len(letters)], [True])
        for index, pattern in enumerate([*wanted, *avoided]):
            other = _Determinizer(letters_in, spend).table(pattern)
            table = _both(table, other, index < len(wanted), spend)
    except _TooLarge:
        return None
    edges = []
    union = cache(_ranges.union)
    for row in table.rows:
        found: dict[int, list[tuple[int, int]]] = {}
        for letter, target in zip(letters, row, strict=True):
            found.setdefault(target, []).extend(letter)
        edges.append({target: union(tuple(ranges)) for target, ranges in found.items()})
    return Automaton(edges, {state for state, final in enumerate(table.finals) if final})


def _letters(patterns: list[Expression]) -> tuple[list[_ranges.Ranges], _LettersIn]:
    """Classes of characters that no pattern tells apart."""
    classes: set[_ranges.Ranges] = set()
    for node in walk(*patterns):
        if type(node) is Characters:
            classes.add(node.ranges)
        elif type(node) is Text:
            classes.update(map(_ranges.of_characters, set(node.value)))
        elif not isinstance(node, (Sequence, Choice, Repeat)):
            raise _TooLarge
    if len(classes) + max(map(len, classes), default=0) > 4 * _MAX_LETTERS:
        raise _TooLarge
    letters, letters_in = _ranges.letters(classes)
    if len(letters) > _MAX_LETTERS:
        raise _TooLarge
    return letters, letters_in


class _Determinizer:
    def __init__(self, letters_in: _LettersIn, spend: Callable[[int], None]) -> None:
        self._letters_in = letters_in
        self._width = len(letters_in[_ranges.EVERYTHING])
        self._spend = spend
        self._work = 0

    def table(self, pattern: Expression) -> _Table:
        start: frozenset[_Rest] = frozenset([(pattern, 0, None)])
        return _explore(start, self._successors, self._spend)

    def _successors(self, state: frozenset[_Rest]) -> tuple[list[frozenset[_Rest]], bool]:
        fronts = list(self._fronts(state))
        self._spend(len(fronts))
        row: list[list[_Rest]] = [[] for _ in range(self._width)]
        for ranges, rest in fronts:
            for letter in self._letters_in[ranges] if ranges else ():
                row[letter].append(rest)
        return list(map(frozenset, row)), any(ranges is None for ranges, _ in fronts)

    def _fronts(self, state: frozenset[_Rest]) -> Iterator[tuple[_ranges.Ranges | None, _Rest]]:
        """The classes that can be read next, each with what follows it. None is for the end."""
        stack, seen = list(state), set()
        while stack:
            if (top := stack.pop()) in seen:
                continue
            seen.add(top)
            self._work += 1
            if self._work > _MAX_WORK:
                raise _TooLarge
            if top is None:
                yield None, None
                continue
            node, done, rest = top
            if type(node) is Characters:
                yield node.ranges, rest
            elif type(node) is Text and done < len(node.value):
                code = ord(node.value[done])
                yield ((code, code),), (node, done + 1, rest)
            elif type(node) is Sequence and done < len(node.parts):
                stack.append((node.parts[done], 0, (node, done + 1, rest)))
            elif type(node) is Choice:
                stack += ((part, 0, rest) for part in node.parts)
            elif type(node) is Repeat:
                if done >= node.min:
                    stack.append(rest)
                if node.max is None or done < node.max:
                    count = min(done + 1, node.min) if node.max is None else done + 1
                    stack.append((node.body, 0, (node, count, rest)))
            else:
                stack.append(rest)


def _both(a: _Table, b: _Table, is_wanted: bool, spend: Callable[[int], None]) -> _Table:
    def successors(pair: tuple[int, int]) -> tuple[list[tuple[int, int]], bool]:
        row = list(zip(a.rows[pair[0]], b.rows[pair[1]], strict=True))
        return row, a.finals[pair[0]] and b.finals[pair[1]] == is_wanted

    return _explore((0, 0), successors, spend)


def _explore(
    start: _State,
    successors: Callable[[_State], tuple[list[_State], bool]],
    spend: Callable[[int], None],
) -> _Table:
    """The minimal table of what `start` accepts."""
    states, numbers, table = [start], {start: 0}, _Table([], [])
    for state in states:
        row, is_final = successors(state)
        for target in dict.fromkeys(row):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
        if len(states) > _MAX_STATES:
            spend(_MAX_STATES)
            raise _TooLarge
        table.rows.append([numbers[target] for target in row])
        table.finals.append(is_final)

    groups, count = list(map(int, table.finals)), 0
    # A state is told from others by its own group and by those of its successors.
    keys_of = [itemgetter(state, *row) for state, row in enumerate(table.rows)]
    while True:
        spend(1 + len(states) // 8)
        kinds: dict[tuple[int, ...], int] = {}
        groups = [kinds.setdefault(key_of(groups), len(kinds)) for key_of in keys_of]
        if len(kinds) == count:
            break
        count = len(kinds)
    members = {group: state for state, group in enumerate(groups)}.values()
    rows = [[groups[target] for target in table.rows[state]] for state in members]
    return _Table(rows, [table.finals[state] for state in members])
