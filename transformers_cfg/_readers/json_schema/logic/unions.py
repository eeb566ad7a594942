"""Keeps unions of shapes small."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from .formulas import TRUE
from .shapes import (
    OBJECT,
    UNCONSTRAINED,
    Array,
    Clause,
    Literal,
    Member,
    Number,
    Object,
    Shape,
    String,
)

Form = Sequence[Shape]


def merge(shapes: list[Shape]) -> list[Shape]:
    """Returns the union of shapes of one type, in fewer shapes if that is easy."""
    if len(shapes) == 1:
        return shapes
    unconstrained = UNCONSTRAINED[type(shapes[0])]
    if unconstrained in shapes:
        return [unconstrained]
    rest: list[Shape] = []
    clauses: list[Clause] = []
    lists: dict[Literal | Number | String, list[Any]] = {}  # values, by their other conditions
    for shape in {id(shape): shape for shape in shapes}.values():
        if type(shape) is Object and (clause := _as_clause(shape)):
            clauses.append(clause)
        elif isinstance(shape, (Array, Object)) or not shape.values:
            rest.append(shape)
        else:
            lists.setdefault(shape._replace(values=()), []).extend(shape.values)
    if clauses:
        rest.append(Object(clauses=(tuple(dict.fromkeys(chain(*clauses))),)))
    rest += (shape._replace(values=tuple(dict.fromkeys(found))) for shape, found in lists.items())
    return rest if isinstance(unconstrained, (Array, Object)) else list(dict.fromkeys(rest))


def only_required(form: Form) -> tuple[str, ...]:
    """Returns the keys that a form requires, or () if it also has any other condition."""
    narrowed = [shape for shape in form if shape is not UNCONSTRAINED[type(shape)]]
    if len(form) == len(UNCONSTRAINED) == len(set(map(type, form))) and len(narrowed) == 1:
        shape = narrowed[0]
        if type(shape) is Object and shape._replace(required=()) == OBJECT:
            return shape.required
    return ()


def _as_clause(shape: Object) -> Clause | None:
    if len(shape.clauses) == 1 and shape._replace(clauses=()) == OBJECT:
        return shape.clauses[0]
    if len(shape.required) == 1 and shape._replace(required=()) == OBJECT:
        return (Member(shape.required[0], TRUE),)
    return None
