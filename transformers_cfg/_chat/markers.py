"""The literal text of a chat format, which is compared by whole markers and ignoring whitespace."""

import re
from itertools import takewhile

# A marker looks like <tool_call>, [TOOL_CALLS], [|end|] or ◁think▷. Most are one token.
MARKER = re.compile(r"<[^<>\s]+>|\[[/|]?[A-Za-z][\w|]+\]|◁[^▷\s]+▷")
_THROUGH_BRACKET = re.compile(r"[^\[{]+[\[{]")  # where the JSON of a call begins
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


def atoms(text: str) -> list[str]:
    """Splits a text into markers, words and single characters."""
    return _ATOM.findall(text)


def common_start(*texts: str) -> str:
    """Returns the longest common prefix that does not end inside a marker or a word."""
    return "".join(_shared([atoms(text) for text in texts]))


def common_end(*texts: str) -> str:
    """Returns the longest common suffix that does not begin inside a marker or a word."""
    return "".join(_shared([atoms(text)[::-1] for text in texts])[::-1])


def _shared(rows: list[list[str]]) -> list[str]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]


def after(prefix: str, text: str) -> str | None:
    """Returns what follows the prefix, or None if the text lacks it. Whitespace may differ."""
    if text.startswith(prefix):
        return text[len(prefix) :]
    for character in "".join(prefix.split()):
        text = text.lstrip()
        if not text.startswith(character):
            return None
        text = text[1:]
    return text


def before(suffix: str, text: str) -> str | None:
    """Returns what precedes the suffix, or None if the text lacks it. Whitespace may differ."""
    rest = after(suffix[::-1], text[::-1])
    return None if rest is None else rest[::-1]


def without_prefix(prefix: str, text: str) -> str:
    rest = after(prefix, text)
    return text if rest is None else rest


def without_suffix(suffix: str, text: str) -> str:
    rest = before(suffix, text)
    return text if rest is None else rest


def through_first_marker(text: str) -> str:
    marker = MARKER.search(text)
    return text[: marker.end()] if marker else text


def trigger(text: str) -> str:
    """Returns the start of a literal, by which it is recognized. Free text cannot contain it."""
    bracket = _THROUGH_BRACKET.match(text.strip())
    return bracket[0] if bracket and not MARKER.search(text) else through_first_marker(text).strip()


def trimmed(text: str) -> str:
    """Strips whitespace, except after a last word, which would otherwise run on into the text."""
    core = text.strip()
    return text.lstrip() if core[-1:].isalnum() else core
