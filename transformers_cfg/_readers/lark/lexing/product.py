"""The product of a network and the lexer's states, after Bar-Hillel, Perles and Shamir (1961).

Each rule has an instance for each state in which it can begin, and each instance becomes a `Rule`
for the states in which its caller wants it to end. Two things keep the copies few. A state is
replaced by the first one that allows the same moves for the terminals that can come next. And the
automaton of each instance is minimized, so that a caller asks for equivalent endings together.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.automata import Automaton, explore, expression_of
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Block,
    Expression,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.partition import coreachable, equivalence_classes
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import COPY, LOOP, WorkMeter

from .moves import INDENTATION, Line, Move, Moves, State
from .network import Call, Guard, Network, Role, Shift, TerminalSet
from .scanner import NO_GAP

_EDGE_WORK = 1 / 2
_TOO_MANY = "needs too many states for its lexer"


class _Item(NamedTuple):
    position: int
    state: State
    brackets: int = 0  # that this instance has opened and not closed
    is_before_gap: bool = False


@dataclass(slots=True, eq=False)
class _Instance:
    """A rule or an indented block, from one state. It is an automaton over items."""

    start: _Item
    is_block: bool
    items: dict[_Item, int] = field(default_factory=dict)
    edges: list[list["_Edge"]] = field(default_factory=list)
    # The items in which it ends, by the state after it, or for a block by the item after it.
    exits: dict[Any, list[int]] = field(default_factory=dict)
    callers: list[tuple["_Instance", int, _Item]] = field(default_factory=list)


class _Edge(NamedTuple):
    """A step that writes the texts of `source` that have this ending, and then `after`."""

    source: Move | _Instance | None
    ending: Hashable
    target: int
    after: Expression = EMPTY


class Product:
    def __init__(self, network: Network, moves: Moves, meter: WorkMeter) -> None:
        self.network, self.moves, self.meter = network, moves, meter
        self.representatives: dict[tuple[State, TerminalSet], State | None] = {}
        self.by_moves: dict[Hashable, State] = {}
        self.instances: dict[tuple[_Item, bool], _Instance] = {}
        self.unexpanded: list[tuple[_Instance, _Item]] = []
        self.rules: dict[tuple[_Instance, frozenset[Any]], Rule] = {}
        self.unbuilt: list[tuple[_Instance, frozenset[Any]]] = []
        self.expressions: dict[Hashable, Expression] = {}

    def expression(self) -> Expression:
        start = State(self.moves.scanner.start, self.network.context)
        root = self.instance(_Item(0, start, is_before_gap=True))
        while self.unexpanded:
            self.expand(*self.unexpanded.pop())
        if not root or not root.exits:
            return NOTHING
        result = self.rule(root, frozenset(root.exits))
        while self.unbuilt:
            key = self.unbuilt.pop()
            self.rules[key].body = self.body(*key)
        return result

    def simplified(self, item: _Item) -> _Item | None:
        """Replaces the state by its representative. Returns None if no terminal can follow."""
        if item.is_before_gap:
            return item
        state, coming = item.state, self.network.positions[item.position].lookahead
        if (state, coming) not in self.representatives:
            self.meter.spend(coming.bit_count() * LOOP / 2, _TOO_MANY)
            moves = tuple(self.moves.of(each, state) for each in self.network.members(coming))
            key = coming, state.in_brackets, moves
            first = self.by_moves.setdefault(key, state) if any(moves) or not coming else None
            self.representatives[state, coming] = first
        first = self.representatives[state, coming]
        return first and _Item(item.position, first, item.brackets)

    def instance(self, start: _Item, is_block: bool = False) -> _Instance | None:
        if not (item := self.simplified(start)):
            return None
        if (item, is_block) not in self.instances:
            self.instances[item, is_block] = _Instance(item, is_block)
            self.number(self.instances[item, is_block], item)
        return self.instances[item, is_block]

    def number(self, instance: _Instance, item: _Item) -> int:
        if item not in instance.items:
            instance.items[item] = len(instance.edges)
            instance.edges.append([])
            self.unexpanded.append((instance, item))
        return instance.items[item]

    def add_edge(
        self,
        instance: _Instance,
        origin: int,
        source: Move | _Instance | None,
        ending: Hashable,
        target: _Item,
        after: Expression = EMPTY,
    ) -> None:
        self.meter.spend(_EDGE_WORK, _TOO_MANY)
        if item := self.simplified(target):
            instance.edges[origin].append(_Edge(source, ending, self.number(instance, item), after))

    def expand(self, instance: _Instance, item: _Item) -> None:
        origin, (at, state, brackets, is_before_gap) = instance.items[item], item
        if is_before_gap:
            gap = self.moves.gap(state)
            for label in gap.text.all_labels:
                after = state if label == NO_GAP else state._replace(boundary=label)
                self.add_edge(instance, origin, gap, label, _Item(at, after, brackets))
            return
        position = self.network.positions[at]
        if position.is_final:
            if instance.is_block or brackets:
                raise self.unpaired(item, "an indent" if instance.is_block else "a bracket")
            self.add_exit(instance, origin, state)
        for symbol, target in position.edges:
            if isinstance(symbol, Guard):
                guarded = state._replace(banned=state.banned | symbol.banned)
                self.add_edge(instance, origin, None, None, _Item(target, guarded, brackets))
            elif isinstance(symbol, Call):
                callee = self.instance(_Item(symbol.start, state))
                self.call(callee, instance, origin, item._replace(position=target))
            else:
                self.shift(instance, item, symbol, target)

    def shift(self, instance: _Instance, item: _Item, symbol: Shift, target: int) -> None:
        origin, role = instance.items[item], symbol.terminal.role
        brackets = item.brackets + (role is Role.OPEN) - (role is Role.CLOSE)
        if not 0 <= brackets <= limits().nesting:
            raise self.unpaired(item, "a bracket")
        in_brackets = instance.start.state.in_brackets or brackets > 0
        for move in self.moves.of(symbol.terminal, item.state):
            move = move._replace(within=symbol.within) if symbol.within else move
            for boundary in move.text.all_labels:
                state = State(boundary, symbol.context, 0, move.line, in_brackets)
                after = _Item(target, state, brackets, is_before_gap=state.is_in_text)
                if role is Role.INDENT:
                    self.call(self.instance(after, is_block=True), instance, origin, item)
                elif role is not Role.DEDENT:
                    self.add_edge(instance, origin, move, boundary, after)
                elif instance.is_block:
                    instance.edges[origin].append(_Edge(move, boundary, len(instance.edges)))
                    instance.edges.append([])
                    self.add_exit(instance, len(instance.edges) - 1, after)
                else:
                    raise self.unpaired(item, "a dedent")

    def call(self, callee: _Instance | None, caller: _Instance, origin: int, then: _Item) -> None:
        if callee:
            callee.callers.append((caller, origin, then))
            for ending in list(callee.exits):
                self.come_back(callee, ending, caller, origin, then)

    def add_exit(self, instance: _Instance, origin: int, ending: State | _Item) -> None:
        is_new = ending not in instance.exits
        instance.exits.setdefault(ending, []).append(origin)
        for caller in instance.callers if is_new else ():
            self.come_back(instance, ending, *caller)

    def come_back(
        self, callee: _Instance, ending: State | _Item, caller: _Instance, origin: int, then: _Item
    ) -> None:
        if isinstance(ending, State):
            self.add_edge(caller, origin, callee, ending, then._replace(state=ending))
            return
        self.add_edge(caller, origin, callee, ending, ending)
        if ending.state.line is Line.DEDENTED:
            state = ending.state._replace(line=Line.INDENTED)
            indented = ending._replace(state=state, is_before_gap=True)
            self.add_edge(caller, origin, callee, ending, indented, INDENTATION)

    def unpaired(self, item: _Item, what: str) -> GrammarError:
        name = self.network.positions[item.position].name
        return GrammarError(
            f"{self.meter.name}: {f'the rule {name!r}' if name else 'a repetition'} has {what} "
            "without its counterpart, which postlex= cannot follow. Put both into one rule"
        )

    def rule(self, instance: _Instance, endings: frozenset[Any]) -> Rule:
        if (instance, endings) not in self.rules:
            name = self.network.positions[instance.start.position].name
            self.rules[instance, endings] = Rule(name, NOTHING)
            self.unbuilt.append((instance, endings))
        return self.rules[instance, endings]

    def body(self, instance: _Instance, endings: frozenset[Any]) -> Expression:
        """Makes the expression for the texts of an instance that have one of these endings."""
        self.meter.spend(sum(map(len, instance.edges)) * COPY, _TOO_MANY)
        ends = {item for ending in endings for item in instance.exits[ending]}
        live = coreachable(ends, [[edge.target for edge in row] for row in instance.edges])
        rows = [[edge for edge in row if edge.target in live] for row in instance.edges]

        def signature(item: int, numbers: list[int]) -> Hashable:
            return frozenset((*edge[:2], edge.after, numbers[edge.target]) for edge in rows[item])

        successors = [[edge.target for edge in row] for row in rows]
        kinds = [item in ends for item in range(len(rows))]
        numbers = equivalence_classes(kinds, successors, signature, self.meter)
        members = {number: item for item, number in reversed(list(enumerate(numbers)))}
        finals = set()

        def row_of(number: int, number_of: Callable[[int], int]) -> dict[int, Expression]:
            if members[number] in ends:
                finals.add(number_of(number))
            groups: dict[tuple[int, Any, Expression], set[Hashable]] = defaultdict(set)
            for source, ending, target, after in rows[members[number]]:
                groups[number_of(numbers[target]), source, after].add(ending)
            options = defaultdict(list)
            for (target, source, after), each in groups.items():
                options[target].append(self.text(source, frozenset(each), after))
            return {target: choice(*each) for target, each in options.items()}

        return expression_of(Automaton(list(explore(numbers[0], row_of, self.meter)), finals))

    def text(
        self, source: Move | _Instance | None, endings: frozenset[Any], after: Expression
    ) -> Expression:
        key = source, endings, after
        if key not in self.expressions:
            if after is not EMPTY:
                text = sequence(self.text(source, endings, EMPTY), after)
            elif isinstance(source, _Instance):
                rule = self.rule(source, endings)
                text = Block(rule) if source.is_block else rule
            else:
                text = self.moves.expression(source, endings) if source else EMPTY
            self.expressions[key] = text
        return self.expressions[key]
