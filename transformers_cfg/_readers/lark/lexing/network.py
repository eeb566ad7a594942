"""A grammar as a recursive transition network (Woods, 1970): each rule is an automaton."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from transformers_cfg._expression.nodes import Choice, Expression, Repeat, Rule, Sequence
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import LOOP, WorkMeter

from ...regex.tree import Node

TerminalSet = int  # a bit for each terminal, by its number


class Role(Enum):
    """What a terminal means to the `Indenter`. `END` is the end of the text."""

    PLAIN = auto()
    NEWLINE = auto()
    INDENT = auto()
    DEDENT = auto()
    OPEN = auto()
    CLOSE = auto()
    END = auto()


@dataclass(slots=True, eq=False)
class Terminal:
    number: int
    name: str  # for messages; a literal has none
    role: Role
    pattern: Node | None = None
    # For a terminal that is a whole grammar: gives its texts that begin with none of these.
    without_first: Callable[[Ranges], Expression] | None = None


@dataclass(frozen=True, slots=True)
class Shift:
    terminal: Terminal
    context: TerminalSet = 0  # the terminals that the lexer looks for after this one
    within: Expression | None = None  # if set, its text must match this too


@dataclass(frozen=True, slots=True)
class Call:
    start: int


@dataclass(frozen=True, slots=True)
class Guard:
    """An edge that reads nothing, and after which these terminals cannot come next."""

    banned: TerminalSet = 0


Symbol = Shift | Call | Guard


@dataclass(slots=True, eq=False)
class Position:
    """A state of a rule's automaton."""

    rule: Hashable
    name: str  # of the rule, for messages
    is_final: bool = False
    edges: list[tuple[Symbol, int]] = field(default_factory=list)
    lookahead: TerminalSet = 0  # the terminals that can come next, in this rule or after it


@dataclass(slots=True)
class Network:
    """The positions of all rules. The text begins at the first, and ends with the role `END`."""

    terminals: list[Terminal] = field(default_factory=list)
    positions: list[Position] = field(default_factory=list)
    context: TerminalSet = 0  # the terminals that the lexer looks for at the start

    def add_terminal(self, name: str, role: Role, pattern: Node | None = None) -> Terminal:
        self.terminals.append(Terminal(len(self.terminals), name, role, pattern))
        return self.terminals[-1]

    def add_position(self, rule: Hashable, name: str, is_final: bool = False) -> int:
        self.positions.append(Position(rule, name, is_final))
        return len(self.positions) - 1

    def members(self, terminals: TerminalSet) -> Iterator[Terminal]:
        while terminals:
            lowest = terminals & -terminals
            yield self.terminals[lowest.bit_length() - 1]
            terminals ^= lowest

    def find_lookaheads(self, meter: WorkMeter) -> None:
        """Sets the lookahead of each position, from FIRST and FOLLOW sets."""
        positions = self.positions
        first, can_end = [0] * len(positions), [each.is_final for each in positions]
        follow: dict[Hashable, TerminalSet] = defaultdict(int)
        size = sum(1 + len(each.edges) for each in positions)

        def after(number: int) -> TerminalSet:
            return first[number] | (follow[positions[number].rule] if can_end[number] else 0)

        order, before = list(range(len(positions))), None
        while before != (before := (first[:], can_end[:], dict(follow))):
            meter.spend(size * LOOP / 2)
            order.reverse()  # FIRST sets flow one way, and FOLLOW sets the other
            for number in order:
                for symbol, target in positions[number].edges:
                    if isinstance(symbol, Shift):
                        first[number] |= 1 << symbol.terminal.number
                        continue
                    if isinstance(symbol, Call):
                        first[number] |= first[symbol.start]
                        follow[positions[symbol.start].rule] |= after(target)
                    if isinstance(symbol, Guard) or can_end[symbol.start]:
                        first[number] |= first[target]
                        can_end[number] |= can_end[target]
        for number, position in enumerate(positions):
            position.lookahead = after(number)


def add_rules(
    network: Network, root: Expression, leaves: Mapping[Expression, Terminal], meter: WorkMeter
) -> None:
    """Adds the rules of an expression, in which each of `leaves` stands for a terminal."""
    starts: dict[Rule, int] = {}
    unread: list[Rule] = []

    def start_of(rule: Rule) -> int:
        if rule not in starts:
            starts[rule] = network.add_position(rule, rule.name)
            unread.append(rule)
        return starts[rule]

    def beside(position: int) -> int:
        return network.add_position(*_owner(network.positions[position]))

    def connect(node: Expression, source: int, target: int) -> None:
        meter.spend(1, "has too large counts for its lexer")
        edges = network.positions[source].edges
        if node in leaves:
            edges.append((Shift(leaves[node]), target))
        elif isinstance(node, Rule):
            edges.append((Call(start_of(node)), target))
        elif isinstance(node, Choice):
            for part in node.parts:
                connect(part, source, target)
        elif isinstance(node, Sequence) and node.parts:
            for part in node.parts[:-1]:
                connect(part, source, source := beside(source))
            connect(node.parts[-1], source, target)
        elif isinstance(node, Repeat):
            for count in range(max(node.min, 1) if node.max is None else node.max):
                if count >= node.min:
                    network.positions[source].edges.append((Guard(), target))
                connect(node.body, source, source := beside(source))
            if node.max is None:
                connect(node.body, source, source)
            network.positions[source].edges.append((Guard(), target))
        else:
            edges.append((Guard(), target))

    start_of(Rule("", root))
    while unread:
        rule = unread.pop()
        connect(rule.body, starts[rule], network.add_position(rule, rule.name, is_final=True))


def _owner(position: Position) -> tuple[Hashable, str]:
    return position.rule, position.name
