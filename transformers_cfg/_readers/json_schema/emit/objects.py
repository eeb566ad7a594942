"""The grammar of an object, with its keys in the order that the user allows."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from transformers_cfg._expression.nodes import (
    NOTHING,
    Choice,
    Expression,
    Option,
    Repeat,
    Sequence,
    Slot,
    choice,
    sequence,
)

from ..logic.formulas import Schema, both
from ..logic.shapes import OBJECT, Object
from .clauses import Clauses, Key
from .context import Context
from .members import KeyClass, additional_members, describes_keys, named_members, names_in

KEY_ORDERS = ("declared", "required", "any")


class ObjectOptions(NamedTuple):
    """The user's options for the order of keys and for undeclared keys."""

    key_order: str
    allows_undeclared: bool
    first_keys: tuple[str, ...] = ()  # another order to allow, for explaining a refusal


def object_grammar(shape: Object, context: Context, options: ObjectOptions) -> Expression:
    if shape is OBJECT and context.syntax.any_object:
        return context.syntax.any_object
    grammar = _grammar(shape, context, options, ())
    if options.first_keys:
        declared = options._replace(key_order="declared")
        return choice(grammar, _grammar(shape, context, declared, options.first_keys))
    return grammar


def _grammar(
    shape: Object, context: Context, options: ObjectOptions, first: tuple[str, ...]
) -> Expression:
    if shape.clauses:
        if (simpler := context.algebra.simplify_object(shape)) is None:
            return NOTHING
        shape = simpler
    closed = not options.allows_undeclared and describes_keys(shape)
    names = list(dict.fromkeys([*first, *names_in(shape)])) if first else names_in(shape)
    named = named_members(shape, names, context, closed)
    if not named.keys() >= set(shape.required):
        return NOTHING
    key_classes = additional_members(shape, names, context, closed)

    in_order = set() if options.key_order == "any" else {*first, *(shape.declared or ())}
    if options.key_order == "required":
        in_order.intersection_update(shape.required)
    ordered = [name for name in named if name in in_order]
    # The other keys come after these, or with 0, anywhere.
    last = len(ordered) + 1 if options.key_order == "declared" else 0

    others = len(named) - len(ordered) + bool(key_classes)
    has_one_order = others == 0 or (others == 1 and (last or not ordered))
    is_counted = shape.min > len(shape.required) or shape.max < inf
    has_brackets = context.syntax.empty_object is None
    if has_one_order and has_brackets and not shape.clauses and not is_counted:
        return _in_order(shape, context, named, key_classes)
    orders = {name: number for number, name in enumerate(ordered, 1)}
    return _in_slots(shape, context, named, key_classes, orders, last)


def _in_slots(
    shape: Object,
    context: Context,
    named: dict[str, Schema],
    key_classes: list[KeyClass],
    orders: dict[str, int],
    last: int,
) -> Expression:
    """Returns an object in which a member depends on those before it, which the kernel tracks."""
    syntax, required = context.syntax, set(shape.required)
    clauses = Clauses(shape.clauses, context, list(named), key_classes)

    def options(key: Key, schema: Schema) -> Iterator[Option]:
        name = key if isinstance(key, str) else None
        for conditions, satisfied in clauses.split(key, schema):
            value = context.member(name, both(schema, conditions) if conditions else schema)
            rest = syntax.after_key(value, name or "")
            for literal in [""] if name is None else syntax.key_spellings(name):
                yield Option(literal, rest, satisfied)

    slots = [
        Slot(
            tuple(options(name, named[name])),
            required=name in required,
            order=orders.get(name, last),
            absence_satisfies=clauses.by_absence(name),
        )
        for name in (sorted(named, key=lambda name: orders.get(name, last)) if last else named)
    ]
    for number, each in enumerate(key_classes):
        slots.append(Slot(tuple(options(number, each.value)), each.key, order=last))
    return syntax.object_of(slots, shape.min, shape.max, clauses.count)


def _in_order(
    shape: Object, context: Context, named: dict[str, Schema], key_classes: list[KeyClass]
) -> Expression:
    """Returns an object with the named keys in one order, and then any additional ones."""
    syntax, required = context.syntax, set(shape.required)
    comma, colon, space = syntax.between_members, syntax.colon, syntax.space
    additional = [
        Slot((Option("", syntax.after_key(context.member(None, each.value))),), each.key)
        for each in key_classes
    ]
    if not named:
        return syntax.object_of(additional)

    # Any member up to the first required one may open the object. The rest all follow a comma.
    openers: list[tuple[str, tuple[Expression, ...]]] = []
    later: list[Expression] = []
    is_opened = False
    for name, schema in named.items():
        member = (syntax.key(name), colon, context.member(name, schema), space)
        if not is_opened:
            openers.append((name, member))
            is_opened = name in required
        elif name in required:
            later += (comma, *member)
        else:
            later.append(Repeat(Sequence((comma, *member)), 0, 1))

    end: Expression = syntax.close_object
    if additional:
        end = Choice((end, syntax.object_of(additional, least=1, opening=comma)))
    rest = sequence(*later, end)
    options: list[Expression] = [] if is_opened or additional else [rest]
    for name, opener in reversed(openers):
        options.append(Sequence((*opener, rest)))
        if name in required:
            rest = Sequence((comma, options[-1]))
        else:
            rest = Sequence((Repeat(Sequence((comma, *opener)), 0, 1), rest))
    grammar = Sequence((syntax.open_object, choice(*options)))
    return (
        Choice((grammar, syntax.object_of(additional))) if additional and not is_opened else grammar
    )
