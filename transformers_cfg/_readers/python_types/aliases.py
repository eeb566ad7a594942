"""Lays out the fields of an object under the keys and paths at which pydantic looks for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

from .context import Context, Core, Document, all_of

Path = tuple[str | int, ...]

_MAX_LAYOUTS = 8  # with more combinations of aliases, all fields use the same kind of name


class Field(NamedTuple):
    name: str
    paths: list[Path]  # pydantic takes the first that is present
    value: Document
    is_required: bool
    dumped_as: str  # its key in `dump_json(by_alias=True)`


def paths_of(name: str, alias: Core | str | None, at: Context) -> list[Path]:
    if alias is None or not at.config.get("validate_by_alias", True):
        return [(name,)]
    listed = [alias] if isinstance(alias, str) else list(alias)
    paths = [tuple(path) for path in listed] if isinstance(listed[0], list) else [tuple(listed)]
    by_name = at.config.get("validate_by_name", at.config.get("populate_by_name"))
    return list(dict.fromkeys(paths + [(name,)] * bool(by_name)))


def layouts(fields: list[Field]) -> list[tuple[Path, ...]]:
    """Returns the ways to pick a path for each field. The first is pydantic's first choice."""
    if prod(len(each.paths) for each in fields) <= _MAX_LAYOUTS:
        return list(product(*(each.paths for each in fields)))

    def preferring(key_of: Callable[[Field], str]) -> tuple[Path, ...]:
        return tuple((key_of(f),) if (key_of(f),) in f.paths else f.paths[0] for f in fields)

    ranks = range(max(len(each.paths) for each in fields))
    found = [tuple(each.paths[min(n, len(each.paths) - 1)] for each in fields) for n in ranks]
    found += [preferring(lambda each: each.name), preferring(lambda each: each.dumped_as)]
    return list(dict.fromkeys(found))


@dataclass
class _Node:
    """A place in an object, with the fields that read it and the places inside it."""

    values: list[Document] = field(default_factory=list)
    children: dict[str | int, "_Node"] = field(default_factory=dict)
    is_required: bool = False

    def add(self, path: Path, value: Document, is_required: bool) -> None:
        node = self
        for step in path:
            node = node.children.setdefault(step, _Node())
            node.is_required |= is_required
        node.values.append(value)


def object_of(
    fields: list[Field], layout: tuple[Path, ...], filler: Callable[[], Document]
) -> Document:
    """Returns the `properties` and `required` of a layout. `filler` is for unread items."""
    root = _Node()
    for each, path in zip(fields, layout, strict=True):
        root.add(path, each.value, each.is_required)
    for each, chosen in zip(fields, layout, strict=True):
        # A field also reads the key of another, if it looks there first or may be absent.
        others = each.paths[: each.paths.index(chosen)] if each.is_required else each.paths
        for path in others:
            if path != chosen and path[0] in root.children:
                root.add(path, each.value, False)
    document = _members(root, filler)
    # If undeclared keys are allowed, none of them may be taken for a field.
    for each in fields:
        for key in (each.name, *(path[0] for path in each.paths)):
            document["properties"].setdefault(key, False)
    return document


def _members(node: _Node, filler: Callable[[], Document]) -> Document:
    named = {key: child for key, child in node.children.items() if isinstance(key, str)}
    properties = {key: all_of(list(_conditions(child, filler))) for key, child in named.items()}
    required = [key for key, child in named.items() if child.is_required]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def _conditions(node: _Node, filler: Callable[[], Document]) -> Iterator[Document]:
    yield from node.values
    if keys := [key for key in node.children if isinstance(key, str)]:
        # A key under which no field is found counts as an extra one.
        yield {"required": keys[:1]} | _members(node, filler)
    if indexes := [key for key in node.children if isinstance(key, int)]:
        places = [*range(max(indexes) + 1), *range(min(indexes), 0)]
        children = map(node.children.get, places)
        items = [all_of(list(_conditions(c, filler))) if c else filler() for c in children]
        rest = filler() if min(indexes) >= 0 else False
        yield {"type": "array", "prefixItems": items, "items": rest, "minItems": len(items)}
