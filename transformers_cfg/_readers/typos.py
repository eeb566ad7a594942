"""Hints for misspelled names, and for the characters that word processors put into a grammar."""

import re
from collections.abc import Iterable

from transformers_cfg._errors import GrammarError, Source, about, did_you_mean

_CURLY_QUOTES = "\u201c\u201d\u2018\u2019\u201e"
HINTS = {
    **dict.fromkeys(_CURLY_QUOTES, 'write straight quotes (") for curly ones'),
    **dict.fromkeys("\xa0\u2007\u202f", "that is a non-breaking space; write a plain one"),
    **dict.fromkeys("\u200b\u2060\ufeff", "that is an invisible character; delete it"),
    "`": "remove the Markdown fence around the grammar",
}
_ESCAPE = re.compile(r"\\.")


def unexpected(source: Source, offset: int, message: str) -> GrammarError:
    """Makes a syntax error, with a hint if it is at one of these characters."""
    found = source.text[offset : offset + 1]
    return source.error(offset, f"{message}: {HINTS[found]}" if found in HINTS else message)


def unknown_rule(source: Source, name: str, known: Iterable[str]) -> GrammarError:
    """Makes the error for a name in `rules=` that would constrain nothing."""
    hint = did_you_mean(name, known) or "; use it in the grammar, or leave it out"
    message = f"{source.name} neither defines nor uses {name!r}, which rules= gives{hint}"
    return about(source.name, GrammarError(message))


def note_on_quotes(source: Source, error: GrammarError) -> str:
    """Points at a curly quote that was meant to close a literal, if the error lies elsewhere."""
    lines = source.text.split("\n")
    if error.line and error.column and error.line <= len(lines):
        found = lines[error.line - 1][error.column - 1 : error.column]
        if found and found in _CURLY_QUOTES:
            return ""
    for number, line in enumerate(lines, 1):
        if ("\u201c" in line or "\u201d" in line) and _ESCAPE.sub("", line).count('"') % 2:
            return (
                f'\nLine {number} has a curly quote, which opens or closes nothing; write " instead'
            )
    return ""
