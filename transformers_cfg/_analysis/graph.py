"""The graph of an expression as the analyses see it, and searches over it."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from transformers_cfg._expression.nodes import Difference, Expression, Intersection, parts_of

_T = TypeVar("_T")


def derived_from(node: Expression) -> tuple[Expression, ...]:
    """Returns a node's parts. An intersection or a difference counts as a terminal here."""
    return () if isinstance(node, (Intersection, Difference)) else parts_of(node)


def reachable(starts: Iterable[_T], successors: Mapping[_T, Iterable[_T]]) -> set[_T]:
    """Returns the starts, and all that they lead to."""
    found = set(starts)
    stack = list(found)
    while stack:
        new = set(successors.get(stack.pop(), ())) - found
        found |= new
        stack += new
    return found
