"""`Grammar`: a set of sentences, from any of the readers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal
from weakref import WeakKeyDictionary

from . import _kernel
from ._errors import GrammarError, Source
from ._expression import Expression
from ._lowering import lower
from ._readers.files import read_builtin, read_file
from ._readers.gbnf import read_gbnf


class Grammar:
    """A set of sentences. It never changes, and serves any number of vocabularies and matchers.

    Make one with `from_file`, `builtin` or one of the other `from_` methods.
    """

    def __init__(self, expression: Expression, name: str = "<grammar>") -> None:
        if not isinstance(expression, Expression):
            raise TypeError("make a Grammar with Grammar.from_gbnf(text) or another from_ method")
        self._expression = expression
        self._name = name
        self._compiled, self._references = lower(expression)
        self._languages: WeakKeyDictionary[object, _kernel.Language] = WeakKeyDictionary()
        if not self._compiled.has_sentences:
            raise GrammarError(
                f"{name}: no text matches this grammar. Look for a rule that has no way to finish "
                "without itself, or for conditions that exclude each other"
            )

    @classmethod
    def from_gbnf(cls, text: str, start: str = "root") -> Grammar:
        """Reads GBNF, the format of llama.cpp. `start` names the rule for a whole sentence."""
        return cls(read_gbnf(_source(text), start))

    @classmethod
    def from_json_schema(
        cls,
        schema: Any,
        *,
        whitespace: Literal["bounded", "compact", "any"] = "bounded",
        key_order: Literal["declared", "any"] = "declared",
        additional_properties: bool | None = None,
        strict: bool = True,
        references: Mapping[str, Any] | None = None,
    ) -> Grammar:
        """JSON that is valid for a schema (a dict, a bool or JSON text) or for a Python type.

        `additional_properties` allows or forbids undeclared keys where the schema does not say; by
        default they are allowed for a schema and forbidden for a type. With `strict=False`,
        keywords that cannot be enforced are left out, with a warning. `references` maps URIs to
        schemas for remote `$ref`s, which are never fetched.
        """
        from ._readers.json_schema import read_json_schema

        expression = read_json_schema(
            schema,
            whitespace=whitespace,
            key_order=key_order,
            additional_properties=additional_properties,
            strict=strict,
            references=references or {},
        )
        return cls(expression, "<schema>")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Grammar:
        """Reads a GBNF file."""
        source = read_file(path)
        return cls(read_gbnf(source), source.name)

    @classmethod
    def builtin(cls, name: str) -> Grammar:
        """One of the grammars that come with the package, such as "json"."""
        source = read_builtin(name)
        return cls(read_gbnf(source), source.name)

    def accepts(self, text: str) -> bool:
        """Whether the text is a whole sentence. Token references match no text."""
        return self._compiled.accepts(text.encode("utf-8", "surrogatepass"))

    def __repr__(self) -> str:
        return f"Grammar({self._name})"

    # `generate` and pipelines deep-copy their arguments.
    def __deepcopy__(self, memo: object) -> Grammar:
        return self


def _source(text: str) -> Source:
    if not isinstance(text, str):
        raise TypeError(
            f"expected the grammar as a str, not {type(text).__name__}; "
            "Grammar.from_file reads a path"
        )
    return Source(text)
