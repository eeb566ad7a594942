"""The probabilities that keep a random sentence readable: letters are common, and escapes rare."""

import re
import string
from collections.abc import Mapping
from itertools import accumulate
from random import Random

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Expression,
    Repeat,
    Rule,
    Sequence,
    Text,
)

from .terminals import writable

_LETTERS = string.ascii_letters + string.digits + " "
_LETTER_CHANCE = 0.95
_FAVOURED = [
    (_ranges.of_characters(_LETTERS), _LETTER_CHANCE),
    (_ranges.of_characters(_LETTERS + string.punctuation), 0.8),
]
_ASCII_LETTERS = _ranges.of_characters(string.ascii_letters)
_ASCII: _ranges.Ranges = ((0, 0x7F),)
_WIDE = 64  # a class of more characters than this stands for free text
_RARE = 0.02  # the weight of an escape, against 1 for a plain character
_LONGEST_ESCAPE = 64  # in characters and steps
_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


def weighted_options(
    node: Choice, costs: Mapping[Expression, int], follows_backslash: bool
) -> tuple[list[Expression], list[float]]:
    """Returns the alternatives that have a sentence, cheapest first, and their cumulative weights.

    Alternatives are equally likely, except in a choice between one character and an escape.
    """
    options = sorted(filter(costs.__contains__, node.parts), key=costs.__getitem__)
    width = _width(options[0])

    def weight(option: Expression) -> float:
        if not width or _width(option) or not costs[options[0]] < costs[option] <= _LONGEST_ESCAPE:
            return 1
        text = _shortest(option, costs)
        if _UNICODE_ESCAPE.match("\\" * follows_backslash + text):
            return 0
        # Beside free text, a pair such as SQL's doubled quote is an escape too.
        return _RARE if len(text) == 2 and (text[0] == "\\" or width > _WIDE) else 1

    return options, list(accumulate(map(weight, options)))


def plain_character(ranges: _ranges.Ranges, rng: Random) -> str:
    """Draws a character from a class, with a preference for readable ones."""
    ranges = writable(ranges)
    if _size(ranges) > _WIDE:
        for favoured, chance in _FAVOURED:
            if rng.random() < chance and (common := _ranges.intersection(ranges, favoured)):
                ranges = common
                break
    else:  # where case is ignored, "s" also stands for the long s
        letters = _ranges.intersection(ranges, _ASCII_LETTERS)
        is_mostly_letters = 2 * _size(letters) >= _size(ranges)
        if is_mostly_letters and ranges[-1][1] > 0x7F and rng.random() < _LETTER_CHANCE:
            ranges = _ranges.intersection(ranges, _ASCII)
    sizes = [min(high - low + 1, 256) for low, high in ranges]
    for _ in range(32):
        character = chr(rng.randint(*rng.choices(ranges, sizes)[0]))
        if character.isprintable() or character in "\n\t":
            break
    return character


def plain_byte(allowed: list[int], follows_backslash: bool, rng: Random) -> int:
    """Draws one of the allowed bytes, and avoids any that starts an escape if it can."""
    avoided = ord("u" if follows_backslash else "\\")
    allowed = [byte for byte in allowed if byte != avoided] or allowed
    printable = [byte for byte in allowed if 0x20 <= byte < 0x7F]
    letters = [byte for byte in printable if chr(byte) in _LETTERS]
    # Where few bytes are allowed, punctuation is syntax that the text has to get past.
    if letters and len(printable) > _WIDE and rng.random() < _LETTER_CHANCE:
        return rng.choice(letters)
    return rng.choice(printable or allowed)


def _size(ranges: _ranges.Ranges) -> int:
    return sum(high - low + 1 for low, high in ranges)


def _width(node: Expression) -> int:
    """Counts the characters that a node matches. Returns 0 if it is not a single character."""
    while isinstance(node, Rule):
        node = node.body
    if isinstance(node, Characters):
        return _size(node.ranges)
    return int(isinstance(node, Text) and len(node.value) == 1)


def _shortest(root: Expression, costs: Mapping[Expression, int]) -> str:
    """Returns a cheapest sentence, up to the first terminal that is not a literal or a class."""
    text, stack = "", [root]
    while stack:
        node = stack.pop()
        if costs[node] == 0:
            continue
        if isinstance(node, Text):
            text += node.value
        elif isinstance(node, Characters):
            text += chr(node.ranges[0][0])
        elif isinstance(node, Sequence):
            stack += reversed(node.parts)
        elif isinstance(node, Choice):
            stack.append(min(filter(costs.__contains__, node.parts), key=costs.__getitem__))
        elif isinstance(node, Repeat):
            stack += [node.body] * node.min
        elif isinstance(node, Rule):
            stack.append(node.body)
        else:
            break
    return text
