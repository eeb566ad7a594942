"""Names the characters that word processors and chat windows slip into a grammar."""

from .._errors import GrammarError, Source

HINTS = {
    **dict.fromkeys("\u201c\u201d\u2018\u2019\u201e", 'write straight quotes (") for curly ones'),
    **dict.fromkeys("\xa0\u2007\u202f", "that is a non-breaking space; write a plain one"),
    **dict.fromkeys("\u200b\u2060\ufeff", "that is an invisible character; delete it"),
    "`": "remove the Markdown fence around the grammar",
}
_QUOTES = "\u201c\u201d"


def unexpected(source: Source, offset: int, message: str) -> GrammarError:
    """A syntax error, with its likely cause if that is one of these characters."""
    found = source.text[offset : offset + 1]
    if found not in HINTS:
        # A literal that a curly quote was meant to close goes wrong somewhere else in its line.
        line = source.text[:offset].rpartition("\n")[2] + source.text[offset:].partition("\n")[0]
        found = next((quote for quote in _QUOTES if quote in line), "")
    return source.error(offset, f"{message}: {HINTS[found]}" if found else message)
