"""`Grammar`: a set of sentences, from any of the readers or from other grammars."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

from . import _kernel
from ._analysis.explain import explain
from ._analysis.lengths import least_costs
from ._analysis.sample import Sampler
from ._errors import GrammarError, Source
from ._expression import free_text as _free_text
from ._expression import operators as _combining
from ._expression.lowering import lower, utf8
from ._expression.nodes import Expression, Rule, Span, Tagged, Text, Tokens, walk
from ._expression.pickling import Flat, flatten, unflatten
from ._readers.files import Format, format_of, naming_the_cause, read_builtin, read_file
from ._readers.fsm import read_fsm
from ._readers.gbnf.reader import read_gbnf
from ._readers.guards import check_size
from ._readers.literals import read_choices, read_token
from ._readers.tagging import Labels, tags_of

if TYPE_CHECKING:
    from ._readers.json_schema.recipe import Recipe


class Grammar:
    """A set of sentences. It never changes, and serves any number of vocabularies and matchers.

    Make one with `from_file`, `builtin` or another class method. Combine grammars with `|`, `+`,
    `&` and `-`, where a plain str stands for that literal.
    """

    def __init__(
        self,
        expression: Expression,
        name: str = "<grammar>",
        source: Source | None = None,
        format: Format | None = None,
        *,
        lazy: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        if not isinstance(expression, Expression):
            raise TypeError("make a Grammar with Grammar.from_gbnf(text) or another from_ method")
        self._expression = expression
        self._name = name
        self._source = source
        self._format = format
        self._recipe = recipe
        self._languages: WeakKeyDictionary[object, _kernel.Language] = WeakKeyDictionary()
        self._lowered: tuple[_kernel.Grammar, list[Tokens]] | None = None
        # Errors should come at once, but a long chain of `|` and `+` should compile only once.
        if not lazy:
            self._lower()

    @classmethod
    def from_gbnf(cls, text: str, start: str = "root") -> Grammar:
        """Reads GBNF, the format of llama.cpp. `start` names the rule for a whole sentence."""
        return cls._read(_source(text), "gbnf", start)

    @classmethod
    def from_lark(cls, text: str, start: str = "start") -> Grammar:
        """Reads a Lark grammar. It can import lark's own grammars, but no files."""
        return cls._read(_source(text), "lark", start)

    @classmethod
    def from_regex(cls, pattern: str | re.Pattern[str]) -> Grammar:
        """The texts that `re.fullmatch` accepts."""
        from ._readers.regex import read_regex

        flags = 0
        if isinstance(pattern, re.Pattern):
            flags, pattern = pattern.flags, pattern.pattern
        source = Source(_text(pattern, "the pattern"), "<regex>")
        return cls(read_regex(source, flags), source.name, source, "regex")

    @classmethod
    def from_json_schema(
        cls,
        schema_or_type: Any,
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

        expression, recipe = read_json_schema(
            schema_or_type,
            whitespace=whitespace,
            key_order=key_order,
            additional_properties=additional_properties,
            strict=strict,
            references=references or {},
        )
        return cls(expression, "<schema>", format="schema", recipe=recipe)

    @classmethod
    def from_choices(cls, strings: Iterable[str]) -> Grammar:
        """Any one of these strings. There can be millions."""
        return cls(read_choices(strings), "<choices>")

    @classmethod
    def from_fsm(cls, fsm: Any) -> Grammar:
        """The texts that a finite-state machine of interegular accepts."""
        return cls(read_fsm(fsm), "<fsm>")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], start: str | None = None) -> Grammar:
        """Reads a `.lark` file as Lark, a `.json` file as a JSON Schema, and any other as GBNF."""
        source, format = read_file(path), format_of(path)
        if format == "schema" and start is not None:
            raise GrammarError(f"{source.name} is a JSON Schema, which has no start rule to choose")
        with naming_the_cause(source, format):
            return cls._read(source, format, start, Path(source.name))

    @classmethod
    def builtin(cls, name: str) -> Grammar:
        """One of the grammars that come with the package, such as "json"."""
        return cls._read(read_builtin(name), "gbnf")

    @classmethod
    def span(cls, text: str) -> Grammar:
        """Any part of this text that is not empty, copied exactly."""
        if not _text(text, "the text"):
            raise GrammarError("an empty text has no span to copy")
        return cls(Span(text), "<span>")

    @classmethod
    def tagged(cls, text: str, labels: Labels) -> Grammar:
        """This text, with any parts of it put in `<label>...</label>`. See `tagged_spans`.

        For other tags, map each label to its opening and its closing tag.
        """
        return cls(Tagged(_text(text, "the text"), tuple(tags_of(labels).values())), "<tagged>")

    @classmethod
    def token(cls, name_or_id: str | int) -> Grammar:
        """One whole token, such as "</think>". It is special in every grammar that has it."""
        return cls(read_token(name_or_id), "<token>")

    @classmethod
    def free_text(cls, *, without: Grammar | str | None = None) -> Grammar:
        """Any text, even none, in which the marker `without` does not occur."""
        marker = None if without is None else _marker(without)
        return cls(_free_text.without(marker), "<free text>")

    @classmethod
    def until(
        cls, marker: Grammar | str, *, max_length: int | None = None, max_tokens: int | None = None
    ) -> Grammar:
        """Any text up to the first marker, and that marker: a str, a token or a regular grammar.

        `max_length` limits the characters before the marker. `max_tokens` limits the tokens
        instead, if the marker is a `Grammar.token`.
        """
        return cls(_free_text.until(_marker(marker), max_length, max_tokens), "<free text>")

    def optional(self) -> Grammar:
        """A sentence of this grammar, or the empty text."""
        return self.repeat(0, 1)

    def repeat(self, min: int = 0, max: int | None = None) -> Grammar:
        """From `min` to `max` sentences in a row; by default, any number."""
        return Grammar(_combining.repeat(self._expression, min, max), "<repeat>", lazy=True)

    def accepts(self, text: str) -> bool:
        """Whether the text is a whole sentence. Token references match no text."""
        return self._compiled.accepts(utf8(_text(text, "the text")))

    def explain(self, text: str) -> str:
        """Where the text leaves the grammar, what was expected there, and in which rule.

        For a JSON Schema or a type, it also names the keyword that refuses the text.
        """
        return self._explain(_text(text, "the text"), "<text>")

    def sample(self, seed: int | None = None) -> str:
        """A random sentence. The same seed gives the same one."""
        return self._sampler.sample(Random(None if seed is None else operator.index(seed)))

    def __or__(self, other: Grammar | str) -> Grammar:
        return _combine(self, "|", other)

    def __ror__(self, other: str) -> Grammar:
        return _combine(other, "|", self)

    def __add__(self, other: Grammar | str) -> Grammar:
        return _combine(self, "+", other)

    def __radd__(self, other: str) -> Grammar:
        return _combine(other, "+", self)

    def __and__(self, other: Grammar | str) -> Grammar:
        return _combine(self, "&", other)

    def __rand__(self, other: str) -> Grammar:
        return _combine(other, "&", self)

    def __sub__(self, other: Grammar | str) -> Grammar:
        return _combine(self, "-", other)

    def __rsub__(self, other: str) -> Grammar:
        return _combine(other, "-", self)

    def __repr__(self) -> str:
        return f"Grammar({self._name})"

    def __reduce__(self) -> tuple[Any, ...]:
        flat = flatten(self._expression)
        return _unpickle, (flat, self._name, self._source, self._format, self._recipe)

    # `generate` and pipelines deep-copy their arguments.
    def __deepcopy__(self, memo: object) -> Grammar:
        return self

    def __copy__(self) -> Grammar:
        return self

    @classmethod
    def _read(
        cls, source: Source, format: Format, start: str | None = None, path: Path | None = None
    ) -> Grammar:
        check_size(source)
        recipe = None
        if format == "gbnf":
            expression = read_gbnf(source, "root" if start is None else start)
        elif format == "lark":
            from ._readers.lark import read_lark

            expression = read_lark(source, "start" if start is None else start, path)
        else:
            from ._readers.json_schema import read_json_schema

            expression, recipe = read_json_schema(source)
        return cls(expression, source.name, source, format, recipe=recipe)

    def _explain(self, text: str, name: str) -> str:
        return explain(self._expression, self._compiled, self._recipe, text, name)

    def _lower(self) -> tuple[_kernel.Grammar, list[Tokens]]:
        if self._lowered is None:
            compiled, references = lower(self._expression)
            if not compiled.has_sentences:
                raise self._no_sentence()
            self._lowered = compiled, references
        return self._lowered

    def _no_sentence(self) -> GrammarError:
        if self._recipe and self._recipe.negated_format:
            return self._recipe.no_value()
        hint = "Look for conditions that exclude each other"
        if self._format in ("gbnf", "lark"):
            costs = least_costs(self._expression)
            rules = (node for node in walk(self._expression) if isinstance(node, Rule))
            names = dict.fromkeys(repr(r.name) for r in rules if r.name and r not in costs)
            hint = f"Give one of these rules a way to finish: {', '.join(list(names)[:8])}"
        return GrammarError(f"{self._name}: no text matches this grammar. {hint}")

    @property
    def _compiled(self) -> _kernel.Grammar:
        return self._lower()[0]

    @property
    def _references(self) -> list[Tokens]:
        return self._lower()[1]

    @cached_property
    def _sampler(self) -> Sampler:
        self._lower()  # raises if there is no sentence
        return Sampler(self._expression, self._name)


def _combine(left: Grammar | str, sign: str, right: Grammar | str) -> Grammar:
    what = f"each side of {sign}"
    expression = _combining.combine(_operand(left, what), sign, _operand(right, what))
    return Grammar(expression, f"<a {sign} b>", lazy=sign in "|+")


def _marker(marker: Grammar | str) -> Expression:
    return _operand(marker, "a marker")


def _operand(value: Grammar | str, what: str) -> Expression:
    if isinstance(value, str):
        return Text(value)
    if not isinstance(value, Grammar):
        raise TypeError(f"{what} must be a Grammar or a str, not {type(value).__name__}")
    return value._expression


def _source(text: str) -> Source:
    return Source(_text(text, "the grammar", "; Grammar.from_file reads a path"))


def _text(text: str, what: str, hint: str = "") -> str:
    if not isinstance(text, str):
        raise TypeError(f"expected {what} as a str, not {type(text).__name__}{hint}")
    return text


def _unpickle(
    flat: Flat,
    name: str,
    source: Source | None,
    format: Format | None,
    recipe: Recipe | None = None,
) -> Grammar:
    return Grammar(unflatten(flat), name, source, format, recipe=recipe)
