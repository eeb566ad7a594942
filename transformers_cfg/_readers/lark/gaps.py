"""Puts the text that `%ignore` allows in front of each terminal, and at the end.

lark splits other terminals anywhere, but ignores only the whole of a match. Otherwise a comment
could stop in the middle of its line, and `{ // }` would be a block. So a gap is an automaton whose
state is the characters that may not come next, since the last ignored match would have taken them.
"""

from ... import _ranges
from ..._automata import Automaton, expression_of
from ..._expression import EMPTY, Expression, Rule, choice, sequence
from ..._limits import limits, over_limit
from ..._ranges import Ranges
from ..regex import tree
from ..regex.builder import build
from ..regex.edges import endings, first_characters, starting_with
from ..regex.tree import Node
from .terminals import as_lark_matches


class Gaps:
    def __init__(self, ignored: list[Node], name: str) -> None:
        self.name = name
        self.work_left = limits().expansion
        self.known: dict[frozenset[int], Expression] = {}
        kinds: dict[Ranges, list[Node]] = {(): []}
        for node in ignored:
            for option in node.parts if isinstance(node, tree.Either) else [node]:
                for banned, variant in endings(as_lark_matches(option)).items():
                    kinds.setdefault(banned, []).append(variant)
        self.bans = list(kinds)  # of each state
        self.edges: list[dict[int, Expression]] = [{} for _ in kinds]
        self.spend(len(kinds) ** 3)
        for target, variants in enumerate(kinds.values()):
            for variant in variants:
                for states, text in self.by_states(variant):
                    for edges in (self.edges[state] for state in states):
                        edges[target] = choice(edges[target], text) if target in edges else text

    def before(self, node: Node, name: str) -> Expression:
        """A terminal with its gap. A terminal that matches nothing at all leaves the gap open."""
        options: list[Expression] = []
        for states, text in self.by_states(node):
            named = Rule(name, text) if name else text
            gap = self.ending_in(states)
            options.append(named if gap is EMPTY else sequence(gap, named))
        if tree.may_be_empty(node):
            options.append(build(tree.concat([tree.END, node]), self.name))
        return choice(*options)

    def last(self) -> Expression:
        return self.ending_in(frozenset(range(len(self.bans))))

    def by_states(self, node: Node) -> list[tuple[frozenset[int], Expression]]:
        """The matches that are not empty, and may follow each group of states."""
        first = first_characters(node)
        groups: dict[Ranges, list[int]] = {}
        for state, banned in enumerate(self.bans):
            self.spend((len(first) + len(banned)) // 16)
            allowed = _ranges.intersection(first, _ranges.complement(banned)) if state else first
            if allowed:
                groups.setdefault(allowed, []).append(state)
        found = []
        for allowed, states in groups.items():
            is_whole = allowed == first and not tree.may_be_empty(node)
            part = node if is_whole else starting_with(node, allowed)
            found.append((frozenset(states), build(part, self.name)))
        return found

    def ending_in(self, states: frozenset[int]) -> Expression:
        if states not in self.known:
            self.spend(len(self.bans) ** 3)
            gap = expression_of(Automaton(self.edges, set(states)), self.name, rules=False)
            self.known[states] = gap
        return self.known[states]

    def spend(self, work: int) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise over_limit("expansion", f"{self.name} ignores too many kinds of text")
