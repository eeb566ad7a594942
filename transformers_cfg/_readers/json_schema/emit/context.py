"""The shared state with which the grammars of arrays and objects are built."""

from collections.abc import Callable
from dataclasses import dataclass

from transformers_cfg._expression.nodes import Expression

from ..logic.algebra import Algebra
from ..logic.formulas import Schema
from ..report import Report
from .syntax import Syntax


@dataclass(slots=True)
class Context:
    algebra: Algebra
    syntax: Syntax
    report: Report
    # The grammar of a schema in a syntax, which is NOTHING if it plainly has no value.
    value: Callable[[Syntax, Schema], Expression]

    def item(self, schema: Schema) -> Expression:
        return self.value(self.syntax.item(), schema)

    def member(self, name: str | None, schema: Schema) -> Expression:
        return self.value(self.syntax.member(name), schema)

    def key(self, schema: Schema) -> Expression:
        return self.value(self.syntax.keys, schema)
