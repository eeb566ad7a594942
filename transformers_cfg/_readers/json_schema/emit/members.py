"""Sorts the keys of an object into named ones, and classes of extra ones that are treated alike."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from transformers_cfg._expression.nodes import NOTHING, Expression

from ..logic.formulas import FALSE, TRUE, Formula, Schema, both
from ..logic.shapes import STRING, Local, Member, Object, Others, String
from ..report import LOOP
from .context import Context
from .strings import string_grammar

_A_STRING = Local(STRING)


class Extra(NamedTuple):
    key: Expression
    value: Schema
    satisfies: frozenset[Formula]  # the `key`s of `Others` that hold for this class


def named_members(
    shape: Object, names: list[str], context: Context, closed: bool
) -> dict[str, Schema]:
    """The named keys that can have a value, in order."""
    context.report.spend(len(names) + sum(map(len, names)) * LOOP / 2)
    if closed:
        asked_for = {w.name for w in _ways(shape) if type(w) is Member and w.value is TRUE}
        wanted = {*(shape.declared or ()), *shape.required, *asked_for}
        names = [
            name
            for name in names
            if name in wanted or any(context.algebra.covers(rule, name) for rule in shape.others)
        ]
    value_of, grammar_of = context.algebra.value_of, context.value
    return {n: schema for n in names if grammar_of(schema := value_of(shape, n)) is not NOTHING}


def extra_members(shape: Object, names: list[str], context: Context, closed: bool) -> list[Extra]:
    """With `closed`, only those that the schema has something to say about."""
    if any(rule.key is TRUE and rule.value is FALSE for rule in shape.others):
        return []
    unnamed = String(excluded=frozenset(names)) if names else STRING
    if not shape.others and not shape.clauses:
        return [] if closed else [Extra(string_grammar(unnamed, context.report), (), frozenset())]

    values: dict[Formula, Schema] = {TRUE: ()}
    for rule in shape.others:
        values[rule.key] = both(values.get(rule.key, ()), (rule.value,))
    for way in _ways(shape):
        if type(way) is Others:
            values.setdefault(way.key, ())

    is_empty = context.algebra.is_empty
    # The keys of a class, their value, and the conditions on keys that hold.
    classes: list[tuple[Schema, Schema, Schema]] = [((_A_STRING,), values.pop(TRUE), (TRUE,))]
    for key, value in values.items():
        halves = []
        for keys, schema, held in classes:
            inside = both(keys, (key,))
            if (
                any(is_empty((other, key)) for other in held[1:])
                or is_empty(inside)
                # A clause cannot use a key that has to fail a format, so the class stays whole.
                or (not value and context.value(inside) is NOTHING)
            ):
                halves.append((keys, schema, held))
                continue
            if not is_empty(outside := both(keys, (~key,))):
                halves.append((outside, schema, held))
            if FALSE not in value:
                halves.append((inside, both(schema, value), (*held, key)))
        classes = halves

    # The names come last, as they are slow to take away and hardly ever empty a class.
    spoken_of = {rule.key for rule in shape.others}
    extras = [
        Extra(context.value((*key, Local(unnamed))), value, frozenset(held))
        for key, value, held in classes
        if not (closed and spoken_of.isdisjoint(held)) and context.value(value) is not NOTHING
    ]
    return [extra for extra in extras if extra.key is not NOTHING]


def _ways(shape: Object) -> Iterator[Member | Others]:
    return chain(*shape.clauses)


def names_in(shape: Object) -> list[str]:
    """Every key that is treated otherwise than the rest of its class."""
    names = dict.fromkeys([*(shape.declared or ()), *shape.properties, *shape.required])
    if not shape.others and not shape.clauses:
        return list(names)
    rules = list(shape.others)
    for way in _ways(shape):
        if isinstance(way, Member):
            names[way.name] = None
        else:
            rules.append(way)
    for rule in rules:
        if not names.keys() >= rule.exempt:
            names.update(dict.fromkeys(sorted(rule.exempt)))
    return list(names)
