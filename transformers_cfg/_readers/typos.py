"""Names the characters that word processors put into a grammar."""

import re

from transformers_cfg._errors import GrammarError, Source

HINTS = {
    **dict.fromkeys("\u201c\u201d\u2018\u2019\u201e", 'write straight quotes (") for curly ones'),
    **dict.fromkeys("\xa0\u2007\u202f", "that is a non-breaking space; write a plain one"),
    **dict.fromkeys("\u200b\u2060\ufeff", "that is an invisible character; delete it"),
    "`": "remove the Markdown fence around the grammar",
}
_ESCAPE = re.compile(r"\\.")


def unexpected(source: Source, offset: int, message: str) -> GrammarError:
    """A syntax error, with its likely cause if that is one of these characters."""
    found = source.text[offset : offset + 1]
    return source.error(offset, f"{message}: {HINTS[found]}" if found in HINTS else message)


def note_on_quotes(source: Source) -> str:
    """A literal that a curly quote was meant to close goes wrong somewhere else."""
    for number, line in enumerate(source.text.split("\n"), 1):
        if ("\u201c" in line or "\u201d" in line) and _ESCAPE.sub("", line).count('"') % 2:
            return (
                f'\nLine {number} has a curly quote, which opens or closes nothing; write " instead'
            )
    return ""
