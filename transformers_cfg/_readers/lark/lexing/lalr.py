"""Makes the network of the texts that lark's LALR(1) parser accepts.

A position is a part of a production together with the parser's state there, so each terminal knows
what the lexer will look for after it. Where lark settles a conflict against a reduction, a guard
after the production bans that lookahead.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

from lark.common import ParserConf

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.automata import explore
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._expression.partition import equivalence_classes
from transformers_cfg._work_meter import COPY, WorkMeter

from .network import Call, Guard, Network, Position, Shift, Symbol, Terminal, TerminalSet

# tests/readers/test_private_names.py checks what is used of this module.
_analysis = import_module("lark.parsers.lalr_analysis")

Production = Any  # a `lark.grammar.Rule`
_LrState = Any  # a `lark.parsers.grammar_analysis.LR0ItemSet`

END = "$END"
_ITEM_WORK = 2  # for each item of a closure, which all later steps of the analysis visit
_TOO_LARGE = "has too large an LALR table"


@dataclass(slots=True, eq=False)
class _Prefix:
    """A node in the trie of one rule's productions."""

    rule: Any
    longer: dict[Any, "_Prefix"] = field(default_factory=dict)  # by the next symbol
    production: Production | None = None


class _Place(NamedTuple):
    prefix: _Prefix | None  # None once the rule is reduced, unless it is left-recursive
    state: _LrState
    # Where the rule leads once it is reduced. From there, left recursion goes on as a loop.
    reduced: "_Place | None" = None
    rule: Any = None


def add_lalr_rules(
    network: Network,
    productions: list[Production],
    start: str,
    terminals: Mapping[str, Terminal],
    holes: Mapping[str, Expression],
    meter: WorkMeter,
) -> None:
    """`holes` has the only texts of some terminals, and of some rules that are one terminal."""
    first = _automaton(productions, start, meter)
    positions = _Unfolder(productions, terminals, holes, meter).positions(first, start)
    network.context = _context(first, terminals)
    network.positions = _merged(positions, meter)


def _automaton(productions: list[Production], start: str, meter: WorkMeter) -> _LrState:
    """Runs lark's analysis up to the lookaheads, and returns the first state."""
    meter.spend(
        len(productions) * len({each.origin for each in productions}) * COPY / 4, _TOO_LARGE
    )
    analyzer = _analysis.LALR_Analyzer(ParserConf(productions, {}, [start]))
    closure_of = analyzer.expand_rule

    def metered_closure(*arguments: Any) -> Any:
        items = closure_of(*arguments)
        meter.spend(len(items) * _ITEM_WORK, _TOO_LARGE)
        return items

    analyzer.expand_rule = metered_closure
    analyzer.compute_lr0_states()
    analyzer.compute_reads_relations()
    analyzer.compute_includes_lookback()
    analyzer.compute_lookaheads()
    for state in analyzer.lr0_itemsets:
        for lookahead, reductions in state.lookaheads.items():
            if len(reductions) > 1 and not _preferred(reductions):
                names = " and ".join(sorted({repr(str(each.origin.name)) for each in reductions}))
                raise GrammarError(
                    f"{meter.name} is not LALR(1): before {lookahead.name}, lark cannot choose "
                    f"among the reductions of {names}. Give one a priority, or leave lexer= out"
                )
    return analyzer.lr0_start_states[start]


def _preferred(reductions: set[Production]) -> Production | None:
    top = max(each.options.priority or 0 for each in reductions)
    best = [each for each in reductions if (each.options.priority or 0) == top]
    return best[0] if len(best) == 1 else None


def _context(state: _LrState, terminals: Mapping[str, Terminal]) -> TerminalSet:
    names = {each.name for each in (*state.transitions, *state.lookaheads) if each.is_term}
    return sum(1 << terminals[name].number for name in names)


