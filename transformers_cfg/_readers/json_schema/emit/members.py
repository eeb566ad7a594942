"""Partitions an object's keys into named keys and equivalence classes of additional keys."""

from itertools import chain
from typing import NamedTuple

from transformers_cfg._expression.nodes import NOTHING, Expression

from ..logic.algebra import Algebra
from ..logic.formulas import FALSE, TRUE, Formula, Schema, both
from ..logic.shapes import STRING, AdditionalProperties, Local, Member, Object, String
from .context import Context

_A_STRING = Local(STRING)


class KeyClass(NamedTuple):
    """A class of additional keys that all have the same schema for their value."""

    key: Expression
    value: Schema
    satisfies: frozenset[Formula]  # each `AdditionalProperties.key` that holds for this class


def describes_keys(shape: Object) -> bool:
    """Tells whether an object can be closed. One that describes no keys at all allows any key."""
    return shape.declared is not None or any(rule.value is not FALSE for rule in shape.additional)


def described_names(shape: Object, names: list[str], algebra: Algebra) -> list[str]:
    """Returns those of the names that a closed object may have."""
    asked_for = {w.name for w in chain(*shape.clauses) if type(w) is Member and w.value is TRUE}
    wanted = {*(shape.declared or ()), *shape.required, *asked_for}
    rules, covers = shape.additional, algebra.covers
    return [n for n in names if n in wanted or any(covers(rule, n) for rule in rules)]


def named_members(
    shape: Object, names: list[str], context: Context, closed: bool
) -> dict[str, Schema]:
    """Returns the schema of each named key that can have a value, in order."""
    if closed:
        names = described_names(shape, names, context.algebra)
    value_of, member = context.algebra.value_of, context.member
    named = {n: schema for n in names if member(n, schema := value_of(shape, n)) is not NOTHING}
    if context.syntax.writes_any_key:
        return named
    return {n: schema for n, schema in named.items() if _can_write(n, shape, context)}


def _can_write(name: str, shape: Object, context: Context) -> bool:
    if context.syntax.key_spellings(name):
        return True
    fault = f"the key {name!r:.60} cannot be written in this model's notation"
    if name in shape.required:
        raise context.report.place.error(f"{fault}. Rename it")
    context.report.remark(f"{fault}, so it is left out")
    return False


def additional_members(
    shape: Object, names: list[str], context: Context, closed: bool
) -> list[KeyClass]:
    """Returns the classes of additional keys. With `closed`, only those the schema describes."""
    if any(rule.key is TRUE and rule.value is FALSE for rule in shape.additional):
        return []
    unnamed = Local(String(excluded=frozenset(names))) if names else _A_STRING
    if not shape.additional and not shape.clauses:
        any_key = NOTHING if closed else context.key((unnamed,))
        return [] if any_key is NOTHING else [KeyClass(any_key, (), frozenset())]

    values: dict[Formula, Schema] = {TRUE: ()}
    for rule in shape.additional:
        values[rule.key] = both(values.get(rule.key, ()), (rule.value,))
    for disjunct in chain(*shape.clauses):
        if type(disjunct) is AdditionalProperties:
            values.setdefault(disjunct.key, ())

    is_empty = context.algebra.is_empty
    # Each class has a schema for its keys, one for their value, and the key conditions that hold.
    classes: list[tuple[Schema, Schema, Schema]] = [((_A_STRING,), values.pop(TRUE), (TRUE,))]
    for key, value in values.items():
        halves = []
        for keys, schema, held in classes:
            inside = both(keys, (key,))
            if (
                any(is_empty((other, key)) for other in held[1:])
                or is_empty(inside)
                # A clause cannot use a key that has to fail a format, so the class stays whole.
                or (not value and context.key(inside) is NOTHING)
            ):
                halves.append((keys, schema, held))
                continue
            if not is_empty(outside := both(keys, (~key,))):
                halves.append((outside, schema, held))
            if FALSE not in value:
                halves.append((inside, both(schema, value), (*held, key)))
        classes = halves

    # Named keys are subtracted last, since that is slow and hardly ever empties a class.
    described = {rule.key for rule in shape.additional}
    key_classes = [
        KeyClass(context.key((*key, unnamed)), value, frozenset(held))
        for key, value, held in classes
        if not (closed and described.isdisjoint(held))
        and context.member(None, value) is not NOTHING
    ]
    return [key_class for key_class in key_classes if key_class.key is not NOTHING]


def names_in(shape: Object) -> list[str]:
    """Returns every key that the shape mentions by name."""
    names = dict.fromkeys([*(shape.declared or ()), *shape.properties, *shape.required])
    if not shape.additional and not shape.clauses:
        return list(names)
    rules = list(shape.additional)
    for disjunct in chain(*shape.clauses):
        if isinstance(disjunct, Member):
            names[disjunct.name] = None
        else:
            rules.append(disjunct)
    for rule in rules:
        if not names.keys() >= rule.exempt:
            names.update(dict.fromkeys(sorted(rule.exempt)))
    return list(names)
