"""What the grammars of arrays and objects are built with."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from transformers_cfg._expression.nodes import NOTHING, Expression, Rule, choice

from ..logic.algebra import Algebra
from ..logic.formulas import Schema
from ..report import Report
from .syntax import Syntax

_State = TypeVar("_State", bound=Hashable)


@dataclass(slots=True)
class Context:
    algebra: Algebra
    syntax: Syntax
    report: Report
    value: Callable[[Schema], Expression]  # the grammar of a schema; NOTHING if it plainly has none

    def machine(
        self,
        start: _State,
        moves: Callable[[_State, Callable[[_State], Expression]], Iterable[Expression]],
    ) -> Expression:
        """A rule for each state that is reached. `moves` gets a way to name the rules of others."""
        rules: dict[_State, Rule] = {}
        waiting: list[_State] = []

        def rule_of(state: _State) -> Expression:
            if state not in rules:
                rules[state] = Rule("", NOTHING)
                waiting.append(state)
            return rules[state]

        first = rule_of(start)
        while waiting:
            state = waiting.pop()
            options = list(moves(state, rule_of))
            self.report.spend(1 + len(options))
            rules[state].body = choice(*options)
        return first
