"""Translates `bytes` and the Base64 types. Their lengths count the decoded bytes."""

from collections.abc import Iterator
from functools import cache

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import build_automaton, expression_of
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Choice,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
)
from transformers_cfg._work_meter import unlimited_meter

from ..json_schema.text.extensions import Language
from .context import LENGTHS, Check, Context, Core, Document, all_of, counts, lengths
from .languages import regex, string_of

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
STANDARD, URL_SAFE = _LETTERS + "+/", _LETTERS + "-_"

_BY_SIZE = [(0, 0x7F), (0x80, 0x7FF), (0x800, 0xFFFF), (0x10000, 0x10FFFF)]  # in UTF-8
_MAX_COUNTED = 64  # up to this length, bytes are counted exactly


def read_bytes(schema: Core, at: Context) -> Document:
    least, most = lengths(at.take_checks(schema, *LENGTHS))
    if most is not None and least > most:
        raise at.no_value()
    encoding = at.config.get("val_json_bytes", "utf8")
    if encoding == "base64":
        return string_of("base64", base64_texts, URL_SAFE, least, most)
    if encoding == "hex":
        digit = "[0-9a-f]" if at.is_counted else "[0-9A-Fa-f]"
        return string_of(
            "hex", regex, f"(?:{digit}{{2}}){{{least},{'' if most is None else most}}}"
        )
    if most is None and least <= 1:
        return {"type": "string", **counts("Length", least, None)}
    return string_of(f"{least} to {most or 'any number of'} bytes", _utf8, least, most)


def read_encoded(inner: Core, at: Context, alphabet: str) -> Document:
    """Translates the bytes or the text that pydantic decodes from Base64."""
    is_text = inner["type"] == "str"
    if not is_text and at.config.get("val_json_bytes", "utf8") != "utf8":
        at.refuse("pydantic decodes these bytes twice", "Use bytes, or take val_json_bytes out")
    least, most = lengths(at.keeping(*LENGTHS).checks)
    encoded = Language("base64", _encoded, alphabet, least, most, is_text)
    if is_text:
        return at._replace(checks=(Check("format", encoded),)).read(inner)
    return all_of([{"type": "string", "format": encoded}, at._replace(checks=()).read(inner)])


def _encoded(alphabet: str, least: int, most: int | None, is_text: bool) -> Expression:
    data = base64_texts(alphabet, least, most)
    # Text of one byte has one character, but more bytes are sure to have more only in ASCII.
    return Intersection(data, _base64_of_text(alphabet, least > 1)) if is_text else data


def _utf8(least: int, most: int | None) -> Expression:
    """Returns texts with this many bytes. Past a small length, each counts as its widest could."""
    if (least if most is None else most) > _MAX_COUNTED:
        limits = [most and most // size for size in range(1, 5)]
        return Choice(
            tuple(
                Repeat(Characters(((0, last),)), least, limit)
                for (_, last), limit in zip(_BY_SIZE, limits, strict=True)
                if limit is None or least <= limit
            )
        )

    @cache
    def after(used: int) -> Expression:
        if most is None and used >= least:
            return regex("[^]*")
        if most is not None and used > most:
            return NOTHING
        sized = enumerate(_BY_SIZE, 1)
        steps = (Sequence((Characters((each,)), after(used + size))) for size, each in sized)
        return Choice((*steps, EMPTY if used >= least else NOTHING))

    return after(0)


def base64_texts(alphabet: str, least: int, most: int | None) -> Expression:
    """Returns the one padded encoding of all data with this many bytes."""

    def digit(unused_bits: int = 0) -> Expression:
        return Characters(_ranges.of_characters(alphabet[:: 2**unused_bits]))

    ends: list[Expression] = [EMPTY, Sequence((digit(), digit(4), Text("==")))]
    ends.append(Sequence((digit(), digit(), digit(2), Text("="))))
    options = []
    for extra, end in enumerate(ends):
        fewest = max(-((extra - least) // 3), 0)
        groups = None if most is None else (most - extra) // 3
        if groups is None or fewest <= groups:
            options.append(Sequence((Repeat(Repeat(digit(), 4, 4), fewest, groups), end)))
    return Choice(tuple(options))


# A state of a UTF-8 decoder: the ranges of the bytes that must still follow. None is a failure.
_Pending = tuple[tuple[int, int], ...] | None
_TAIL = (0x80, 0xBF)
_LEADS: list[tuple[int, int, _Pending]] = [
    (0x00, 0x7F, ()),
    (0xC2, 0xDF, (_TAIL,)),
    (0xE0, 0xE0, ((0xA0, 0xBF), _TAIL)),
    (0xED, 0xED, ((0x80, 0x9F), _TAIL)),
    (0xE1, 0xEF, (_TAIL, _TAIL)),
    (0xF0, 0xF0, ((0x90, 0xBF), _TAIL, _TAIL)),
    (0xF1, 0xF3, (_TAIL, _TAIL, _TAIL)),
    (0xF4, 0xF4, ((0x80, 0x8F), _TAIL, _TAIL)),
]
# Whether the whole bytes so far are text, and the decoder's state for each end of the next byte.
_State = tuple[bool, tuple[_Pending, ...]]


@cache
def _base64_of_text(alphabet: str, is_ascii: bool) -> Expression:
    """Returns the Base64 digits of well-formed UTF-8, followed by any padding."""

    @cache
    def row(pending: _Pending) -> tuple[_Pending, ...]:
        rules = [(*pending[0], pending[1:])] if pending else _LEADS[: 1 if is_ascii else None]
        matching = ((rest for low, high, rest in rules if low <= b <= high) for b in range(256))
        return tuple(next(found, None) for found in matching)

    def moves(state: _State) -> Iterator[tuple[str, _State]]:
        for value, digit in enumerate(alphabet):
            is_text, ends = state
            for bit in f"{value:06b}":
                ends = ends[len(ends) // 2 :] if bit == "1" else ends[: len(ends) // 2]
                if len(ends) == 1:
                    is_text, ends = (
                        ends[0] == (),
                        (None,) * 256 if ends[0] is None else row(ends[0]),
                    )
            if is_text or set(ends) != {None}:
                yield digit, (is_text and len(ends) != 4, ends)

    start: _State = (True, row(()))
    automaton = build_automaton(start, moves, lambda state: state[0], _ranges.of_characters)
    return Sequence((expression_of(automaton, unlimited_meter()), regex("=*")))
