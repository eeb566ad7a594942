"""The linter, which finds likely mistakes.

Each format has a module of its name with a `FormatLinter`, which is imported when it is needed.
"""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._grammar import Grammar, grammar_of
from transformers_cfg._readers.file_faults import naming_the_cause
from transformers_cfg._readers.files import YAML_SCHEMA, Format
from transformers_cfg._readers.guards import check_size, refusing_deep_nesting
from transformers_cfg._threads import PerProcess

from .linter import Finding, Linter

_SHOWN = 50
_CATCHING = PerProcess()  # warnings are caught for the whole process


@dataclass(frozen=True)
class Review:
    """The result of linting: the grammar or its error, and the messages about it."""

    grammar: Grammar | GrammarError
    warnings: list[str]  # likely mistakes
    notes: list[str]  # what llama.cpp would refuse, and what the linter could not check


def review_text(text: str, format: Format) -> Review:
    """Reviews a text, under the name that `Grammar` gives to one of its format."""
    if format == "schema" and YAML_SCHEMA.sign.search(text):
        name = f"schema{YAML_SCHEMA.extension}"
        return review(Source(text.removeprefix("\ufeff"), name), format, Path(name))
    name = f"<{format}>" if format in ("regex", "schema") else "<grammar>"
    return review(Source(text.removeprefix("\ufeff") if format == "schema" else text, name), format)


def review(source: Source, format: Format, path: Path | None = None, **options: Any) -> Review:
    """Makes the grammar of a source, and finds its mistakes. If it fails, a warning may say why.

    `path` is the file that the source came from, if there is one.
    """
    module = import_module(f".{format}", __name__)
    linter: Linter = module.FormatLinter(source, path, **options)
    grammar: Grammar | GrammarError
    mistakes: list[Finding] = []
    notes: list[Finding] = []
    with _CATCHING.lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            with naming_the_cause(source, format) if path else nullcontext():
                check_size(source)
                grammar = grammar_of(linter.read())
        except GrammarError as error:
            grammar = error
        # A subclass is for what the linter reports itself, with its place.
        from_reader = [str(each.message) for each in caught if each.category is UserWarning]
        from_reader = list(dict.fromkeys(from_reader))
        try:
            check_size(source)
            with refusing_deep_nesting(source.name):
                mistakes += linter.mistakes()  # an error keeps what was found before it
                notes += linter.notes()
        except GrammarError as error:
            if isinstance(grammar, Grammar):
                reason = str(error).partition("\n")[0]
                notes.append((0, f"the search for mistakes stopped early: {reason}"))
    return Review(grammar, from_reader + _describe(source, mistakes), _describe(source, notes))


def _describe(source: Source, findings: list[Finding]) -> list[str]:
    findings = sorted(set(findings))
    shown = [source.describe(offset, message) for offset, message in findings[:_SHOWN]]
    more = len(findings) - _SHOWN
    return shown + [f"{source.name}: there are {more:,} more like these"] * (more > 0)
