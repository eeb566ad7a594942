"""The linter, which finds likely mistakes. Each format has a module, imported when it is needed."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.files import Format
from transformers_cfg._readers.gbnf.reader import Reader
from transformers_cfg._readers.guards import check_size, refusing_deep_nesting

from .rules import Finding

_SHOWN = 50
_CATCHING = threading.Lock()  # warnings are caught for the whole process


@dataclass(frozen=True)
class Review:
    """The result of linting: the grammar or its error, and the messages about it."""

    grammar: Grammar | GrammarError
    warnings: list[str]  # likely mistakes
    notes: list[str]  # what llama.cpp would refuse, and what the linter could not check


def review(
    source: Source, format: Format, load: Callable[[], Grammar], path: Path | None = None
) -> Review:
    """Reviews the grammar that `load` makes of the source. If that fails, a warning may say why.

    Only a source with a `path` can import files.
    """
    grammar: Grammar | GrammarError
    mistakes: list[Finding] = []
    notes: list[Finding] = []
    with _CATCHING, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            grammar = load()
        except GrammarError as error:
            grammar = error
        from_reader = [str(each.message) for each in caught if each.category is UserWarning]
        try:
            check_size(source)
            with refusing_deep_nesting(source.name):
                _lint(source, format, path, mistakes, notes)
        except GrammarError as error:
            if isinstance(grammar, Grammar):
                reason = str(error).partition("\n")[0]
                notes.append((0, f"the search for mistakes stopped early: {reason}"))
    return Review(grammar, from_reader + _describe(source, mistakes), _describe(source, notes))


def _lint(
    source: Source, format: Format, path: Path | None, mistakes: list[Finding], notes: list[Finding]
) -> None:
    """Adds to the two lists as it goes, so that an error keeps what was found before it."""
    if format == "gbnf":
        from .gbnf import in_gbnf
        from .portability import portability_notes

        reader = Reader(source, keep_lexemes=True)
        reader.read("root")
        mistakes += in_gbnf(reader)
        notes += portability_notes(source, reader.lexemes)
    elif format == "lark":
        from .lark import in_lark

        mistakes += in_lark(source, path)
    elif format == "regex":
        from .regex import in_regex

        mistakes += in_regex(source)
    else:
        from .schema import in_schema

        mistakes += in_schema(source)


def _describe(source: Source, findings: list[Finding]) -> list[str]:
    findings = sorted(set(findings))
    shown = [source.describe(offset, message) for offset, message in findings[:_SHOWN]]
    more = len(findings) - _SHOWN
    return shown + [f"{source.name}: there are {more:,} more like these"] * (more > 0)
