"""Makes an automaton of a tree that has lookarounds or atomic groups anywhere.

A state is a thread of the pattern, with the lookaheads that it has begun and not yet settled, as in
Miyazaki and Minamide's derivatives of regular expressions with lookahead (2019). Every lookbehind
runs alongside from the start of the text, so that its answer is ready wherever it is asked for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton
from transformers_cfg._work_meter import WorkMeter

from .tree import (
    ANYTHING,
    BEHIND,
    EMPTY,
    Atomic,
    Concat,
    Either,
    Look,
    Loop,
    Node,
    OneOf,
    inside_out,
    may_be_empty,
)


@dataclass(slots=True, eq=False)
class _Rest:
    """What is left to match: a node, less the parts or rounds that are done, and then `next`."""

    node: Node
    done: int
    next: _Rest | None
    in_group: _Rest | None  # in an atomic group: the same up to the group's end, then anything


class _Thread(NamedTuple):
    rest: _Rest | None
    needs: frozenset[_Threads] = frozenset()  # one thread of each must match the rest of the text
    bans: _Threads = frozenset()  # none may


_Threads = frozenset[_Thread]


@dataclass(slots=True, eq=False)
class _Past:
    """The threads of each lookbehind. Equal ones are one object, which is quick to hash."""

    threads: tuple[_Threads, ...]


def automaton_of(root: Node, budget: WorkMeter) -> Automaton:
    return _Explorer(root, budget).explore()


class _Explorer:
    def __init__(self, root: Node, budget: WorkMeter) -> None:
        nodes = inside_out(root)
        self.root = root
        self.budget = budget
        self.rests: dict[tuple[Node, int, _Rest | None], _Rest] = {}
        self.pasts: dict[tuple[_Threads, ...], _Past] = {}
        self.known_fronts: dict[tuple[_Thread, _Past], list[_Thread]] = {}
        self.known_steps: dict[tuple[_Threads, _Past, int], _Threads] = {}
        self.anything = self.rest(ANYTHING, None)
        self.certain = _Thread(self.anything)
        behind = [node for node in nodes if isinstance(node, Look) and node.side == BEHIND]
        self.lookbehinds = {node: index for index, node in enumerate(behind)}
        classes = {node.ranges for node in nodes if isinstance(node, OneOf)}
        self.spend(len(nodes) // 8 + sum(map(len, classes)) // 8 + len(classes) ** 2 // 32)
        self.letters, self.letters_in = _ranges.letters(classes)
        self.letters_of: dict[Node, frozenset[int]] = {}
        self.known_ranges: dict[frozenset[int], _ranges.Ranges] = {}

    def explore(self) -> Automaton:
        past = self.past(
            frozenset([_Thread(self.rest(ANYTHING, self.rest(node.body, None)))])
            for node in self.lookbehinds
        )
        states = [(_Thread(self.rest(self.root, None)), past)]
        numbers = {states[0]: 0}
        all_edges, finals = [], set()
        for number, (thread, past) in enumerate(states):
            if self.accepts(thread, past):
                finals.add(number)
            edges: dict[int, list[int]] = defaultdict(list)
            for front in self.fronts(thread, past):
                for letter in self.expected(front):
                    if after := self.step(front, past, letter):
                        state = (
                            after,
                            self.past(self.step_all(t, past, letter) for t in past.threads),
                        )
                        if state not in numbers:
                            numbers[state] = len(states)
                            states.append(state)
                        edges[numbers[state]].append(letter)
            all_edges.append({to: self.ranges(frozenset(on)) for to, on in edges.items()})
        return Automaton(all_edges, finals)

    def fronts(self, thread: _Thread, past: _Past) -> list[_Thread]:
        """Where a thread gets without reading: to a character, or to its end."""
        if (thread, past) not in self.known_fronts:
            fronts, stack, seen = [], [thread], {thread}
            while stack:
                self.spend(1 + len(stack[-1].bans) // 16)
                top = stack.pop()
                if top.rest is None or isinstance(top.rest.node, OneOf):
                    fronts.append(top)
                    continue
                for after in self.unfold(top, top.rest, past):
                    if after not in seen:
                        seen.add(after)
                        stack.append(after)
            self.known_fronts[thread, past] = fronts
        return self.known_fronts[thread, past]

    def unfold(self, thread: _Thread, rest: _Rest, past: _Past) -> Iterator[_Thread]:
        _, needs, bans = thread
        if isinstance(rest.node, Look):
            threads = self.condition(rest.node, past)
            if rest.node.negated and self.certain not in threads:
                yield _Thread(rest.next, needs, bans | threads)
            elif not rest.node.negated and threads:
                yield _Thread(rest.next, needs | {threads}, bans)
            return
        for option in self.options(rest):
            yield _Thread(option, needs, bans)
            if rest.in_group and option and option.in_group:
                # A later option is tried only if this one cannot finish the group.
                bans |= {_Thread(option.in_group)}
                self.spend(len(bans) // 16)

    def options(self, rest: _Rest) -> list[_Rest | None]:
        """In the order that a backtracking engine tries them."""
        node, done, after = rest.node, rest.done, rest.next
        if isinstance(node, Concat) and node.parts:
            more = self.rest(node, after, done + 1) if done + 1 < len(node.parts) else after
            return [self.rest(node.parts[done], more)]
        if isinstance(node, Either):
            return [self.rest(part, after) for part in node.parts]
        if isinstance(node, Atomic):
            key = (node, 1, after)
            end = self.rests.setdefault(key, _Rest(EMPTY, 0, after, self.anything))
            return [self.rest(node.body, end)]
        if not isinstance(node, Loop) or done == node.max:
            return [after]
        if rest.in_group and node.max not in (1, node.min) and may_be_empty(node.body):
            raise GrammarError(
                f"{self.budget.name}: where only the first match counts (an atomic group, a "
                "possessive repeat or a lazy terminal), what is repeated must not be empty"
            )
        rounds = min(done + 1, node.min) if node.max is None else done + 1
        again = self.rest(node.body, self.rest(node, after, rounds))
        return [again] if done < node.min else [after, again] if node.lazy else [again, after]

    def condition(self, node: Look, past: _Past) -> _Threads:
        """The body matches here if one of these matches the rest of the text."""
        if node.side != BEHIND:
            return frozenset([_Thread(self.rest(node.body, self.anything))])
        return frozenset(
            front._replace(rest=self.anything)
            for thread in past.threads[self.lookbehinds[node]]
            for front in self.fronts(thread, past)
            if front.rest is None
        )

    def step(self, front: _Thread, past: _Past, letter: int) -> _Thread | None:
        """Reads a letter that the front expects. None if that breaks a condition."""
        self.spend(1 + len(self.lookbehinds) // 4 + len(front.needs) // 4)
        bans = self.step_all(front.bans, past, letter)
        needs = [self.step_all(threads, past, letter) for threads in front.needs]
        if self.certain in bans or not all(needs) or front.rest is None:
            return None
        unsettled = frozenset(threads for threads in needs if self.certain not in threads)
        return _Thread(front.rest.next, unsettled, bans)

    def step_all(self, threads: _Threads, past: _Past, letter: int) -> _Threads:
        key = (threads, past, letter)
        if key not in self.known_steps:
            fronts = [front for thread in threads for front in self.fronts(thread, past)]
            self.spend(len(fronts) // 8)
            stepped = (self.step(f, past, letter) for f in fronts if letter in self.expected(f))
            self.known_steps[key] = frozenset(filter(None, stepped))
        return self.known_steps[key]

    def accepts(self, thread: _Thread, past: _Past) -> bool:
        """Whether the text may end here."""
        self.spend(1)
        return any(
            all(any(self.accepts(need, past) for need in threads) for threads in front.needs)
            and not any(self.accepts(ban, past) for ban in front.bans)
            for front in self.fronts(thread, past)
            if front.rest is None
        )

    def expected(self, front: _Thread) -> frozenset[int]:
        if front.rest is None or not isinstance(node := front.rest.node, OneOf):
            return frozenset()
        if node not in self.letters_of:  # a wide class is slow to hash
            self.letters_of[node] = self.letters_in[node.ranges]
        return self.letters_of[node]

    def ranges(self, letters: frozenset[int]) -> _ranges.Ranges:
        if letters not in self.known_ranges:
            ranges = [pair for letter in letters for pair in self.letters[letter]]
            self.spend(len(ranges) // 16)
            self.known_ranges[letters] = _ranges.union(ranges)
        return self.known_ranges[letters]

    def rest(self, node: Node, after: _Rest | None, done: int = 0) -> _Rest:
        key = (node, done, after)
        if key not in self.rests:
            in_group = self.rest(node, after.in_group, done) if after and after.in_group else None
            self.rests[key] = _Rest(node, done, after, in_group)
        return self.rests[key]

    def past(self, each: Iterable[_Threads]) -> _Past:
        threads = tuple(each)
        return self.pasts.setdefault(threads, _Past(threads))

    def spend(self, work: int) -> None:
        self.budget.spend(work, "needs too many states for its lookarounds or lazy repeats")
