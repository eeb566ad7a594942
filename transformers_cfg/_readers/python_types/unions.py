"""Translates unions, `Optional` and discriminated unions."""

from collections.abc import Iterable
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


def _any_branch(choices: Iterable[Core], at: Context) -> Document:
    """Returns the branches that have a value. pydantic takes a text that any of them takes."""
    options, failures = [], []
    for choice in choices:
        try:
            options.append(at._replace(checks=_shared(at)).read(choice))
        except NoValue as error:
            failures.append((choice, error))
    if not options and not at.checks:
        raise failures[0][1]
    if not options:
        return any_of([at.read(choice) for choice, _ in failures])
    if at.is_counted:
        options = _without_overlap(options, at)
    # pydantic picks the branch before it runs the checks, so a failing one may capture a string.
    captured = [text for choice, _ in failures if at.checks and (text := _strings(choice, at))]
    return all_of([any_of(options), *({"not": text} for text in captured)])


def _strings(choice: Core, at: Context) -> Document | None:
    """Returns the schema of a branch without the checks, if it takes strings."""
    with suppress(NoValue):
        document = at._replace(checks=()).read(choice)
        if "string" in at.translator.types_of(document):
            return {"type": "string", "allOf": [document]}
    return None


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
