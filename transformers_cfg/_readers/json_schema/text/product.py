"""The product automaton of the patterns that a string must match or must avoid.

Patterns are determinized by partial derivatives (Antimirov, 1996), over minterms: the classes of
characters that no pattern tells apart. `automaton_for` builds the whole product and minimizes it
(Moore, 1956), because nested intersections have far more states than they need, and the kernel must
search onward from each. `has_match` only searches the product for an accepted text.
"""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count, islice
from operator import itemgetter
from typing import Any, NamedTuple

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton, build_automaton, explore
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
    walk,
)
from transformers_cfg._work_meter import AUTOMATON, LOOP, RANGE, SCAN

from ..report import Report
from .lengths import Lengths

_MAX_STATES = 5000
_MAX_MINTERMS = 40
_MAX_WORK = 20_000  # for the automaton of one pattern
_MAX_SEARCH_WORK = 10_000

# A partial derivative: a node, our progress in it, and what follows it. None is the end of the
# pattern. The progress is a count, or in an intersection or a difference, a state for each side.
_Derivative = tuple[Expression, Any, "_Derivative"] | None
_State = frozenset[_Derivative]


class _TooLarge(Exception):
    pass


class _Row(NamedTuple):
    """One state of a deterministic automaton."""

    targets: list[Any]  # by minterm
    is_final: bool


class _Determinizer:
    """A subset construction that makes each state when it is first needed."""

    def __init__(self, patterns: list[Expression], report: Report, limit: float) -> None:
        self.work_left = limit
        self._report = report
        self._rows: dict[_State, _Row] = {}
        nodes = list(walk(*patterns))
        classes = _classes(nodes)
        size = len(nodes) + sum(len(node.value) for node in nodes if type(node) is Text)
        # Finding minterms sorts each range, and then visits it for each class.
        partition = sum(map(len, classes)) * (RANGE + len(classes) * SCAN / 4)
        self.charge(len(patterns) * AUTOMATON + size * LOOP / 2 + partition)
        self.minterms, self._minterms_in = _ranges.minterms(classes)

    def charge(self, work: float) -> None:
        """Counts work against the schema's meter, and gives up once `work_left` is spent."""
        self._report.spend(min(work, self.work_left))
        self.work_left -= work
        if self.work_left < 0:
            raise _TooLarge

    def row(self, state: _State) -> _Row:
        if state in self._rows:
            return self._rows[state]
        targets: list[list[_Derivative]] = [[] for _ in self.minterms]
        stack, seen = list(state), set[_Derivative]()
        while stack and len(seen) * LOOP <= self.work_left:
            if (top := stack.pop()) not in seen:
                seen.add(top)
                if top:
                    stack += self._step(top, targets)
        self.charge(len(seen) * LOOP + len(targets) * SCAN)
        self._rows[state] = _Row(list(map(frozenset, targets)), None in seen)
        return self._rows[state]

    def _step(
        self, derivative: tuple[Expression, Any, _Derivative], targets: list[list[_Derivative]]
    ) -> Iterable[_Derivative]:
        """Adds a derivative's moves to `targets`, and returns what it reaches without input."""
        node, done, rest = derivative
        if type(node) is Characters:
            for minterm in self._minterms_in[node.ranges]:
                targets[minterm].append(rest)
        elif type(node) is Text and done < len(node.value):
            code = ord(node.value[done])
            (minterm,) = self._minterms_in[((code, code),)]
            targets[minterm].append((node, done + 1, rest))
        elif type(node) is Sequence and done < len(node.parts):
            return [(node.parts[done], 0, (node, done + 1, rest))]
        elif type(node) is Choice:
            return [(part, 0, rest) for part in node.parts]
        elif type(node) is Repeat:
            ends = [rest] * (done >= node.min)
            if done == node.max:
                return ends
            rounds = min(done + 1, node.min) if node.max is None else done + 1
            return [*ends, (node.body, 0, (node, rounds, rest))]
        elif isinstance(node, (Intersection, Difference)):
            left, right = map(self.row, done or (_start(node.left), _start(node.right)))
            needs_right = type(node) is Intersection
            for found, a, b in zip(targets, left.targets, right.targets, strict=True):
                if a and (b or not needs_right):
                    found.append((node, (a, b), rest))
            return [rest] * (left.is_final and right.is_final == needs_right)
        else:
            return [rest]
        return ()


