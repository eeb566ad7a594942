"""Finds the grammars that come with the package."""

from importlib import resources
from pathlib import Path

from transformers_cfg._errors import GrammarError, Source, did_you_mean


def builtin_names() -> list[str]:
    return sorted(_builtin_files())


def read_builtin(name: str) -> Source:
    """Returns the source of a built-in grammar. The extension of its name gives its format."""
    names = builtin_names()
    if name not in names:
        hint = did_you_mean(name, names) or f"; there are: {', '.join(names)}"
        raise GrammarError(f"there is no built-in grammar {name!r}{hint}")
    file = resources.files("transformers_cfg.grammars") / _builtin_files()[name]
    return Source(file.read_text(encoding="utf-8"), file.name)


def _builtin_files() -> dict[str, str]:
    """Of two files with one name, that in Lark counts: the other is a subset for llama.cpp."""
    files = [Path(file.name) for file in resources.files("transformers_cfg.grammars").iterdir()]
    return {f.stem: f.name for suffix in (".gbnf", ".lark") for f in files if f.suffix == suffix}
