"""Builds the expressions for the operators of `Grammar`."""

from typing import SupportsIndex

from transformers_cfg._errors import GrammarError

from .lowering import MAX_COUNT
from .nodes import Choice, Difference, Expression, Intersection, Repeat, Sequence
from .operands import as_operand
from .regularity import why_not_regular

_MAX_FLATTENED = 10_000  # a larger choice is nested and not copied, since `a | a` doubles it


def combine(left: Expression, operator: str, right: Expression) -> Expression:
    if operator == "|":
        return Choice(_options(left) + _options(right))
    if operator == "+":
        return Sequence((left, right))
    left, right = as_operand(left), as_operand(right)
    for name, side in (("left", left), ("right", right)):
        if reason := why_not_regular(side):
            raise GrammarError(
                f"both sides of {operator} must be regular, and the {name} one is not: {reason}. "
                f"Apply {operator} to its regular parts, and join the results with | and +"
            )
    return Intersection(left, right) if operator == "&" else Difference(left, right)


def repeat(body: Expression, least: int, most: int | None) -> Expression:
    least = as_count("min", least)
    most = None if most is None else as_count("max", most)
    if least > MAX_COUNT:
        raise GrammarError(f"min is over the limit of {MAX_COUNT:,}")
    if most is not None and most < least:
        raise GrammarError(f"max ({most}) is below min ({least}); give the smaller count first")
    return Repeat(body, least, most)


def as_count(name: str, count: int) -> int:
    if not isinstance(count, SupportsIndex):
        raise TypeError(f"{name} must be an int, not {type(count).__name__}")
    if count < 0:
        raise GrammarError(f"{name} must be 0 or more, not {count}")
    return int(count)


def _options(node: Expression) -> tuple[Expression, ...]:
    return node.parts if isinstance(node, Choice) and len(node.parts) < _MAX_FLATTENED else (node,)
