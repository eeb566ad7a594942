"""Keeps unions of shapes small."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from .formulas import TRUE
from .shapes import OBJECT, WHOLE, Array, Clause, Member, Number, Object, Shape, String, Word

Form = Sequence[Shape]


def merge(shapes: list[Shape]) -> list[Shape]:
    """The union of shapes of one kind, in fewer shapes if that is easy."""
    if len(shapes) == 1:
        return shapes
    whole = WHOLE[type(shapes[0])]
    if whole in shapes:
        return [whole]
    rest: list[Shape] = []
    clauses: list[Clause] = []
    lists: dict[Word | Number | String, list[Any]] = {}  # values, by all else that is said of them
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
    return rest if isinstance(whole, (Array, Object)) else list(dict.fromkeys(rest))


def only_required(form: Form) -> tuple[str, ...]:
    """The keys that it requires, if it asks nothing else of any value."""
    narrowed = [shape for shape in form if shape is not WHOLE[type(shape)]]
    if len(form) == len(WHOLE) == len(set(map(type, form))) and len(narrowed) == 1:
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