class _Unfolder:
    def __init__(
        self,
        productions: list[Production],
        terminals: Mapping[str, Terminal],
        holes: Mapping[str, Expression],
        meter: WorkMeter,
    ) -> None:
        self.terminals, self.holes, self.meter = terminals, holes, meter
        self.tries: dict[Any, _Prefix] = {}
        for production in productions:
            rule = production.origin
            prefix = self.tries.setdefault(rule, _Prefix(rule))
            for symbol in production.expansion:
                prefix = prefix.longer.setdefault(symbol, _Prefix(rule))
            prefix.production = production
        self.contexts: dict[_LrState, TerminalSet] = {}
        self.corners: dict[Any, list[Any]] = {}
        self.entries: dict[tuple[Any, ...], _Place] = {}

    def positions(self, first: _LrState, start: str) -> list[Position]:
        rule = next(each for each in self.tries if each.name == start)
        finished, accepted = _Place(None, first), _Place(None, None)

        def position_of(place: _Place | None, number_of: Callable[[_Place], int]) -> Position:
            if place is None:
                edge = Call(number_of(self.entry(rule, first))), number_of(finished)
                return Position(None, "", edges=[edge])
            if place == finished:
                return Position(None, "", edges=[(Shift(self.terminals[END]), number_of(accepted))])
            return self.position(place, number_of)

        found: list[Position] = []

        def row_of(place: _Place | None, number_of: Callable[[_Place], int]) -> list[Any]:
            found.append(position_of(place, number_of))
            return found[-1].edges

        list(explore(None, row_of, self.meter))
        return found

    def position(self, place: _Place, number_of: Callable[[_Place], int]) -> Position:
        prefix, state, reduced, rule = place
        name = "" if rule is None or rule.name.startswith("__") else str(rule.name)
        position = Position(rule, name, is_final=reduced is None)
        if prefix is None:
            return position
        reduced = reduced or place
        for symbol, longer in prefix.longer.items():
            if symbol == rule and prefix is self.tries[rule]:
                continue
            after = state.transitions[symbol]
            if not symbol.is_term:
                edge: Symbol = Call(number_of(self.entry(symbol, state)))
            else:
                if after not in self.contexts:
                    self.contexts[after] = _context(after, self.terminals)
                within = self.holes.get(rule.name) or self.holes.get(symbol.name)
                edge = Shift(self.terminals[symbol.name], self.contexts[after], within)
            position.edges.append((edge, number_of(_Place(longer, after, reduced, rule))))
        if prefix.production:
            position.edges.append((self.guard(state, prefix.production), number_of(reduced)))
        return position

    def entry(self, rule: Any, state: _LrState) -> _Place:
        """The start of a rule. States that go the same way on all its left corners share one."""
        if rule not in self.corners:
            self.corners[rule] = self.left_corners(rule)
        corners = self.corners[rule]
        self.meter.spend(len(corners) * COPY, _TOO_LARGE)
        key = rule, *(state if corner is None else state.transitions[corner] for corner in corners)
        if key not in self.entries:
            loop = self.tries[rule].longer.get(rule)
            reduced = _Place(loop, state.transitions[rule] if loop else None, None, rule)
            self.entries[key] = _Place(self.tries[rule], state, reduced, rule)
        return self.entries[key]

    def left_corners(self, rule: Any) -> list[Any]:
        """The symbols that can come first in a rule at any depth. None is an empty production."""
        corners: dict[Any, None] = {}
        rules = [rule]
        for each in rules:
            trie = self.tries[each]
            new = [symbol for symbol in trie.longer if symbol not in corners]
            corners |= dict.fromkeys([*new, None] if trie.production else new)
            rules += (symbol for symbol in new if not symbol.is_term)
        return list(corners)

    def guard(self, state: _LrState, production: Production) -> Guard:
        """Bans the lookaheads on which the parser shifts instead, or reduces by another rule."""
        lost = (
            lookahead.name
            for lookahead, reductions in state.lookaheads.items()
            if (lookahead in state.transitions or len(reductions) > 1)
            and production in reductions
            and (lookahead in state.transitions or _preferred(reductions) != production)
        )
        return Guard(sum(1 << self.terminals[name].number for name in lost))


def _merged(positions: list[Position], meter: WorkMeter) -> list[Position]:
    """Merges the positions that behave alike, which undoes most of the parser's copying."""

    def renumbered(state: int, number_of: Callable[[int], int]) -> list[tuple[Symbol, int]]:
        return [
            (Call(number_of(symbol.start)) if isinstance(symbol, Call) else symbol, number_of(to))
            for symbol, to in positions[state].edges
        ]

    def signature(state: int, numbers: list[int]) -> frozenset[Any]:
        return frozenset(renumbered(state, numbers.__getitem__))

    successors: list[list[int]] = []
    for position in positions:
        calls = (symbol.start for symbol, _ in position.edges if isinstance(symbol, Call))
        successors.append([*calls, *(target for _, target in position.edges)])
    kinds = [(position.rule, position.is_final) for position in positions]
    numbers = equivalence_classes(kinds, successors, signature, meter)
    members: dict[int, int] = defaultdict(int)
    for state, number in reversed(list(enumerate(numbers))):
        members[number] = state
    merged: list[Position] = []

    def row_of(number: int, number_of: Callable[[int], int]) -> list[Any]:
        old = positions[members[number]]
        edges = renumbered(members[number], lambda state: number_of(numbers[state]))
        merged.append(Position(old.rule, old.name, old.is_final, edges))
        return edges

    list(explore(numbers[0], row_of))
    return merged
