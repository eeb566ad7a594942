"""Rewrites rules where llguidance's lexer treats the next terminal by what else could stand there.

Ignored text does not come before the first terminal of a grammar. And a lazy rule wins as soon as
it matches, so a terminal that could start at the same place must not begin with such a match. That
is what makes the call binding in `start: call* TEXT`, where `TEXT` alone would take any text.

Both restrict the opening of a node, its first terminal, in some places only. So a node is copied
for each restriction. The rivals at a place come from FIRST sets, as in an LL(1) parser.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Choice,
    Difference,
    Expression,
    Repeat,
    Rule,
    Sequence,
    choice,
    parts_of,
    sequence,
)
from transformers_cfg._work_meter import COPY, LOOP, WorkMeter

_Rivals = frozenset[Expression]  # the leaves of lazy rules
_NONE: _Rivals = frozenset()
_ANY_TEXT, _SOME_TEXT = (Repeat(ANY_CHARACTER, least, None) for least in (0, 1))
_FAULT = "has too many places where a lazy rule or ignored text can start"


@dataclass(frozen=True)
class Leaf:
    """What the rewriting needs to know of a terminal, whose expression includes its gap."""

    without_gap: Callable[[], Expression]
    is_nullable: bool = False
    is_regular: bool = True
    is_lazy: bool = False


class _Facts(NamedTuple):
    is_nullable: bool = False
    has_lazy: bool = False
    first: _Rivals = _NONE  # the lazy rules that can open the node
    again: _Rivals = _NONE  # those with which it could go on, wherever it ends
    is_regular: bool = False  # it is if its leaves are, and it has no recursion


class _Place(NamedTuple):
    rivals: _Rivals = _NONE
    is_first: bool = False  # whether the text starts here, and so has no gap

    def adding(self, rivals: _Rivals) -> "_Place":
        return _Place(self.rivals | rivals, self.is_first)


_ANYWHERE = _Place()


class Openings:
    def __init__(self, leaves: Mapping[Expression, Leaf], meter: WorkMeter) -> None:
        self.leaves, self.meter = leaves, meter
        self.order = {leaf: number for number, leaf in enumerate(leaves)}
        self.facts: dict[Expression, _Facts] = {}
        self.copies: dict[tuple[Expression, _Place, _Rivals], Expression] = {}
        self.unbuilt: list[tuple[Rule, Expression, _Place, _Rivals]] = []

    def rewritten(self, root: Expression, *, drops_first_gap: bool) -> Expression:
        self.find_facts(root)
        result = self.whole(root, _Place(is_first=drops_first_gap), _NONE)
        while self.unbuilt:
            rule, body, place, after = self.unbuilt.pop()
            rule.body = self.opened(body, place, after)
        return result

    def whole(self, node: Expression, place: _Place, after: _Rivals) -> Expression:
        """The sentences of a node at a place. `after` has the lazy rules that can follow it."""
        facts = self.facts[node]
        if place == _ANYWHERE and not after and not facts.has_lazy:
            return node
        opened = self.opened(node, place, after)
        return choice(opened, EMPTY) if facts.is_nullable else opened

    def opened(self, node: Expression, place: _Place, after: _Rivals) -> Expression:
        """The same as `whole`, without the empty text."""
        facts = self.facts[node]
        if place == _ANYWHERE and not (after or facts.has_lazy or facts.is_nullable):
            return node
        self.meter.spend(LOOP + (len(place.rivals) + len(facts.first) + len(after)) * COPY, _FAULT)
        place = place.adding(facts.first | after if facts.is_nullable else facts.first)
        key = node, place, _NONE if node in self.leaves else after
        if key not in self.copies:
            self.meter.spend(1, _FAULT)
            copy: Expression
            if node in self.leaves:
                copy = self.leaf(node, place)
            elif isinstance(node, Rule):
                copy = Rule(node.name, NOTHING)
                self.unbuilt.append((copy, node.body, place, after))
            elif isinstance(node, Sequence):
                copy = self.sequence(node.parts, place, after)
            elif isinstance(node, Repeat):
                copy = self.repeat(node, place, after)
            else:
                copy = Choice(tuple([self.opened(part, place, after) for part in parts_of(node)]))
            self.copies[key] = copy
        return self.copies[key]

    def leaf(self, node: Expression, place: _Place) -> Expression:
        leaf = self.leaves[node]
        text = leaf.without_gap() if place.is_first else node
        if not leaf.is_regular:
            return text
        text = Difference(text, EMPTY) if leaf.is_nullable else text
        # Of two lazy rules that end together, either may count.
        rest = _SOME_TEXT if leaf.is_lazy else _ANY_TEXT
        return self.giving_way(text, place.rivals - {node}, rest)

    def giving_way(self, text: Expression, rivals: _Rivals, rest: Expression) -> Expression:
        ordered = sorted(rivals, key=self.order.__getitem__)  # so that a seed gives one sample
        return Difference(text, sequence(choice(*ordered), rest)) if rivals else text

    def repeat(self, node: Repeat, place: _Place, after: _Rivals) -> Expression:
        if node.max in (0, 1):
            return self.opened(node.body, place, after) if node.max else NOTHING
        facts = self.facts[node.body]
        least = 0 if facts.is_nullable else max(node.min - 1, 0)
        later = _Place(facts.again | after if node.min != node.max else facts.again)
        after |= facts.first if node.max is None else _NONE
        more = Repeat(self.opened(node.body, later, after), least, node.max and node.max - 1)
        run = sequence(self.opened(node.body, place, after), more)
        if facts.is_regular and not facts.has_lazy:  # a rival's match may span several rounds
            return self.giving_way(run, place.rivals, _ANY_TEXT)
        return run

    def sequence(self, parts: tuple[Expression, ...], place: _Place, after: _Rivals) -> Expression:
        facts = [self.facts[part] for part in parts]
        ahead = [after] * (len(parts) + 1)  # the lazy rules that can start at each index
        rests: list[Expression] = [EMPTY] * (len(parts) + 1)  # after a part that was not empty

        def opened_at(index: int, place: _Place) -> Expression:
            first, own = self.opened(parts[index], place, ahead[index + 1]), facts[index]
            following = facts[index + 1] if index + 1 < len(parts) else _Facts()
            is_plain = own.is_regular and not own.has_lazy
            if not (place.rivals and is_plain and following.is_regular) or following.is_nullable:
                return sequence(first, rests[index + 1])
            # A rival's match may also end in the next part, as when text precedes the rival itself.
            second = self.opened(parts[index + 1], _ANYWHERE, ahead[index + 2])
            both = self.giving_way(sequence(first, second), place.rivals, _SOME_TEXT)
            return sequence(both, rests[index + 2])

        def opened_from(start: int, place: _Place) -> list[Expression]:
            """One alternative for each part that can be the first, and EMPTY if none need be."""
            options = []
            for index in range(start, len(parts)):
                self.meter.spend(1, _FAULT)
                options.append(opened_at(index, place.adding(ahead[start])))
                if not facts[index].is_nullable:
                    return options
            return [*options, EMPTY]

        for index in reversed(range(len(parts))):
            own = facts[index]
            ahead[index] = own.first | ahead[index + 1] if own.is_nullable else own.first
            self.meter.spend(1 + len(ahead[index]) * COPY, _FAULT)
            if index and (rivals := ahead[index] | facts[index - 1].again):
                rests[index] = choice(*opened_from(index, _Place(rivals)))
            elif index:
                part = self.whole(parts[index], _ANYWHERE, ahead[index + 1])
                rests[index] = sequence(part, rests[index + 1])
        return choice(*(option for option in opened_from(0, place) if option is not EMPTY))

    def find_facts(self, root: Expression) -> None:
        """Finds the least fixed point. Parts come first, so only recursion needs more rounds."""
        nodes, path = [], [(root, iter(self.parts(root)))]
        self.facts[root] = _Facts()
        while path:
            if (part := next(path[-1][1], None)) is None:
                nodes.append(path.pop()[0])
            elif part not in self.facts:
                self.facts[part] = _Facts()
                path.append((part, iter(self.parts(part))))
        has_changed = True
        while has_changed:
            has_changed = False
            for node in nodes:
                old, leaf = self.facts[node], self.leaves.get(node)
                parts = [self.facts[part] for part in self.parts(node)]
                self.meter.spend(LOOP + sum(1 + len(part.first) for part in parts) * COPY, _FAULT)
                is_regular = leaf.is_regular if leaf else all(part.is_regular for part in parts)
                self.facts[node] = self.facts_of(node, parts)._replace(is_regular=is_regular)
                has_changed |= old != self.facts[node]

    def parts(self, node: Expression) -> tuple[Expression, ...]:
        return () if node in self.leaves else parts_of(node)

    def facts_of(self, node: Expression, parts: list[_Facts]) -> _Facts:
        if leaf := self.leaves.get(node):
            return _Facts(leaf.is_nullable, leaf.is_lazy, frozenset([node] * leaf.is_lazy))
        has_lazy = any(part.has_lazy for part in parts)
        if isinstance(node, Sequence):
            again = parts[-1].again if parts else _NONE
            return _Facts(all(part.is_nullable for part in parts), has_lazy, _first(parts), again)
        if isinstance(node, Choice):
            first = _NONE.union(*(part.first for part in parts))
            again = frozenset.intersection(*(part.again for part in parts)) if parts else _NONE
            return _Facts(any(part.is_nullable for part in parts), has_lazy, first, again)
        (body,) = parts
        if isinstance(node, Repeat):
            first = _NONE if node.max == 0 else body.first
            again = first if node.max is None else _NONE
            return _Facts(body.is_nullable or not node.min, has_lazy, first, again)
        assert isinstance(node, Rule)
        again = body.again
        for option in self.parts(node.body) if isinstance(node.body, Choice) else ():
            if isinstance(option, Sequence) and self.parts(option)[:1] == (node,):  # a loop
                again |= _first([self.facts[part] for part in option.parts[1:]])
        return body._replace(again=again)


def _first(parts: list[_Facts]) -> _Rivals:
    """The lazy rules that can open a sequence."""
    end = next((index for index, part in enumerate(parts) if not part.is_nullable), len(parts))
    return _NONE.union(*(part.first for part in parts[: end + 1]))
