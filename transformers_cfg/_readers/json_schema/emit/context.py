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
    value: Callable[[Schema], Expression]  # the grammar of a schema; NOTHING if it plainly has none
    compared: Callable[[Schema], Expression]  # the same, in the spellings that can be compared