def has_match(
    wanted: list[Expression], avoided: list[Expression], lengths: Lengths, report: Report
) -> bool | None:
    """Tells whether a text of these lengths matches every wanted pattern and no avoided one.

    The result is None if the search gives up, which costs `_MAX_SEARCH_WORK`. The search is breadth
    first and is charged level by level, so its cost does not depend on the order of any set.
    """
    (least, most), split = lengths, len(wanted)
    patterns = wanted + avoided
    with suppress(_TooLarge):
        automaton = _Determinizer(patterns, report, _MAX_SEARCH_WORK)
        surrogates = {
            number
            for number, ranges in enumerate(automaton.minterms)
            if not _ranges.intersection(ranges, _ranges.SCALAR_VALUES)
        }
        level, seen = {tuple(map(_start, patterns))}, set[tuple[_State, ...]]()
        for length in count():
            if not level or length > most:
                return False
            width = len(automaton.minterms)
            automaton.charge(len(level) * len(patterns) * (LOOP + width * SCAN / 4))
            if length >= least:  # a state that comes back later can accept nothing new
                seen |= level
            rows_by_state = [list(map(automaton.row, states)) for states in level]
            level = set()
            for rows in rows_by_state:
                targets, finals = zip(*rows, strict=True)
                if length >= least and all(finals[:split]) and not any(finals[split:]):
                    return True
                for minterm, states in enumerate(zip(*targets, strict=True)):
                    if all(states[:split]) and minterm not in surrogates:
                        level.add(states)
            level -= seen
    return None


def automaton_for(
    wanted: list[Expression], avoided: list[Expression], report: Report
) -> Automaton | None:
    """Returns the minimal automaton, or None if it is large or a pattern has lookarounds."""
    patterns = wanted + avoided
    nodes = list(walk(*patterns))
    if any(isinstance(node, (Intersection, Difference)) for node in nodes):
        return None
    classes = _classes(nodes)
    if len(classes) + max(map(len, classes), default=0) > 4 * _MAX_MINTERMS:
        return None
    try:
        automaton = _Determinizer(patterns, report, _MAX_WORK)
        if len(automaton.minterms) > _MAX_MINTERMS:
            return None
        table = [_Row([0] * len(automaton.minterms), True)]
        for index, pattern in enumerate(patterns):
            automaton.work_left = _MAX_WORK
            other = _minimized(_start(pattern), automaton.row, report)
            product = partial(_product_row, table, other, index < len(wanted))
            table = _minimized((0, 0), product, report)
    except _TooLarge:
        return None
    return build_automaton(
        0,
        lambda state: enumerate(table[state].targets),
        lambda state: table[state].is_final,
        automaton.minterms.__getitem__,
    )


def _product_row(
    left: list[_Row], right: list[_Row], is_wanted: bool, pair: tuple[int, int]
) -> _Row:
    a, b = left[pair[0]], right[pair[1]]
    targets = list(zip(a.targets, b.targets, strict=True))
    return _Row(targets, a.is_final and b.is_final == is_wanted)


def _start(pattern: Expression) -> _State:
    return frozenset([(pattern, 0, None)])


def _classes(nodes: list[Expression]) -> set[_ranges.Ranges]:
    classes: set[_ranges.Ranges] = set()
    for node in nodes:
        if type(node) is Characters:
            classes.add(node.ranges)
        elif type(node) is Text:
            classes.update(((code, code),) for code in map(ord, node.value))
    return classes


def _minimized(start: Hashable, row_of: Callable[[Any], _Row], report: Report) -> list[_Row]:
    """Returns the rows of the minimal automaton for what `start` accepts. It starts in state 0."""

    def numbered(state: Hashable, number_of: Callable[[Hashable], int]) -> _Row:
        targets, is_final = row_of(state)
        return _Row(list(map(number_of, targets)), is_final)

    table = list(islice(explore(start, numbered), _MAX_STATES + 1))
    is_too_large = len(table) > _MAX_STATES
    blocks, size = [int(row.is_final) for row in table], 0
    # Each round of partition refinement separates states by their block and their targets' blocks.
    signatures = [itemgetter(state, *row.targets) for state, row in enumerate(table)]
    while True:
        report.spend(len(table) if is_too_large else 1 + len(table) * LOOP / 2)
        if is_too_large:
            raise _TooLarge
        numbers: dict[tuple[int, ...], int] = {}
        blocks = [numbers.setdefault(signature(blocks), len(numbers)) for signature in signatures]
        if len(numbers) == size:
            break
        size = len(numbers)
    rows = dict(zip(blocks, table, strict=True)).values()
    return [_Row([blocks[target] for target in row.targets], row.is_final) for row in rows]
