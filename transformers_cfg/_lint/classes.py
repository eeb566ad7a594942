"""Finds character classes and literals that are legal, but seldom what their author meant."""

import re
from collections.abc import Iterator

from transformers_cfg._analysis.notation import show_text
from transformers_cfg._readers.regex.spans import classes, posix_classes

from .linter import Finding

SURROGATE = (
    "this literal is not Unicode text, and never matches; "
    r"write a character past U+FFFF as \UHHHHHHHH, not as a surrogate pair"
)
_ALTERNATIVES = re.compile(r"\[\^?[^\W_]+(?:\|[^\W_]+)+\]")
_POSIX = re.compile(r"\[:[a-z]{4,6}:\]")


def in_class(written: str, offset: int) -> Iterator[Finding]:
    if _ALTERNATIVES.fullmatch(written):
        yield offset, "a class is one character, and | is one of them; write (...) for a choice"
    elif posix := _POSIX.search(written):
        hint = "write its ranges, such as A-Za-z"
        yield offset + posix.start(), f"{posix[0]} is only these characters here; {hint}"


def in_range(low: str, high: str, offset: int, *, may_be_a_dash: bool) -> Iterator[Finding]:
    what = f"the range from {show_text(low)} to {show_text(high)}"
    if low > high:
        hint = "swap its ends" + r", or write \- for a dash" * may_be_a_dash
        yield offset, f"{what} is reversed, and matches nothing; {hint}"
    elif "A" <= low <= "Z" and "a" <= high <= "z":
        yield offset, f"{what} also has the signs [\\]^_` in it; write A-Za-z for letters"
    elif may_be_a_dash and low in "+,;" and ord(high) > ord(low) + 1 and high not in "[~":
        yield offset, rf"{what} has all that lies between them; write \- if you meant a dash"


def in_classes_of(pattern: str, offset: int) -> Iterator[Finding]:
    """Checks the classes of a regex at this offset. A range with an escaped end is deliberate."""
    # A reader has enforced or refused a POSIX class, and the scanner ends a class at its bracket.
    has_posix = any(posix_classes(pattern))
    for found, members in classes(pattern):
        if not has_posix:
            yield from in_class(found[0], offset + found.start())
        for member in members:
            low, high = member.groups("")
            if len(low) == len(high) == 1:
                yield from in_range(low, high, offset + member.start(), may_be_a_dash=True)
