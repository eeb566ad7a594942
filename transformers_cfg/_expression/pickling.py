"""Lays an expression out as a flat list, since pickle recurses and expressions can be very deep."""

from dataclasses import fields
from typing import Any

from .nodes import Expression, Slot, parts_of, walk

ONE_PART = ("body", "left", "right", "opening", "separator", "closing")

Flat = list[tuple[type[Expression], dict[str, Any]]]


def flatten(root: Expression) -> Flat:
    """Lists each node's class and fields, with numbers for its parts. The root is first."""
    numbers = {node: number for number, node in enumerate(walk(root))}
    flat: Flat = []
    for node in numbers:
        values = {field.name: getattr(node, field.name) for field in fields(node)}
        flat.append((type(node), relinked(values, numbers) if parts_of(node) else values))
    return flat


def unflatten(flat: Flat) -> Expression:
    nodes = [object.__new__(kind) for kind, _ in flat]
    for node, (_, values) in zip(nodes, flat, strict=True):
        for name, value in relinked(values, nodes).items():
            setattr(node, name, value)
    return nodes[0]


def relinked(values: dict[str, Any], links: Any) -> dict[str, Any]:
    changed = {name: links[values[name]] for name in ONE_PART if name in values}
    if "parts" in values:
        changed["parts"] = tuple(links[part] for part in values["parts"])
    if "slots" in values:
        changed["slots"] = tuple(_relinked_slot(slot, links) for slot in values["slots"])
    return values | changed


def _relinked_slot(slot: Slot, links: Any) -> Slot:
    options = tuple(option._replace(rest=links[option.rest]) for option in slot.options)
    return slot._replace(options=options, key=None if slot.key is None else links[slot.key])
