"""Plainer expressions that stand in for an `Unordered` container where its slots do not matter."""

from collections.abc import Iterator
from itertools import chain

from .nodes import (
    Choice,
    Expression,
    Repeat,
    Sequence,
    Slot,
    Text,
    Unordered,
)


def members_of(slot: Slot) -> Iterator[Expression]:
    """Yields an expression for each way to fill a slot."""
    for option in slot.options:
        yield Sequence((slot.key or Text(option.literal), option.rest))


def shortfall(node: Unordered) -> int:
    """Returns how many members must come besides the required ones."""
    return max(node.min - sum(slot.required for slot in node.slots), 0)


def compares_keys(node: Expression) -> bool:
    """Tells whether a node has to remember text, to keep its open slots' keys apart."""
    return isinstance(node, Unordered) and node.distinct and any(slot.key for slot in node.slots)


def any_members(node: Unordered) -> Expression:
    """Returns a superset of a container, in which its members come in any order and number."""
    member = Choice(tuple(chain.from_iterable(map(members_of, node.slots))))
    several = Sequence((member, Repeat(Sequence((node.separator, member)), 0, None)))
    return Sequence((node.opening, Repeat(several, 0, 1), node.closing))


def needed_parts(node: Unordered) -> Expression:
    """Returns the parts that every sentence of a container has, though not in their order."""
    required = [Choice(tuple(members_of(slot))) for slot in node.slots if slot.required]
    optional = chain.from_iterable(members_of(slot) for slot in node.slots if not slot.required)
    more = Repeat(Choice(tuple(optional)), shortfall(node), None)
    return Sequence((node.opening, *required, more, Repeat(node.separator, 0, 1), node.closing))
