"""The regular expressions for the literals of a chat format, by which its parser finds them."""

import re
from collections.abc import Mapping

from transformers_cfg._readers.json_schema.notation import BLANKS, Literals

from .layout import ARGUMENTS, FIELD, ID, INDEX, NAME, Calls

END = "\udfff"  # stands for the end of the text, in which no lone surrogate can occur
GAP = f"[{BLANKS}]*"


def ending(closing: str, ends: tuple[str, ...]) -> str:
    """Matches the end of the text, with the closing and the end marker if they are there."""
    closings = "|".join(re.escape(each) for each in (closing.rstrip(), closing.strip()))
    closed = f"(?:(?:{closings}){GAP})?" if closing.strip() else ""
    ended = f"(?:(?:{'|'.join(map(re.escape, ends))}){GAP})*" if ends else ""
    return f"(?P<end>{closed}{ended}{END})"


def head(calls: Calls, opening: str) -> str:
    """Matches an opening or a separator, and then a call up to its arguments."""
    return GAP + _with_fields(calls, opening.lstrip() + calls.head, {})


def tail(calls: Calls, fields: Mapping[str, str]) -> str:
    """Matches the fields of a call that follow its arguments, given those that precede them."""
    return GAP + _with_fields(calls, calls.call.partition(ARGUMENTS)[2].lstrip(), fields)


def closing(calls: Calls) -> str:
    return GAP + _literal(calls, calls.closing.strip())


def _with_fields(calls: Calls, text: str, known: Mapping[str, str]) -> str:
    values = {NAME: calls.name_pattern, ID: r"[\w.:-]+", INDEX: "[0-9]+"}
    pieces, seen = [], set()
    for piece in FIELD.split(text):
        group = piece.strip("{}")
        if piece not in values:
            pieces.append(_literal(calls, piece))
        elif piece == NAME and group in known:
            pieces.append(re.escape(known[group]))
        elif piece == NAME and piece in seen:
            pieces.append(f"(?P={group})")
        else:
            pieces.append(f"(?P<{group}>{values[piece]})")
        seen.add(piece)
    return "".join(pieces)


def _literal(calls: Calls, text: str) -> str:
    """Matches a literal. Around JSON, where whitespace means nothing, it may differ."""
    if isinstance(calls.notation, Literals):
        return GAP.join(map(re.escape, re.split(f"[{BLANKS}]+", text)))
    return re.escape(text)
