"""The lexical parts of GBNF. Each function reads one at an offset, and also returns its end."""

import re
import string
from collections.abc import Iterator

from transformers_cfg._errors import Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._expression.nodes import EMPTY, NOTHING, Characters, Expression, Text, Tokens
from transformers_cfg._work_meter import WorkMeter

_LITERALS = {q: re.compile(rf"{q}[^{q}\\]*(?:\\.[^{q}\\]*)*{q}", re.DOTALL) for q in "\"'"}
_CLASS = re.compile(r"\[(\^?)[^\]\\]*(?:\\.[^\]\\]*)*\]", re.DOTALL)
_GAP = r"(?:[ \t\r\n]|#[^\r\n]*[\r\n])*"
_COUNT = re.compile(rf"\{{{_GAP}(?:([0-9]+){_GAP})?(?:(,){_GAP}(?:([0-9]+){_GAP})?)?\}}")
_TOKENS = re.compile(r"(!?)(<\[([^>]*)\]>|<(?!\[)[^>]*>)")
_ID_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_HEX = re.compile(r"[0-9A-Fa-f]*")

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", **{c: c for c in string.punctuation}}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_SHORTHANDS = {"d": "0-9", "s": r" \t\r\n", "w": "a-zA-Z0-9_"}


def read_literal(source: Source, offset: int) -> tuple[Expression, int]:
    text = source.text
    match = _LITERALS[text[offset]].match(text, offset)
    if not match:
        raise source.error(offset, f"expected a {text[offset]} to close this literal")
    position, last = offset + 1, match.end() - 1
    pieces = []
    writable = True
    while (escape := text.find("\\", position, last)) >= 0:
        pieces.append(text[position:escape])
        code, position = _read_character(source, escape)
        if code > _ranges.LAST_CODE_POINT:
            writable = False
        else:
            pieces.append(chr(code))
    pieces.append(text[position:last])
    return Text("".join(pieces)) if writable else NOTHING, match.end()


def read_class(source: Source, offset: int, budget: WorkMeter) -> tuple[Expression, int]:
    match = _CLASS.match(source.text, offset)
    if not match:
        raise source.error(offset, "expected a ] to close this class")
    budget.spend(0.6 + len(match[0]) / 8)
    members = [(low, high) for _, low, high in class_members(source, match.end(1), match.end() - 1)]
    if not members:
        return EMPTY, match.end()  # as in llama.cpp, for [] and [^] alike
    ranges = _ranges.union(members)
    return Characters(_ranges.complement(ranges) if match[1] else ranges), match.end()


def class_members(source: Source, position: int, last: int) -> Iterator[tuple[int, int, int]]:
    """The offset and both ends of each range, as written, up to the ] at `last`."""
    while position < last:
        offset = position
        low, position = _read_character(source, position)
        high = low
        if source.text[position] == "-" and position + 1 < last:
            high, position = _read_character(source, position + 1)
        yield offset, low, high


def read_count(source: Source, offset: int) -> tuple[int, int | None, int]:
    """The least and the most rounds; the most is None for no limit."""
    match = _COUNT.match(source.text, offset)
    if not match or not (match[1] or match[3]):
        raise source.error(offset, "expected a count: {3}, {3,}, {3,5} or {,5}")
    least = _number(match[1] or "0")
    most = _number(match[3]) if match[3] else None if match[2] else least
    if least > MAX_COUNT:
        raise source.error(offset, f"expected a count of at most {MAX_COUNT}")
    if most is not None and most < least:
        raise source.error(offset, f"expected the smaller count first: {{{most},{least}}}")
    return least, most, match.end()


def read_tokens(source: Source, offset: int, budget: WorkMeter) -> tuple[Tokens, int]:
    match = _TOKENS.match(source.text, offset)
    if not match:
        raise source.error(
            offset, "expected a token reference: <name> or <[id]>, with ! before it for any other"
        )
    budget.spend(1.5 + match[0].count(",") / 4)
    if match[3] is None:
        return Tokens(match[2], bool(match[1]), source, offset), match.end()

    ids = []
    position = match.start(3)
    for item in match[3].split(","):
        ends = _ID_RANGE.fullmatch(item)
        if not ends:
            raise source.error(position, "expected token ids with no blanks, as in <[1,5-9]>")
        low, high = _number(ends[1]), _number(ends[2] or ends[1])
        if not low <= high < 2**32:
            raise source.error(position, "expected ids below 2^32, and the smaller one first")
        ids.append(range(low, high + 1))
        position += len(item) + 1
    return Tokens(tuple(ids), bool(match[1]), source, offset), match.end()


def _read_character(source: Source, offset: int) -> tuple[int, int]:
    text = source.text
    if text[offset] != "\\":
        return ord(text[offset]), offset + 1
    letter = text[offset + 1]
    if letter in _ESCAPES:
        return ord(_ESCAPES[letter]), offset + 2
    if count := _HEX_DIGITS.get(letter):
        end = offset + 2 + count
        if end > len(text) or not _HEX.fullmatch(text, offset + 2, end):
            raise source.error(offset, f"expected {count} hex digits after \\{letter}")
        return int(text[offset + 2 : end], 16), end
    if members := _SHORTHANDS.get(letter.lower()):
        negation = "^" if letter.isupper() else ""
        raise source.error(offset, f"GBNF has no \\{letter}; write [{negation}{members}]")
    raise source.error(
        offset,
        r"expected an escape: \n, \r, \t, \xHH, \uHHHH, \UHHHHHHHH, or \ before punctuation",
    )


def _number(digits: str) -> int:
    """Cut to a length past every limit here, since `int` refuses thousands of digits."""
    return int(digits.lstrip("0")[:30] or "0")
