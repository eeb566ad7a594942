"""Finds likely mistakes in a grammar: one module a format, and none is imported before its turn."""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.files import Format
from transformers_cfg._readers.guards import check_size, refusing_deep_nesting

from .rules import Finding

_SHOWN = 50
_CATCHING = threading.Lock()  # warnings are caught for the whole process


@dataclass(frozen=True)
class Review:
    grammar: Grammar | GrammarError
    warnings: list[str]  # likely mistakes
    notes: list[str]  # fine here, but not in llama.cpp; or what was not looked at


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
                mistakes.extend(_mistakes(source, format, path))
            if format == "gbnf":
                from .portability import portability_notes

                notes.extend(portability_notes(source))
        except GrammarError as error:
            if isinstance(grammar, Grammar):
                reason = str(error).partition("\n")[0]
                notes.append((0, f"the search for mistakes stopped early: {reason}"))
    return Review(grammar, from_reader + _describe(source, mistakes), _describe(source, notes))


def _mistakes(source: Source, format: Format, path: Path | None) -> Iterator[Finding]:
    if format == "gbnf":
        from .gbnf import in_gbnf

        return in_gbnf(source)
    if format == "lark":
        from .lark import in_lark

        return in_lark(source, path)
    if format == "regex":
        from .regex import in_regex

        return in_regex(source)
    from .schema import in_schema

    return in_schema(source)


def _describe(source: Source, findings: list[Finding]) -> list[str]:
    findings = sorted(set(findings))
    shown = [source.describe(offset, message) for offset, message in findings[:_SHOWN]]
    more = len(findings) - _SHOWN
    return shown + [f"{source.name}: there are {more:,} more like these"] * (more > 0)
