"""Reads a GBNF or Lark grammar whose caller gives some of its rules as grammars, with `rules=`.

The text is read once into a template, which each call fills with its own grammars.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from transformers_cfg._errors import Source, warn
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._expression.templates import Template
from transformers_cfg._limits import Limits, limits

from .files import Format, read_file
from .gbnf import read_gbnf

_TEMPLATES_KEPT = 16


@dataclass(frozen=True)
class _Reading:
    template: Template
    body_of: Callable[[str, Expression], Expression]  # a hole's body, from its name and grammar
    imported: Mapping[Path, Source | None] = field(default_factory=dict)  # None if it was missing
    warnings: Sequence[str] = ()
    bare: Sequence[str] = ()  # the names that also have a hole `@name`, for the grammar as it is

    def is_stale(self) -> bool:
        return any(
            (read_file(file) if file.is_file() else None) != old
            for file, old in self.imported.items()
        )


def read_with_rules(
    source: Source, format: Format, start: str, path: Path | None, rules: Mapping[str, Expression]
) -> Expression:
    key = source, format, start, path, tuple(sorted(rules)), limits()
    reading = _read(*key)
    if reading.is_stale():
        _read.cache_clear()
        reading = _read(*key)
    for message in reading.warnings:
        warn(message)
    bodies = {name: reading.body_of(name, rules[name]) for name in rules}
    return reading.template.filled(bodies | {f"@{name}": rules[name] for name in reading.bare})


@lru_cache(maxsize=_TEMPLATES_KEPT)
def _read(
    source: Source, format: Format, start: str, path: Path | None, names: tuple[str, ...], _: Limits
) -> _Reading:
    """The limits are a part of the key, so that a lower one also holds for a text read before."""
    if format == "gbnf":
        gbnf = read_gbnf(source, bound=names)
        template = Template(gbnf.language(start), gbnf.holes)
        return _Reading(template, lambda _, body: body, warnings=gbnf.described_warnings())

    from .lark.gaps import after_a_gap
    from .lark.rules import Reader as LarkReader

    lark = LarkReader(source, path, bound=names)
    root, first = lark.read(start), lark.first_holes
    template = Template(root, lark.holes | {f"@{name}": hole for name, hole in first.items()})
    return _Reading(template, partial(after_a_gap, lark.gaps), lark.imported, bare=list(first))
