"""Makes an automaton of a tree that has lookarounds or atomic groups anywhere.

A state is a thread of the pattern, with the lookaheads that it has begun and not yet settled, as in
Miyazaki and Minamide's derivatives of regular expressions with lookahead (2019). Every lookbehind
runs in parallel from the start of the text, so that its answer is known at every position. The
alphabet is the minterms of the pattern's character classes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton, build_automaton
from transformers_cfg._work_meter import COPY, WorkMeter

from .tree import (
    ANYTHING,
    BEHIND,
    Alternation,
    Atomic,
    CharClass,
    Concat,
    Look,
    Node,
    Repetition,
    bottom_up,
    is_nullable,
)


@dataclass(slots=True, eq=False)
class Continuation:
    """What is left to match: a node after its first `done` parts or iterations, then `next`.

    `done` is `-1 - iterations` as long as the last iteration of a repeat has read nothing.
    """

    node: Node
    done: int
    next: Continuation | None
    in_group: Continuation | None  # the same up to the end of an atomic group, then any text
    has_empty_iteration: bool


class Thread(NamedTuple):
    """A position in the pattern, with the lookaheads that are still undecided."""

    rest: Continuation | None
    required: frozenset[Threads] = frozenset()  # a thread of each must match what follows
    forbidden: Threads = frozenset()  # no thread of these may match it


Threads = frozenset[Thread]


@dataclass(slots=True, eq=False)
class Lookbehinds:
    """The threads of each lookbehind. Instances are hash-consed, so they are quick to compare."""

    threads: tuple[Threads, ...]


_State = tuple[Thread, Lookbehinds]


class Simulation:
    """The transition function of the automaton, with its memo tables."""

    def __init__(self, root: Node, meter: WorkMeter) -> None:
        nodes = bottom_up(root)
        self.root = root
        self.meter = meter
        self.rests: dict[tuple[Node, int, Continuation | None], Continuation] = {}
        self.known_behinds: dict[tuple[Threads, ...], Lookbehinds] = {}
        self.closures: dict[tuple[Thread, Lookbehinds], list[Thread]] = {}
        self.known_steps: dict[tuple[Threads, Lookbehinds, int], Threads] = {}
        self.endings: dict[_State, bool] = {}
        self.anything = self.rest(ANYTHING, None)
        self.certain = Thread(self.anything)
        behind = [node for node in nodes if isinstance(node, Look) and node.side == BEHIND]
        self.lookbehinds = {node: index for index, node in enumerate(behind)}
        classes = {node.ranges for node in nodes if isinstance(node, CharClass)}
        self.charge(0, 2 * (len(nodes) + sum(map(len, classes))) + len(classes) ** 2 // 2)
        self.minterms, self.minterms_in = _ranges.minterms(classes)
        self.minterms_of: dict[Node, frozenset[int]] = {}

    def automaton(self) -> Automaton:
        behind = self.behind(map(self.start_of, self.lookbehinds))
        start = Thread(self.rest(self.root, None)), behind
        return build_automaton(start, self.moves, lambda state: self.accepts(*state), self.ranges)

    def start_of(self, lookbehind: Look) -> Threads:
        return frozenset([Thread(self.rest(ANYTHING, self.rest(lookbehind.body, None)))])

    def moves(self, state: _State) -> Iterator[tuple[int, _State]]:
        behind = state[1]
        for thread in self.closure(*state):
            for minterm in self.expected(thread):
                if after := self.step(thread, behind, minterm):
                    stepped = (self.step_all(each, behind, minterm) for each in behind.threads)
                    yield minterm, (after, self.behind(stepped))

    def closure(self, thread: Thread, behind: Lookbehinds) -> list[Thread]:
        """The epsilon closure of a thread, keeping those at a character or at their end."""
        if (thread, behind) not in self.closures:
            closure, stack, seen = [], [thread], {thread}
            while stack:
                top = stack.pop()
                if top.rest is None or isinstance(top.rest.node, CharClass):
                    closure.append(top)
                    continue
                for after in self.unfold(top, top.rest, behind):
                    self.charge(after not in seen, len(after.forbidden))
                    if after not in seen:
                        seen.add(after)
                        stack.append(after)
            self.closures[thread, behind] = closure
        return self.closures[thread, behind]

    def unfold(self, thread: Thread, rest: Continuation, behind: Lookbehinds) -> Iterator[Thread]:
        _, required, forbidden = thread
        if isinstance(rest.node, Look):
            threads = self.condition(rest.node, behind)
            if rest.node.negated and self.certain not in threads:
                yield Thread(rest.next, required, forbidden | threads)
            elif not rest.node.negated and threads:
                yield Thread(rest.next, required | {threads}, forbidden)
            return
        for option in self.options(rest):
            yield Thread(option, required, forbidden)
            if rest.in_group and option and option.in_group:
                # A later option is tried only if this one cannot finish the group.
                forbidden |= {Thread(option.in_group)}

    def options(self, rest: Continuation) -> list[Continuation | None]:
        """Lists what may come next, in the order that a backtracking engine tries it."""
        node, done, after = rest.node, rest.done, rest.next
        if isinstance(node, Concat) and node.parts:
            more = self.rest(node, after, done + 1) if done + 1 < len(node.parts) else after
            return [self.rest(node.parts[done], more)]
        if isinstance(node, Alternation):
            return [self.rest(part, after) for part in node.parts]
        if isinstance(node, Atomic):
            return [after if done else self.rest(node.body, self.rest(node, after, 1))]
        if not isinstance(node, Repetition) or done == node.max or done < 0:
            return [after]
        iterations = min(done + 1, node.min) if node.max is None else done + 1
        if rest.in_group and done >= node.min and is_nullable(node.body):
            iterations = -1 - iterations  # `re` leaves the loop after an empty iteration
        again = self.rest(node.body, self.rest(node, after, iterations))
        return [again] if done < node.min else [after, again] if node.lazy else [again, after]

    def condition(self, node: Look, behind: Lookbehinds) -> Threads:
        """The threads of a lookaround. Its body matches if one of them matches what follows."""
        if node.side != BEHIND:
            return frozenset([Thread(self.rest(node.body, self.anything))])
        return frozenset(
            thread._replace(rest=self.anything)
            for start in behind.threads[self.lookbehinds[node]]
            for thread in self.closure(start, behind)
            if thread.rest is None
        )

    def step(self, thread: Thread, behind: Lookbehinds, minterm: int) -> Thread | None:
        """Advances a thread by a minterm that it expects. Returns None if a lookahead fails."""
        self.charge(1 + (len(self.lookbehinds) + len(thread.required)) // 4)  # 4 memo hits a unit
        forbidden = self.step_all(thread.forbidden, behind, minterm)
        required = [self.step_all(threads, behind, minterm) for threads in thread.required]
        if self.certain in forbidden or not all(required) or thread.rest is None:
            return None
        unsettled = frozenset(threads for threads in required if self.certain not in threads)
        return Thread(self.after_reading(thread.rest.next), unsettled, forbidden)

    def after_reading(self, rest: Continuation | None) -> Continuation | None:
        """Notes that the iterations in progress are no longer empty."""
        if not (rest and rest.has_empty_iteration):
            return rest
        self.charge(0, 1)
        return self.rest(rest.node, self.after_reading(rest.next), max(rest.done, -1 - rest.done))

    def step_all(self, threads: Threads, behind: Lookbehinds, minterm: int) -> Threads:
        key = (threads, behind, minterm)
        if key not in self.known_steps:
            closure = [thread for start in threads for thread in self.closure(start, behind)]
            self.charge(0, 2 * len(closure))
            stepped = (
                self.step(t, behind, minterm) for t in closure if minterm in self.expected(t)
            )
            self.known_steps[key] = frozenset(filter(None, stepped))
        return self.known_steps[key]

    def accepts(self, start: Thread, behind: Lookbehinds) -> bool:
        """Whether the text may end here."""
        self.charge(1)
        if (start, behind) not in self.endings:
            self.endings[start, behind] = any(
                False not in {self.any_accepts(threads, behind) for threads in thread.required}
                and not self.any_accepts(thread.forbidden, behind)
                for thread in self.closure(start, behind)
                if thread.rest is None
            )
        return self.endings[start, behind]

    def any_accepts(self, threads: Threads, behind: Lookbehinds) -> bool:
        """Whether some thread may end here. All are asked, so that the work ignores their order."""
        return True in {self.accepts(each, behind) for each in threads}

    def expected(self, thread: Thread) -> frozenset[int]:
        if thread.rest is None or not isinstance(node := thread.rest.node, CharClass):
            return frozenset()
        if node not in self.minterms_of:  # a wide class is slow to hash
            self.minterms_of[node] = self.minterms_in[node.ranges]
        return self.minterms_of[node]

    def ranges(self, minterm: int) -> _ranges.Ranges:
        self.charge(0, len(self.minterms[minterm]))
        return self.minterms[minterm]

    def rest(self, node: Node, after: Continuation | None, done: int = 0) -> Continuation:
        key = (node, done, after)
        if key not in self.rests:
            in_group = None
            if isinstance(node, Atomic) and done:
                in_group = self.anything
            elif after and after.in_group:
                in_group = self.rest(node, after.in_group, done)
            is_empty = done < 0 or bool(after and after.has_empty_iteration)
            self.rests[key] = Continuation(node, done, after, in_group, is_empty)
        return self.rests[key]

    def behind(self, each: Iterable[Threads]) -> Lookbehinds:
        threads = tuple(each)
        return self.known_behinds.setdefault(threads, Lookbehinds(threads))

    def charge(self, operations: int, elements: int = 0) -> None:
        """Charges for operations on threads, and for the elements that they copy or filter."""
        fault = "needs too many states for its lookarounds or lazy repeats"
        self.meter.spend(operations + elements * COPY, fault)
