"""The spellings of a text inside a JSON string, with all escapes. A lone surrogate has none."""

from collections.abc import Callable
from functools import cache, lru_cache
from string import hexdigits

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.lowering import share
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
    choice,
    parts_of,
    sequence,
)

from .lengths import postorder

_SHORT = 40  # shorter texts are cached, since many objects have the same keys
_BACKSLASH = Text("\\")
_U = Text("u")
_UNESCAPED: _ranges.Ranges = ((0x20, 0x21), (0x23, 0x5B), (0x5D, _ranges.LAST_CODE_POINT))
_BASIC_PLANE: _ranges.Ranges = ((0, 0xD7FF), (0xE000, 0xFFFF))
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
_IN_ESCAPES: dict[str, Expression] = {
    "u": Text("\\u"),
    **{digit: Characters(_ranges.of_characters(digit + digit.upper())) for digit in hexdigits[:16]},
}


def spell(
    root: Expression,
    of_class: Callable[[_ranges.Ranges], Expression] | None = None,
    of_text: Callable[[str], Expression] | None = None,
) -> Expression:
    """Returns an expression for every spelling of these texts, by default inside a JSON string.

    Each spelling decodes to exactly one text, so intersections and differences are preserved.
    """
    of_class, of_text = of_class or spell_class, of_text or spell_text
    spelled: dict[Expression, Expression] = {}
    for node in postorder(root):
        parts = tuple(spelled[part] for part in parts_of(node))
        if type(node) is Characters:
            spelled[node] = of_class(node.ranges)
        elif type(node) is Text:
            spelled[node] = of_text(node.value)
        elif type(node) is Repeat:
            spelled[node] = Repeat(parts[0], node.min, node.max)
        elif isinstance(node, (Intersection, Difference)):
            spelled[node] = type(node)(*parts)
        else:
            assert isinstance(node, (Sequence, Choice))
            spelled[node] = type(node)(parts)
    return spelled[root]


def spell_text(text: str) -> Expression:
    return _spell_short_text(text) if len(text) <= _SHORT else _spell_text(text)


def _spell_text(text: str) -> Expression:
    return sequence(*[_spell_ascii(c) if c.isascii() else _spell_other(c) for c in text])


_spell_short_text = lru_cache(maxsize=1024)(_spell_text)


@cache
def _spell_ascii(character: str) -> Expression:
    if character < " " or character in _SHORT_ESCAPES:
        return spell_class(_ranges.of_characters(character))
    # Only the last digit can be a letter.
    escapes = dict.fromkeys([f"\\u{ord(character):04x}", f"\\u{ord(character):04X}"])
    return share(Choice(tuple(map(Text, [character, *escapes]))))


@lru_cache(maxsize=4096)
def _spell_other(character: str) -> Expression:
    if "\ud800" <= character <= "\udfff":
        return spell_class(_ranges.of_characters(character))
    units = character.encode("utf-16-be").hex("u", 2)
    return Choice((Text(character), Sequence(tuple(map(_IN_ESCAPES.__getitem__, "u" + units)))))


@lru_cache(maxsize=1024)
def spell_class(ranges: _ranges.Ranges) -> Expression:
    return _any_character() if ranges == _ranges.EVERYTHING else _spell_class(ranges)


@cache
def _any_character() -> Expression:
    return share(_spell_class(_ranges.EVERYTHING))


def _spell_class(ranges: _ranges.Ranges) -> Expression:
    units = [hexadecimal(_ranges.intersection(ranges, _BASIC_PLANE))]
    # Beyond the basic plane, an escape is a pair of surrogates.
    highs_by_lows: dict[_ranges.Ranges, list[tuple[int, int]]] = {}
    beyond = tuple((max(low, 0x10000), high) for low, high in ranges if high >= 0x10000)
    for span, lows in _by_leading_digit(beyond, 0x400):
        highs_by_lows.setdefault(lows, []).append((span[0] + 0xD7C0, span[1] + 0xD7C0))
    for lows, highs in highs_by_lows.items():
        second = hexadecimal(tuple((low + 0xDC00, high + 0xDC00) for low, high in lows))
        units.append(Sequence((hexadecimal(_ranges.union(highs)), _BACKSLASH, _U, second)))

    escapes: list[Expression] = [Sequence((_U, choice(*units)))]
    short = _ranges.intersection(ranges, _ranges.of_characters(_SHORT_ESCAPES))
    if letters := [_SHORT_ESCAPES[chr(c)] for low, high in short for c in range(low, high + 1)]:
        escapes.append(Characters(_ranges.of_characters(letters)))
    plain = Characters(_ranges.intersection(ranges, _UNESCAPED))
    return Choice((plain, Sequence((_BACKSLASH, choice(*escapes)))))


@lru_cache(maxsize=1024)
def hexadecimal(ranges: _ranges.Ranges, width: int = 4) -> Expression:
    """Returns an expression for these numbers in hexadecimal digits of either case."""
    if width == 1:
        digits = "".join(f"{n:x}{n:X}" for low, high in ranges for n in range(low, high + 1))
        return Characters(_ranges.of_characters(digits))
    heads_by_tails: dict[_ranges.Ranges, list[tuple[int, int]]] = {}
    for span, tails in _by_leading_digit(ranges, 16 ** (width - 1)):
        heads_by_tails.setdefault(tails, []).append(span)
    return choice(
        *(
            Sequence((hexadecimal(_ranges.union(heads), 1), hexadecimal(tails, width - 1)))
            for tails, heads in heads_by_tails.items()
        )
    )


def _by_leading_digit(
    ranges: _ranges.Ranges, unit: int
) -> list[tuple[tuple[int, int], _ranges.Ranges]]:
    """Divides numbers by `unit`. Returns each range of quotients with its set of remainders."""
    remainders: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for low, high in ranges:
        (first, start), (last, end) = divmod(low, unit), divmod(high, unit)
        first_end = end if first == last else unit - 1
        remainders.setdefault((first, first), []).append((start, first_end))
        if first + 1 < last:
            remainders[first + 1, last - 1] = [(0, unit - 1)]
        if first < last:
            remainders[last, last] = [(0, end)]
    return [(span, tuple(found)) for span, found in remainders.items()]
