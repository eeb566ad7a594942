"""The grammar of an object: declared keys in their order, and then any others."""

from math import inf
from typing import NamedTuple

from transformers_cfg._expression.nodes import (
    NOTHING,
    Expression,
    Repeat,
    Sequence,
    Text,
    choice,
    sequence,
)

from ..logic.formulas import FALSE, Schema
from ..logic.shapes import OBJECT, Object
from .context import Context
from .members import KeyClass, additional_members, named_members, names_in
from .object_automaton import ObjectAutomaton
from .strings import quoted

_MAX_UNORDERED = 12  # with key_order="any"; the grammar has a rule for each subset of them
_MAX_UNDECLARED = 4  # keys that only `required` and the like mention, which may come in any order


class ObjectOptions(NamedTuple):
    """The user's options for the order of keys and for undeclared keys."""

    any_order: bool
    allows_undeclared: bool
    first_keys: tuple[str, ...] = ()  # another order to allow, for explaining a refusal


def object_grammar(shape: Object, context: Context, options: ObjectOptions) -> Expression:
    if shape is OBJECT:
        return context.syntax.any_object
    grammar = _grammar(shape, context, options, ())
    if options.first_keys:
        reordered = _grammar(shape, context, options._replace(any_order=False), options.first_keys)
        return choice(grammar, reordered)
    return grammar


def _grammar(
    shape: Object, context: Context, options: ObjectOptions, first: tuple[str, ...]
) -> Expression:
    if shape.clauses:
        if (simpler := context.algebra.simplify_object(shape)) is None:
            return NOTHING
        shape = simpler
    # An object that describes no keys at all allows any key.
    closed = not options.allows_undeclared and (
        shape.declared is not None or any(rule.value is not FALSE for rule in shape.additional)
    )
    names = list(dict.fromkeys([*first, *names_in(shape)])) if first else names_in(shape)
    named = named_members(shape, names, context, closed)
    if not named.keys() >= set(shape.required):
        return NOTHING
    key_classes = additional_members(shape, names, context, closed)

    unordered = _unordered_keys(shape, [n for n in named if n not in first], context, options)
    is_counted = shape.min > len(shape.required) or shape.max < inf
    if shape.clauses or is_counted or len(unordered) > (0 if key_classes else 1):
        return ObjectAutomaton(shape, context, named, unordered, key_classes).grammar()
    return _in_order(shape, context, named, key_classes)


def _unordered_keys(
    shape: Object, names: list[str], context: Context, options: ObjectOptions
) -> list[str]:
    if options.any_order:
        if len(names) <= _MAX_UNORDERED:
            return names
        context.report.remark(f"an object of over {_MAX_UNORDERED} keys keeps their declared order")
    declared = set(shape.declared or ())
    undeclared = [name for name in names if name not in declared]
    return undeclared if len(undeclared) <= _MAX_UNDECLARED else []


def _in_order(
    shape: Object, context: Context, named: dict[str, Schema], key_classes: list[KeyClass]
) -> Expression:
    syntax, required = context.syntax, set(shape.required)
    comma, colon, space = syntax.comma, syntax.colon, syntax.space
    # Any member up to the first required one may open the object. The rest all follow a comma.
    openers: list[tuple[str, tuple[Expression, ...]]] = []
    later: list[Expression] = []
    is_opened = False
    for name, schema in named.items():
        member = (Text(quoted(name)), colon, context.value(schema), space)
        if not is_opened:
            openers.append((name, member))
            is_opened = name in required
        elif name in required:
            later += (comma, *member)
        else:
            later.append(Repeat(Sequence((comma, *member)), 0, 1))
    if key_classes:
        members = (Sequence((e.key, colon, context.value(e.value), space)) for e in key_classes)
        additional = choice(*members)
        later.append(Repeat(Sequence((comma, additional)), 0, None))

    rest = sequence(*later, syntax.close_object)
    options: list[Expression] = []
    if not is_opened:
        options = [syntax.close_object, Sequence((additional, rest))] if key_classes else [rest]
    for name, opener in reversed(openers):
        options.append(Sequence((*opener, rest)))
        if name in required:
            rest = Sequence((comma, options[-1]))
        else:
            rest = Sequence((Repeat(Sequence((comma, *opener)), 0, 1), rest))
    return Sequence((syntax.open_object, choice(*options)))
