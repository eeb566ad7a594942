"""The regular expressions for the literals of a chat format, by which its parser finds them."""

import re
from collections.abc import Mapping

from transformers_cfg._readers.json_schema.notation import BLANKS, Keywords, Literals

from .layout import ARGUMENTS, FIELD, ID, INDEX, NAME, Calls

END = "\udfff"  # stands for the end of the text, in which no lone surrogate can occur
GAP = f"[{BLANKS}]*"


def ending(closing: str, ends: tuple[str, ...]) -> str:
    """Matches the end of the text, with the closing and the end marker if they are there."""
    closings = "|".join(re.escape(each) for each in (closing.rstrip(), closing.strip()))
    starts, rest = [closings] if closing.strip() else [], ""
    if ends:
        end = f"(?:{'|'.join(map(re.escape, ends))})"
        # Only the first of a run of end markers can start a match, which keeps a search linear.
        starts.append(f"{end}(?<!{end}{GAP}{end})")
        rest = f"(?:{end}{GAP})*+"
    markers = f"(?:(?:{'|'.join(starts)}){GAP}{rest})?" if starts else ""
    return f"(?P<end>{markers}{END})"


def head(calls: Calls, opening: str) -> str:
    """Matches an opening or a separator, and then a call up to its arguments."""
    return GAP + _with_fields(calls, opening.lstrip() + calls.head, {})


def start_of_arguments(calls: Calls) -> str:
    """Matches the bracket with which the arguments begin, if their notation has one."""
    if isinstance(calls.notation, Keywords):
        return GAP + re.escape(calls.notation.opening)
    return GAP + r"\{" if isinstance(calls.notation, Literals) else ""


def tail(calls: Calls, fields: Mapping[str, str]) -> str:
    """Matches the fields of a call that follow its arguments, given those that precede them."""
    return GAP + _with_fields(calls, calls.call.partition(ARGUMENTS)[2].lstrip(), fields)


def closing(calls: Calls) -> str:
    return GAP + _literal(calls, calls.closing.strip())


def _with_fields(calls: Calls, text: str, known: Mapping[str, str]) -> str:
    # Models without a grammar also write dots and colons in ids, unless one of those ends the id.
    marks = "".join(mark for mark in ".:" if ID + mark not in text)
    values = {NAME: calls.name_pattern, ID: rf"[\w{marks}-]+", INDEX: "[0-9]+"}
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
