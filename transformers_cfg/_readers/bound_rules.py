"""Reads a GBNF or Lark grammar whose caller gives some of its rules as grammars, with `rules=`.

The text is read once into a template, which each call fills with its own grammars.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from transformers_cfg._errors import Source, warn
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._expression.templates import Hole, Template
from transformers_cfg._limits import Limits, limits

from .files import Format, read_file
from .gbnf import read_gbnf
from .lark.lexing.settings import Lexing

_TEMPLATES_KEPT = 16


@dataclass(frozen=True)
class _Reading:
    template: Template
    imported: Mapping[Path, Source | None] = field(default_factory=dict)  # None if it was missing
    warnings: Sequence[str] = ()

    def is_stale(self) -> bool:
        return any(
            (read_file(file) if file.is_file() else None) != old
            for file, old in self.imported.items()
        )


def read_with_rules(
    source: Source,
    format: Format,
    start: str,
    path: Path | None,
    lexing: Lexing,
    rules: Mapping[str, Expression],
) -> Expression:
    key = source, format, start, path, lexing, tuple(sorted(rules)), limits()
    reading = _read(*key)
    if reading.is_stale():
        _read.cache_clear()
        reading = _read(*key)
    for message in reading.warnings:
        warn(message)
    return reading.template.filled(rules)


@lru_cache(maxsize=_TEMPLATES_KEPT)
def _read(
    source: Source,
    format: Format,
    start: str,
    path: Path | None,
    lexing: Lexing,
    names: tuple[str, ...],
    _: Limits,
) -> _Reading:
    """The limits are a part of the key, so that a lower one also holds for a text read before."""
    if format == "gbnf":
        gbnf = read_gbnf(source, bound=names)
        template = Template(gbnf.language(start), list(map(Hole, gbnf.holes.values())))
        return _Reading(template, warnings=gbnf.described_warnings())

    from .lark.reader import Reader as LarkReader

    lark = LarkReader(source, path, bound=names, lexing=lexing)
    return _Reading(Template(lark.read(start), lark.holes), lark.imported)
