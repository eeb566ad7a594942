"""Translates unions, `Optional` and discriminated unions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .context import Check, Context, Core, Document, NoValue, all_of, any_of


def read_nullable(schema: Core, at: Context) -> Document:
    if not at.checks:
        return _any_branch([schema["schema"], {"type": "none"}], at)
    inner = at.read(schema["schema"])
    with suppress(NoValue):
        return any_of([inner, at._replace(checks=_shared(at)).read({"type": "none"})])
    return inner


def read_union(schema: Core, at: Context) -> Document:
    choices = [each[0] if isinstance(each, tuple) else each for each in schema["choices"]]
    return _any_branch(choices, at)


def _shared(at: Context) -> tuple[Check, ...]:
    return tuple(check._replace(is_shared=True) for check in at.checks)


def _any_branch(choices: list[Core], at: Context) -> Document:
    """Returns the branches that have a value. pydantic takes a text that any of them takes."""
    results: list[Document | NoValue] = []
    for choice in choices:
        try:
            results.append(at._replace(checks=_shared(at)).read(choice))
        except NoValue as error:
            results.append(error)
    options = [each for each in results if isinstance(each, dict)]
    if not options and at.checks:  # unshared, each check is refused or fails with its own reason
        return any_of([at.read(choice) for choice in choices])
    if not options:
        raise next(each for each in results if isinstance(each, NoValue))
    if at.is_counted:
        options = _without_overlap(options, at)
    conditions = _against_capture(choices, results, at) if at.checks else ()
    return all_of([any_of(options), *conditions])


def _against_capture(
    choices: list[Core], results: list[Document | NoValue], at: Context
) -> Iterator[Document]:
    """Yields the conditions under which a text passes the checks, whichever branch reads it.

    pydantic picks the branch before it runs the checks, so one branch may get a text that was
    written for another, and make a value of it that fails them.
    """
    types_of = at.translator.types_of
    for choice, result in zip(choices, results, strict=True):
        try:
            unchecked = at._replace(checks=()).read(choice)
        except NoValue:
            continue
        checked = [result] if isinstance(result, dict) else []
        others = [each for each in results if isinstance(each, dict) and each is not result]
        own, contested = types_of(unchecked), set().union(*map(types_of, others))
        for kind in sorted(own & contested & {"string", "array", "object"}):
            if kind == "string":
                yield any_of([{"not": {"type": kind, "allOf": [unchecked]}}, *checked])
            elif not checked:  # a class takes more than its grammar writes, such as "5" for an int
                keys = (at.translator.target(unchecked) or unchecked).get("required", [])
                yield {"not": {"type": kind, "required": keys}}
            elif checked[0].get("uniqueItems") and checked[0].get("minItems", 0) > 1:
                yield {"uniqueItems": True}
        # An `int` or a `float` gets a JSON number before a type such as `Decimal` does.
        is_preferred = own == {"number"} or (own == {"integer"} and not checked)
        if is_preferred and any({"number", "string"} <= types_of(each) for each in others):
            exact = [each for each in (*checked, *others) if "string" not in types_of(each)]
            yield any_of([{"not": {"type": "number"}}, *exact])


def _without_overlap(options: list[Document], at: Context) -> list[Document]:
    """Drops each branch that may spell a value of an earlier one, as `true` spells 1."""
    kept: list[Document] = []
    taken: set[str] = set()
    for option in options:
        kinds = at.translator.types_of(option) - {"null"}
        may_be_parsed = "string" in kinds and option != {"type": "string"} and "enum" not in option
        if may_be_parsed or not kinds.isdisjoint(("boolean", "integer")):
            kinds = kinds | {"number"}
        if taken.isdisjoint(kinds):
            kept.append(option)
            taken |= kinds
    return kept


def read_tagged_union(schema: Core, at: Context) -> Document:
    groups: dict[int, tuple[Core, list[Any]]] = {}
    for tag, choice in schema["choices"].items():
        groups.setdefault(id(choice), (choice, []))[1].append(tag)
    discriminator = schema["discriminator"]
    if callable(discriminator):
        return _any_branch([choice for choice, _ in groups.values()], at._replace(is_tagged=True))

    paths = [[discriminator]] if isinstance(discriminator, str) else discriminator
    paths = paths if isinstance(paths[0], list) else [paths]
    keys = [path[0] for path in paths if len(path) == 1]
    if len(keys) < len(paths):
        at.refuse("the discriminator is a path", "Give the tag a key of its own")
        return _any_branch([choice for choice, _ in groups.values()], at)
    options = []
    for choice, tags in groups.values():
        tag = at.inside(f".{keys[0]}").read({"type": "literal", "expected": tags})
        # The tag picks the branch, so it must be there even if it has a default.
        present = any_of([{"required": [key]} for key in keys])
        options.append(all_of([at.read(choice), {"properties": dict.fromkeys(keys, tag)}, present]))
    return any_of(options)
