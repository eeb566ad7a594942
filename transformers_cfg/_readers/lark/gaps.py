"""Puts the text that `%ignore` allows in front of each terminal, and at the end.

lark splits other terminals anywhere, but ignores only the whole of a match. Otherwise a comment
could stop in the middle of its line, and `{ // }` would be a block. So a gap is an automaton whose
state is the characters that may not come next, since the last ignored match would have taken them.
"""

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton, expression_of
from transformers_cfg._expression.nodes import EMPTY, Expression, Rule, choice, sequence
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import WorkMeter

from ..regex import tree
from ..regex.builder import build
from ..regex.edges import endings, first_characters, starting_with
from ..regex.tree import Node


class Gaps:
    def __init__(self, ignored: list[Node], budget: WorkMeter) -> None:
        self.budget = budget
        self.terminals: dict[Node, list[tuple[Expression, Expression]]] = {}
        self.known: dict[frozenset[int], Expression] = {}
        kinds: dict[Ranges, list[Node]] = {(): []}
        for node in ignored:
            for option in node.parts if isinstance(node, tree.Either) else [node]:
                for banned, variant in endings(_as_lark_matches(option), budget).items():
                    kinds.setdefault(banned, []).append(variant)
        self.bans = list(kinds)  # of each state
        self.spend(len(kinds) ** 3)
        texts: list[dict[int, list[Expression]]] = [{} for _ in kinds]
        for target, variants in enumerate(kinds.values()):
            for variant in variants:
                for states, text in self.by_states(variant):
                    for state in states:
                        texts[state].setdefault(target, []).append(text)
        self.edges = [{to: choice(*found) for to, found in row.items()} for row in texts]

    def before(self, node: Node, name: str) -> Expression:
        """A terminal, with the gap in front of it."""
        if node not in self.terminals:
            matches = _as_lark_matches(node)
            ways = [(self.ending_in(states), text) for states, text in self.by_states(matches)]
            if tree.may_be_empty(node):  # then it has no gap, or that could stop inside a comment
                ways.append((EMPTY, build(tree.concat([tree.END, matches]), self.budget)))
            self.terminals[node] = ways
        options = []
        for gap, text in self.terminals[node]:
            named = Rule(name, text) if name else text
            options.append(named if gap is EMPTY else sequence(gap, named))
        return choice(*options)

    def last(self) -> Expression:
        return self.ending_in(frozenset(range(len(self.bans))))

    def by_states(self, node: Node) -> list[tuple[frozenset[int], Expression]]:
        """The matches that are not empty, and may follow each group of states."""
        first = first_characters(node)
        groups: dict[Ranges, list[int]] = {}
        for state, banned in enumerate(self.bans):
            self.budget.spend(1 + (len(first) + len(banned)) / 8 if state else 2)
            allowed = _ranges.intersection(first, _ranges.complement(banned)) if state else first
            if allowed:
                groups.setdefault(allowed, []).append(state)
        found = []
        for allowed, states in groups.items():
            is_whole = allowed == first and not tree.may_be_empty(node)
            part = node if is_whole else starting_with(node, allowed, self.budget)
            found.append((frozenset(states), build(part, self.budget)))
        return found

    def ending_in(self, states: frozenset[int]) -> Expression:
        if states not in self.known:
            self.spend(len(self.bans) ** 3)
            self.known[states] = expression_of(Automaton(self.edges, set(states)), self.budget)
        return self.known[states]

    def spend(self, work: int) -> None:
        self.budget.spend(work, "ignores too many kinds of text")


def _as_lark_matches(node: Node) -> Node:
    """A terminal with a lazy repeat, such as a quoted string, ends where `re.match` ends it."""
    is_lazy = any(isinstance(part, tree.Loop) and part.lazy for part in tree.inside_out(node))
    return tree.atomic(node) if is_lazy else node
