"""What the grammar's side of the playground does. Each action takes its controls' values."""

from dataclasses import replace
from functools import lru_cache

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._lint import Review, review_text
from transformers_cfg._readers.files import KINDS, YAML_SCHEMA, Format

from . import markup

_LONGEST = 100_000  # characters in any box: strangers may be typing


def check(format: Format, source: str, text: str) -> tuple[str, str]:
    """What is wrong with the grammar, and the verdict on the text."""
    found = _review(format, source)
    if isinstance(found.grammar, GrammarError):
        return markup.findings(found), ""
    try:
        kind = "good" if found.grammar.accepts(bounded(text)) else "bad"
        return markup.findings(found), markup.message(found.grammar.explain(text), kind)
    except GrammarError as error:
        return markup.findings(found), markup.error(error)


def grammar_of(format: Format, source: str) -> Grammar:
    grammar = _review(format, source).grammar
    if isinstance(grammar, GrammarError):
        raise GrammarError(str(grammar))  # the cached error would keep each traceback
    return grammar


def _review(format: Format, source: str) -> Review:
    try:
        return _cached_review(format, bounded(source or ""))
    except GrammarError as error:
        return Review(error, [], [])


@lru_cache(maxsize=32)
def _cached_review(format: Format, source: str) -> Review:
    has_line_end = format == "regex" and source.endswith(("\n", "\r"))
    if has_line_end:  # it comes with a pasted line, and cannot be seen
        source = source.rstrip("\r\n")
    found = review_text(source, format)
    if has_line_end:
        note = "the line end after the pattern is ignored; write \\n to match one"
        found = replace(found, notes=[*found.notes, note])
    likely = [name for name, kind in KINDS.items() if kind.sign.search(source)]
    if YAML_SCHEMA.sign.search(source):
        likely.insert(0, "schema")
    is_in_doubt = isinstance(found.grammar, GrammarError) or likely == ["gbnf"]
    if likely and format not in likely and is_in_doubt:  # nearly any text is a pattern
        hint = f"this looks like {KINDS[likely[0]].title}; choose that format above the editor"
        return replace(found, warnings=[hint, *found.warnings])
    return found


def bounded(text: str) -> str:
    if len(text) > _LONGEST:
        raise GrammarError(f"the playground takes {_LONGEST:,} characters at most in a box")
    return text
