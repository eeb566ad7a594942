"""Formats a grammar's terminals in GBNF notation, with unprintable characters escaped."""

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Tokens

from .terminals import writable

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_LITERAL_LENGTH = 40
_CLASS_LENGTH = 12


def show_text(text: str) -> str:
    shown = "".join(_escape(character, '"\\') for character in text[:_LITERAL_LENGTH])
    return f'"{shown}"' + "..." * (len(text) > _LITERAL_LENGTH)


def show_characters(ranges: _ranges.Ranges) -> str:
    ranges = writable(ranges)
    others = writable(_ranges.complement(ranges))
    if not others:
        return "any character"
    if ranges[0][0] == ranges[-1][1]:
        return show_text(chr(ranges[0][0]))
    negated = ranges[-1][1] == _ranges.LAST_CODE_POINT
    listed = others if negated else ranges
    members = "".join(_show_range(low, high) for low, high in listed[:_CLASS_LENGTH])
    return f"[{'^' * negated}{members}{' ...' * (len(listed) > _CLASS_LENGTH)}]"


def show_tokens(tokens: Tokens) -> str:
    if isinstance(tokens.which, str):
        name = "".join(_escape(character, "") for character in tokens.which)
    else:
        ids = (f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]) for ids in tokens.which)
        name = f"<[{','.join(ids)}]>"
    return "!" * tokens.negated + name


def _show_range(low: int, high: int) -> str:
    first, last = (_escape(chr(code), "\\[]^-") for code in (low, high))
    return first if low == high else first + "-" * (high > low + 1) + last


def _escape(character: str, special: str) -> str:
    if character.isprintable():
        return "\\" * (character in special) + character
    code = ord(character)
    numeric = (
        f"x{code:02X}" if code < 0x100 else f"u{code:04X}" if code < 0x10000 else f"U{code:08X}"
    )
    return _ESCAPES.get(character, "\\" + numeric)
