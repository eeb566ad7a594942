"""The lexemes of GBNF: where each one ends, and what it means."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from transformers_cfg._errors import Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._expression.nodes import EMPTY, NOTHING, Characters, Expression, Text, Tokens

_LITERAL = r"{0}[^{0}\\]*(?:\\.[^{0}\\]*)*{0}"
_CLASS = r"\[(\^?)[^\]\\]*(?:\\.[^\]\\]*)*\]"
_GAP = r"(?:[ \t\r\n]|#[^\r\n]*[\r\n])*"
_COUNT = rf"\{{{_GAP}(?:([0-9]+){_GAP})?(?:(,){_GAP}(?:([0-9]+){_GAP})?)?\}}"
_TOKENS = r"(!?)(<\[([^>]*)\]>|<(?!\[)[^>]*>)"
_A_COUNT = "a count: {3}, {3,}, {3,5} or {,5}"
_A_TOKEN = "a token reference: <name> or <[id]>, with ! before it for any other"
# For each first character: the kind of lexeme, its pattern, and what an error says was expected.
_DELIMITED = {
    first: (kind, re.compile(pattern, re.DOTALL), expected)
    for first, kind, pattern, expected in [
        *((q, "literal", _LITERAL.format(q), f"a {q} to close this literal") for q in "\"'"),
        ("[", "class", _CLASS, "a ] to close this class"),
        ("{", "repeat", _COUNT, _A_COUNT),
        *((sign, "tokens", _TOKENS, _A_TOKEN) for sign in "<!"),
    ]
}
_ID_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_HEX = re.compile(r"[0-9A-Fa-f]*")

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", **{c: c for c in string.punctuation}}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_SHORTHANDS = {"d": "0-9", "s": r" \t\r\n", "w": "a-zA-Z0-9_"}

# Gives the code point of the character or the escape at an offset, and the offset after it.
_Decoder = Callable[[int], tuple[int, int]]


@dataclass(slots=True)
class Lexeme:
    """One token of the source, with its span and with what the reader made of it."""

    kind: str  # definition, name, literal, class, tokens, macro, repeat, or one of ( ) | .
    text: str
    offset: int
    opens_line: bool = False
    node: Expression = EMPTY  # of an item
    counts: tuple[int, int | None] = (1, 1)  # of a repeat; None means that there is no maximum
    members: Sequence[tuple[int, int, int]] = ()  # of a class: each range's offset and two ends


def scan(source: Source, offset: int) -> tuple[str, re.Match[str]]:
    """Finds the kind and the span of the literal, class, count or token reference at an offset."""
    kind, pattern, expected = _DELIMITED[source.text[offset]]
    if not (match := pattern.match(source.text, offset)):
        raise source.error(offset, f"expected {expected}")
    return kind, match


def read_literal(match: re.Match[str], decode: _Decoder) -> Expression:
    text, position, last = match.string, match.start() + 1, match.end() - 1
    pieces = []
    writable = True
    while (escape := text.find("\\", position, last)) >= 0:
        pieces.append(text[position:escape])
        code, position = decode(escape)
        if code > _ranges.LAST_CODE_POINT:
            writable = False
        else:
            pieces.append(chr(code))
    pieces.append(text[position:last])
    return Text("".join(pieces)) if writable else NOTHING


def read_class(match: re.Match[str], lexeme: Lexeme, decode: _Decoder) -> Expression:
    """Reads a character class, and notes its ranges in the lexeme as they were written."""
    lexeme.members = members = []
    position, last = match.end(1), match.end() - 1
    while position < last:
        offset = position
        low, position = decode(position)
        high = low
        if match.string[position] == "-" and position + 1 < last:
            high, position = decode(position + 1)
        members.append((offset, low, high))
    if not members:
        return EMPTY  # as in llama.cpp, for [] and [^] alike
    ranges = _ranges.union([(low, high) for _, low, high in members])
    return Characters(_ranges.complement(ranges) if match[1] else ranges)


def read_count(source: Source, match: re.Match[str]) -> tuple[int, int | None]:
    """Reads the minimum and the maximum of a repetition. The maximum is None if there is none."""
    offset = match.start()
    if not (match[1] or match[3]):
        raise source.error(offset, f"expected {_A_COUNT}")
    least = _number(match[1] or "0")
    most = _number(match[3]) if match[3] else None if match[2] else least
    if least > MAX_COUNT:
        raise source.error(offset, f"expected a count of at most {MAX_COUNT}")
    if most is not None and most < least:
        raise source.error(offset, f"expected the smaller count first: {{{most},{least}}}")
    return least, most


def read_tokens(source: Source, match: re.Match[str]) -> Tokens:
    if match[3] is None:
        return Tokens(match[2], bool(match[1]), source, match.start())
    return Tokens(read_ids(source, match[3], match.start(3)), bool(match[1]), source, match.start())


def read_ids(source: Source, written: str, position: int) -> tuple[range, ...]:
    """Reads a list of token ids and ranges, which stands at this position."""
    ids = []
    for item in written.split(","):
        ends = _ID_RANGE.fullmatch(item)
        if not ends:
            raise source.error(position, "expected token ids with no blanks, as in <[1,5-9]>")
        low, high = _number(ends[1]), _number(ends[2] or ends[1])
        if not low <= high < 2**32:
            raise source.error(position, "expected ids below 2^32, and the smaller one first")
        ids.append(range(low, high + 1))
        position += len(item) + 1
    return tuple(ids)


def read_character(source: Source, offset: int) -> tuple[int, int]:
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
    """Converts at most 30 digits, which is past every limit here; `int` refuses thousands."""
    return int(digits.lstrip("0")[:30] or "0")
