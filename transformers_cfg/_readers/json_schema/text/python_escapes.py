"""The spellings of a text inside one of Python's string literals."""

from functools import lru_cache

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Expression,
    Sequence,
    Text,
    choice,
)

from .escapes import hexadecimal

_SHORT_ESCAPES = dict(zip("'\"\\\b\f\n\r\t", "'\"\\bfnrt", strict=True))
# The letter of each numeric escape, its number of digits, and the code points that it is used for.
_NUMERIC_ESCAPES: tuple[tuple[str, int, _ranges.Ranges], ...] = (
    ("x", 2, ((0, 0xFF),)),
    ("u", 4, ((0, 0xD7FF), (0xE000, 0xFFFF))),
    ("U", 8, ((0x10000, _ranges.LAST_CODE_POINT),)),
)


@lru_cache(maxsize=4096)
def spell_python_class(quote: str, ranges: _ranges.Ranges) -> Expression:
    """Returns the spellings of these characters between two such quotes."""
    escapes: list[Expression] = [
        Sequence((Text(letter), hexadecimal(covered, width)))
        for letter, width, reach in _NUMERIC_ESCAPES
        if (covered := _ranges.intersection(ranges, reach))
    ]
    short = _ranges.intersection(ranges, _ranges.of_characters(_SHORT_ESCAPES))
    if letters := [_SHORT_ESCAPES[chr(c)] for low, high in short for c in range(low, high + 1)]:
        escapes.append(Characters(_ranges.of_characters(letters)))
    escaped = _ranges.union([(0, 0x1F), *_ranges.of_characters(quote + "\\")])
    plain = Characters(_ranges.intersection(ranges, _ranges.complement(escaped)))
    return Choice((plain, Sequence((Text("\\"), choice(*escapes)))))


def python_literal(quote: str, text: str) -> str:
    """Returns what `repr` would, if it chose this quote. A lone surrogate stays unwritable."""

    def spelled(character: str) -> str:
        if character == quote:
            return "\\" + quote
        return character if "\ud800" <= character <= "\udfff" else repr(character)[1:-1]

    return quote + "".join(map(spelled, text)) + quote
