"""Makes the automata of terminals that stand next to each other.

A lookahead can still be undecided when its terminal ends, and a lookbehind can see the terminals
before its own. A `Boundary` carries both from one terminal to the next. lark's lexer needs nothing
more: its choice of the first pattern that matches is a negative lookahead for the earlier ones, and
its longest match is an atomic group.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import NamedTuple

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import explore
from transformers_cfg._work_meter import WorkMeter

from ...regex import tree
from ...regex.edges import first_characters, outward_lookbehinds
from ...regex.lookaround import Continuation, Lookbehinds, Simulation, Thread, Threads
from ...regex.tree import BEHIND, Node
from .dfa import Dfa, Dfas, Minterms, Row

NO_GAP = "no gap"  # the label of the start of a gap
_MATCHED = Thread(None)  # a lookahead that has matched, whatever follows


class Lexeme(NamedTuple):
    """One way in which text becomes a terminal."""

    pattern: Node
    is_closed: bool = False  # whether its lookaheads see only its own text
    keyword: Node | None = None  # if set, the text must match this too
    unless: tuple[Node, ...] = ()  # the text must match none of these, which is left to the caller


class Boundary(NamedTuple):
    """What the text so far means for the text that follows."""

    ahead: Thread  # matches the texts that may follow
    behind: Lookbehinds
    blind: float = 0  # how many characters must pass before the lookbehinds know their answers


class _Run(NamedTuple):
    """A lexeme in progress, beside the lookaheads that were undecided when it began."""

    own: Thread
    earlier: Thread
    is_closed: bool


class _State(NamedTuple):
    runs: frozenset[_Run]
    keyword: Threads | None
    behind: Lookbehinds
    blind: float


class Scanner:
    """A maker of automata for these patterns, and for lexemes that are put together from them.

    A negative lookahead for a comment or a string that never closes stays undecided through any
    text, which would multiply the states of every rule. Unless `is_patient`, such text is left out.
    """

    def __init__(self, patterns: Iterable[Node], meter: WorkMeter, *, is_patient: bool) -> None:
        patterns = list(patterns)
        singled_out = [tree.literal(code) for code in (*b"\n \t", _ranges.LAST_CODE_POINT)]
        self.simulation = Simulation(tree.Alternation((*patterns, *singled_out)), meter)
        self.dfas = Dfas(self.simulation.minterms, meter)
        self.meter = meter
        # Only these lookbehinds run through all the text. The others start with their lexeme.
        self.tracked = {look for pattern in patterns for look in outward_lookbehinds(pattern)}
        self.automata: dict[tuple[tuple[Lexeme, ...], Boundary, bool], Dfa] = {}
        self.simplified: dict[tuple[Dfa, Minterms], Dfa] = {}
        self.views: dict[tuple[Minterms, Boundary], Boundary] = {}
        self.firsts: dict[Node, Minterms] = {}
        self.tests: dict[tuple[Threads, Lookbehinds], frozenset[Minterms]] = {}
        self.masks: dict[frozenset[int], Minterms] = {}
        # Only a class for free text, such as a dot, has the last code point.
        last = singled_out[-1].ranges
        self.free_text = 0 if is_patient else self.minterms_of(last)
        self.any_text = Thread(self.simulation.rest(tree.ANY, self.simulation.anything))
        behind = self.simulation.behind(frozenset() for _ in self.simulation.lookbehinds)
        self.start = Boundary(self.simulation.certain, self.begun(behind, self.tracked))
        reach = max((tree.widest(look.body) for look in self.tracked), default=0)
        self.after_unknown_text = self.start._replace(blind=reach)

    def automaton(self, lexemes: tuple[Lexeme, ...], start: Boundary, is_gap: bool = False) -> Dfa:
        """Makes the automaton of one lexeme, or of a gap: any number of them.

        Its labels are the boundaries after the text. The empty gap has the label `NO_GAP` instead.
        """
        texts = [lexeme.keyword or lexeme.pattern for lexeme in lexemes]
        first = 0
        for text in texts:
            first |= self.first(text)
        key = lexemes, self.as_seen_by(first, start), is_gap
        if key not in self.automata:
            self.automata[key] = self.explore(*key)
        return self.automata[key]

    def followed_by(self, dfa: Dfa, first: Minterms) -> Dfa:
        """Simplifies the labels of an automaton, given the only characters that can follow it."""
        if (dfa, first) not in self.simplified:
            labels = [frozenset(self.as_seen_by(first, b) for b in each) for each in dfa.labels]
            self.simplified[dfa, first] = self.dfas.minimal(dfa.rows, labels)
        return self.simplified[dfa, first]

    def explore(self, lexemes: tuple[Lexeme, ...], start: Boundary, is_gap: bool) -> Dfa:
        simulation = self.simulation
        labels: list[frozenset[Boundary | str]] = []

        def runs_from(boundary: Boundary) -> set[_Run]:
            return {
                _Run(self.thread(lexeme.pattern), boundary.ahead, lexeme.is_closed)
                for lexeme in lexemes
                if not (boundary.blind and outward_lookbehinds(lexeme.pattern))
            }

        def row_of(state: _State | None, number_of: Callable[[_State], int]) -> Row:
            # The start has a number of its own, since a gap may come back to the same runs.
            is_start, state = state is None, state or initial
            ends = frozenset(self.ends(state))
            labels.append(frozenset([NO_GAP]) if is_gap and is_start else ends)
            if is_gap and not is_start:
                state = state._replace(runs=state.runs.union(*map(runs_from, ends)))
            row: dict[int, Minterms] = defaultdict(int)
            for minterms in self.alike(state):
                if after := self.step(state, minterms.bit_length() - 1):
                    row[number_of(after)] |= minterms
            return row

        looks = (each for lexeme in lexemes for each in _lookbehinds_in(lexeme.pattern))
        keyword = next((lexeme.keyword for lexeme in lexemes), None)
        initial = _State(
            frozenset(runs_from(start)),
            frozenset([self.thread(keyword)]) if keyword else None,
            self.begun(start.behind, set(looks)) if simulation.lookbehinds else start.behind,
            start.blind,
        )
        return self.dfas.minimal(list(explore(None, row_of, self.meter)), labels)

    def step(self, state: _State, minterm: int) -> _State | None:
        def stepped(threads: Threads) -> Threads:
            return threads and self.simulation.step_all(threads, state.behind, minterm)

        runs = frozenset(
            _Run(own, earlier, run.is_closed)
            for run in state.runs
            for own in stepped(frozenset([run.own]))
            for earlier in stepped(frozenset([run.earlier]))
        )
        keyword = state.keyword and stepped(state.keyword)
        if not runs or keyword == frozenset():
            return None
        behind = self.simulation.behind(map(stepped, state.behind.threads))
        return _State(runs, keyword, behind, max(state.blind - 1, 0))

    def ends(self, state: _State) -> Iterator[Boundary]:
        """Yields the boundary for each way in which a lexeme can end in this state."""
        simulation, behind = self.simulation, state.behind
        if state.keyword and not simulation.any_accepts(state.keyword, behind):
            return
        for own, earlier, is_closed in state.runs:
            if self.expected(earlier.forbidden, behind) & self.free_text:
                continue
            for end in simulation.closure(own, behind):
                if end.rest is not None or (is_closed and not simulation.accepts(end, behind)):
                    continue
                kept = [earlier] if is_closed else [earlier, end]
                required = frozenset().union(*(each.required for each in kept))
                # Threads that differ only before their closures become equal.
                forbidden = frozenset(
                    thread
                    for each in kept
                    for start in each.forbidden
                    for thread in simulation.closure(start, behind)
                )
                ahead = Thread(earlier.rest, required, forbidden)
                if self.any_text in forbidden:  # so only the end of the text can follow
                    if not simulation.accepts(ahead, behind):
                        continue
                    ahead = Thread(earlier.rest, forbidden=frozenset([self.any_text]))
                if _MATCHED not in forbidden:
                    yield self.tidied(Boundary(ahead, behind, state.blind))

    def alike(self, state: _State) -> list[Minterms]:
        """Groups the characters that can come next, so that no thread tells one group apart."""
        own = frozenset(run.own for run in state.runs)
        earlier = frozenset(run.earlier for run in state.runs)
        groups = [self.expected(state.keyword or own, state.behind)]
        everything = own, earlier, state.keyword or frozenset(), *state.behind.threads
        tests = frozenset().union(*(self.tested(threads, state.behind) for threads in everything))
        for test in tests:
            groups = [part for group in groups for part in (group & test, group & ~test) if part]
        self.simulation.charge(0, len(tests) * len(groups) // 4)
        return list(filter(None, groups))

    def tested(self, threads: Threads, behind: Lookbehinds) -> frozenset[Minterms]:
        """The character classes that these threads and their lookaheads try next."""
        if (threads, behind) not in self.tests:
            found: set[Minterms] = set()
            for start in threads:
                for thread in self.simulation.closure(start, behind):
                    found.add(self.mask(thread))
                    for inner in (thread.forbidden, *thread.required):
                        found |= self.tested(inner, behind)
            self.tests[threads, behind] = frozenset(found)
        return self.tests[threads, behind]

    def expected(self, threads: Iterable[Thread], behind: Lookbehinds) -> Minterms:
        minterms = 0
        for start in threads:
            for thread in self.simulation.closure(start, behind):
                minterms |= self.mask(thread)
        return minterms

    def mask(self, thread: Thread) -> Minterms:
        numbers = self.simulation.expected(thread)
        if numbers not in self.masks:
            self.masks[numbers] = sum(1 << number for number in numbers)
        return self.masks[numbers]

    def as_seen_by(self, first: Minterms, boundary: Boundary) -> Boundary:
        """Drops the negative lookaheads that the end, and each of these characters, satisfies."""
        if (first, boundary) in self.views:
            return self.views[first, boundary]
        ahead, behind = boundary.ahead, boundary.behind
        kept = [
            each
            for each in ahead.forbidden
            if self.expected([each], behind) & first or self.simulation.accepts(each, behind)
        ]
        view = self.tidied(boundary._replace(ahead=ahead._replace(forbidden=frozenset(kept))))
        return self.views.setdefault((first, boundary), view)

    def tidied(self, boundary: Boundary) -> Boundary:
        """Stops the lookbehinds that nothing will ask about any more."""
        if not self.simulation.lookbehinds or _looks_behind(boundary.ahead):
            return boundary
        pairs = zip(self.simulation.lookbehinds, boundary.behind.threads, strict=True)
        kept = (threads if look in self.tracked else frozenset() for look, threads in pairs)
        return boundary._replace(behind=self.simulation.behind(kept))

    def begun(self, behind: Lookbehinds, looks: set[tree.Look]) -> Lookbehinds:
        """Starts those of these lookbehinds that are not running."""
        pairs = zip(self.simulation.lookbehinds, behind.threads, strict=True)
        return self.simulation.behind(
            threads or (self.simulation.start_of(look) if look in looks else threads)
            for look, threads in pairs
        )

    def thread(self, pattern: Node) -> Thread:
        return Thread(self.simulation.rest(pattern, None))

    def may_end(self, boundary: Boundary) -> bool:
        return self.simulation.accepts(boundary.ahead, boundary.behind)

    def doubtful_characters(self, boundary: Boundary) -> _ranges.Ranges:
        """The characters that do not satisfy all of the undecided lookaheads at once."""
        threads, settled = frozenset([boundary.ahead]), {self.simulation.certain}
        return _ranges.union(
            pair
            for number, ranges in enumerate(self.simulation.minterms)
            if self.simulation.step_all(threads, boundary.behind, number) != settled
            for pair in ranges
        )

    def first(self, pattern: Node) -> Minterms:
        """The characters that can begin a match. If it can be empty, that is all of them."""
        if pattern not in self.firsts:
            is_nullable = tree.is_nullable(pattern)
            self.firsts[pattern] = self.minterms_of(
                _ranges.EVERYTHING if is_nullable else first_characters(pattern)
            )
        return self.firsts[pattern]

    def minterms_of(self, ranges: _ranges.Ranges) -> Minterms:
        """Converts a union of the patterns' classes, of which one character per minterm tells."""
        found = 0
        self.simulation.charge(0, len(self.simulation.minterms))
        for number, ((code, _), *_) in enumerate(each[:1] for each in self.simulation.minterms):
            index = bisect_right(ranges, (code, inf))
            found |= (index > 0 and code <= ranges[index - 1][1]) << number
        return found


def _lookbehinds_in(pattern: Node) -> list[tree.Look]:
    nodes = tree.bottom_up(pattern) if pattern.looks & BEHIND else []
    return [node for node in nodes if isinstance(node, tree.Look) and node.side == BEHIND]


def _looks_behind(thread: Thread) -> bool:
    rest: Continuation | None = thread.rest
    while rest and not rest.node.looks & BEHIND:
        rest = rest.next
    inner = thread.forbidden.union(*thread.required)
    return rest is not None or any(map(_looks_behind, inner))
