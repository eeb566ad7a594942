"""Adapts the containers in an operand of `&` or `-`, or in a marker, to what those can search."""

from transformers_cfg._errors import warn

from .containers import compares_keys, shortfall
from .nodes import Expression, Slot, Unordered, walk
from .pickling import flatten, unflatten

# A search may visit every subset of the keys that can swap places. These are the most such keys in
# an object, and the most among those that follow its declared keys.
_MAX_ANYWHERE = 12
_MAX_AT_THE_END = 4


def as_operand(root: Expression) -> Expression:
    """Returns a copy in which keys may repeat, to make it regular, and large objects have an order.

    An object's keys may repeat if it stays valid for a parser that keeps the last value of a key.
    Any other container needs a waiver for that.
    """
    if not any(isinstance(node, Unordered) for node in walk(root)):
        return root
    root = unflatten(flatten(root))
    for node in [node for node in walk(root) if isinstance(node, Unordered)]:
        node.is_compared = False  # the other operand can tell two orders apart
        if not node.is_set:
            _order_many_keys(node)
        if compares_keys(node):
            _let_keys_repeat(node)
    return root


def _order_many_keys(node: Unordered) -> None:
    orders = [slot.order for slot in node.slots if not slot.key]
    last = max(orders, default=0)
    if orders.count(0) > _MAX_ANYWHERE:
        warn(
            f"inside &, - or a marker, an object with over {_MAX_ANYWHERE} keys that may come "
            "anywhere keeps its declared order"
        )
    elif not last or orders.count(last) <= _MAX_AT_THE_END:
        return
    node.slots = tuple(
        slot._replace(order=min(number, len(orders) + 1))  # the open slots come last
        for number, slot in enumerate(node.slots, 1)
    )


def _let_keys_repeat(node: Unordered) -> None:
    if node.is_set or shortfall(node) > 1:
        if not node.waiver:
            return
        warn(node.waiver)
    node.distinct = False
    node.slots = tuple(map(_repeatable, node.slots))


def _repeatable(slot: Slot) -> Slot:
    """A member that satisfies a clause ends an open slot, so those before it must satisfy none."""
    if not slot.key or not all(option.satisfies for option in slot.options):
        return slot
    earlier = (option._replace(satisfies=()) for option in slot.options)
    return slot._replace(options=(*slot.options, *earlier))
