"""Puts the text that `%ignore` allows in front of each terminal, and at the end.

lark splits other terminals anywhere, but ignores only the whole of a match. Otherwise a comment
could stop in the middle of its line, and `{ // }` would be a block. So the ignored text between two
terminals, a gap, is an automaton. Its state is the set of characters that may not come next,
because the last ignored match would have taken them.
"""

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import Automaton, expression_of
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    Characters,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._expression.regularity import why_not_regular
from transformers_cfg._work_meter import WorkMeter

from ..regex import tree
from ..regex.builder import build
from ..regex.costs import charge_class
from ..regex.edges import endings, first_characters, starting_with
from ..regex.tree import Node
from .beginnings import beginning_of


class Gaps:
    """The gaps of one grammar. With `once`, each holds at most one ignored match."""

    def __init__(self, ignored: list[Node], meter: WorkMeter, *, once: bool = False) -> None:
        self.meter, self.once = meter, once
        self.terminals: dict[Node, list[tuple[Expression, Expression]]] = {}
        self.known: dict[frozenset[int], Expression] = {}
        kinds: dict[Ranges, list[Node]] = {(): []}
        for node in ignored:
            for option in node.parts if isinstance(node, tree.Alternation) else [node]:
                for banned, variant in endings(as_lark_matches(option), meter).items():
                    kinds.setdefault(banned, []).append(variant)
        self.forbidden = list(kinds)  # for each state, the characters that may not come next
        # Any state may lead to any other, so state elimination takes cubic time.
        meter.spend(len(kinds) ** 3, "ignores too many kinds of text")
        texts: list[dict[int, list[Expression]]] = [{} for _ in kinds]
        for target, variants in enumerate(kinds.values()):
            for variant in variants:
                for states, text in self.by_states(variant):
                    for state in states:
                        texts[state].setdefault(target, []).append(text)
        self.edges = [{to: choice(*found) for to, found in row.items()} for row in texts]

    def before(self, node: Node, name: str) -> Expression:
        """Makes the expression for a terminal and the gap in front of it."""
        if node not in self.terminals:
            matches = as_lark_matches(node)
            ways = [(self.ending_in(states), text) for states, text in self.by_states(matches)]
            if tree.is_nullable(node):  # an empty match has no gap, which could end mid-comment
                ways.append((EMPTY, build(tree.concat([tree.END, matches]), self.meter)))
            self.terminals[node] = ways
        options = []
        for gap, text in self.terminals[node]:
            named = Rule(name, text) if name else text
            options.append(named if gap is EMPTY else sequence(gap, named))
        return choice(*options)

    def before_expression(self, body: Expression, name: str) -> Expression:
        """Does as `before` for a leaf that is no pattern, such as a schema or a token reference.

        A body that matches the empty text must be regular.
        """
        named = Rule(name, body) if name else body
        if not (gaps := self.by_what_they_forbid()):
            return named
        is_nullable, first = beginning_of(body, self.meter)
        if not is_nullable:
            return _after_a_gap(gaps, named, first)
        return choice(_after_a_gap(gaps, Difference(named, EMPTY), first), EMPTY)

    def trailing(self) -> Expression:
        return self.ending_in(frozenset(range(len(self.forbidden))))

    def by_what_they_forbid(self) -> dict[Ranges, Expression]:
        """The gaps, by the characters that may not follow them. It is empty with no `%ignore`."""
        if not any(self.edges):
            return {}
        return {banned: self.ending_in(frozenset([n])) for n, banned in enumerate(self.forbidden)}

    def by_states(self, node: Node) -> list[tuple[frozenset[int], Expression]]:
        """Splits the non-empty matches of a node by the states that they may follow."""
        first = first_characters(node)
        groups: dict[Ranges, list[int]] = {}
        for state, banned in enumerate(self.forbidden):
            charge_class(self.meter, len(first) + len(banned) if state else 0)
            allowed = _ranges.intersection(first, _ranges.complement(banned)) if state else first
            if allowed:
                groups.setdefault(allowed, []).append(state)
        found = []
        for allowed, states in groups.items():
            is_whole = allowed == first and not tree.is_nullable(node)
            part = node if is_whole else starting_with(node, allowed, self.meter)
            found.append((frozenset(states), build(part, self.meter)))
        return found

    def ending_in(self, states: frozenset[int]) -> Expression:
        if states not in self.known and self.once:
            matches = (text for state, text in self.edges[0].items() if state in states)
            self.known[states] = choice(*matches, *[EMPTY] * (0 in states))
        elif states not in self.known:
            self.known[states] = expression_of(Automaton(self.edges, set(states)), self.meter)
        return self.known[states]


def after_a_gap(gaps: dict[Ranges, Expression], name: str, body: Expression) -> Expression:
    """Puts a gap in front of a whole grammar, which then stands as one terminal."""
    if not gaps:
        return body
    compiled, _ = lower(body)
    if compiled.accepts(b""):  # the gap in front of it could end in the middle of a comment
        raise GrammarError(
            f"rules[{name!r}] matches the empty text, which this grammar's lexer cannot take; "
            f"give one that does not, and write {name}? where it is optional"
        )
    first = _ranges.union(
        (byte, byte) if byte < 0x80 else (0x80, _ranges.LAST_CODE_POINT)
        for byte in range(256)
        if compiled.viable_length(bytes([byte]))
    )
    return _after_a_gap(gaps, body, first)


def _after_a_gap(gaps: dict[Ranges, Expression], body: Expression, first: Ranges) -> Expression:
    """`first` has all the characters with which the body can begin."""
    harmless, options = [], []
    for banned, gap in gaps.items():
        allowed = _ranges.intersection(first, _ranges.complement(banned))
        if allowed == first:
            harmless.append(gap)
        elif allowed and not why_not_regular(body):
            opening = sequence(Characters(allowed), Repeat(ANY_CHARACTER, 0, None))
            options.append(sequence(gap, Intersection(body, opening)))
    return choice(sequence(choice(*harmless), body), *options)


def as_lark_matches(node: Node) -> Node:
    """Makes a terminal with a lazy repeat, such as a string, end where `re.match` ends it."""
    is_lazy = any(isinstance(part, tree.Repetition) and part.lazy for part in tree.bottom_up(node))
    return tree.atomic(node) if is_lazy else node
