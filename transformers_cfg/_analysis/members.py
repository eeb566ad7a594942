"""Draws the members of an `Unordered` container for a random sentence."""

from collections.abc import Mapping
from random import Random

from transformers_cfg._expression.containers import shortfall
from transformers_cfg._expression.nodes import Expression, Option, Slot, Unordered

_ONE_MORE = 0.6  # the chance of an optional member


def draw_members(
    node: Unordered, costs: Mapping[Expression, int], fuel: float, largest: int, rng: Random
) -> tuple[list[tuple[Slot, Option]], int]:
    """Returns members in the order of their slots, and their cost beyond the minimum.

    No optional one costs more than `largest`. They may fail a clause, and their keys may be equal.
    """
    usable = {
        number: sorted(options, key=lambda option: costs[option.rest])
        for number, slot in enumerate(node.slots)
        if (options := [option for option in slot.options if option.rest in costs])
        and (not slot.key or slot.key in costs)
    }

    def cost(number: int) -> int:
        key, option = node.slots[number].key, usable[number][0]
        return (costs[key] if key else len(option.literal)) + costs[option.rest]

    chosen = [number for number in usable if node.slots[number].required]
    optional = [number for number in usable if not node.slots[number].required]
    rng.shuffle(optional)
    if fuel <= 0:
        optional.sort(key=cost)
    missing, spent = shortfall(node), 0
    for number in optional:
        while len(chosen) != node.max:
            if missing:
                missing -= 1
            elif spent < fuel and cost(number) <= largest and rng.random() < _ONE_MORE:
                spent += cost(number)
            else:
                break
            chosen.append(number)
            if not node.slots[number].key:
                break

    def option(number: int) -> Option:
        return rng.choice(usable[number]) if fuel > 0 else usable[number][0]

    return [(node.slots[number], option(number)) for number in sorted(chosen)], spent
