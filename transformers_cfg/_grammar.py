"""`Grammar`: a set of sentences, from any of the readers or from other grammars."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from random import Random
from typing import Any, Literal

from ._definition import Definition
from ._errors import GrammarError, Source
from ._expression import free_text as _free_text
from ._expression import operators
from ._expression.lowering import utf8
from ._expression.nodes import Expression, Span, Tagged, Text
from ._expression.pickling import Flat, flatten, unflatten
from ._readers.bound_rules import read_with_rules
from ._readers.builtin_grammars import read_builtin
from ._readers.file_faults import naming_the_cause
from ._readers.files import Format, format_of, read_file
from ._readers.fsm import read_fsm
from ._readers.gbnf import read_gbnf
from ._readers.guards import check_size
from ._readers.lark.lexing.settings import (
    DEFAULT_LEXING,
    LexerName,
    Lexing,
    builtin_lexing,
    read_lexing,
)
from ._readers.literals import read_choices, read_token
from ._readers.tagging import Labels, tags_of
from ._tokens.vocabulary import as_vocabulary


class Grammar:
    """A set of sentences. It never changes, and serves any number of vocabularies and matchers.

    Make one with a class method. Combine grammars with `|` (either), `+` (one after the other), `&`
    (both) and `-` (the first but not the second), where a plain str stands for that literal. `&`
    and `-` raise a `GrammarError` unless both sides are regular.

    >>> number = Grammar.from_regex("[0-9]+") - "13"
    >>> price = "$" + number | "free"
    >>> price.accepts("$12"), price.accepts("$13")
    (True, False)
    """

    _definition: Definition

    def __init__(self, *_: object, **__: object) -> None:
        """There is no constructor to call. Use one of the class methods."""
        raise TypeError("make a Grammar with Grammar.from_gbnf(text) or another from_ method")

    @classmethod
    def from_gbnf(
        cls, text: str, start: str = "root", *, rules: Mapping[str, Grammar | str] | None = None
    ) -> Grammar:
        """The grammar that `text` defines in GBNF, the format of llama.cpp, or in XGrammar's EBNF.

        `start` names the start rule. `rules` defines or replaces rules by name, each with a grammar
        or a literal. A mistake raises a `GrammarError` with its line.

        >>> Grammar.from_gbnf('root ::= "yes" | "no"').accepts("no")
        True
        >>> towns = Grammar.from_choices(["Oslo", "Bergen"])
        >>> Grammar.from_gbnf('root ::= "to " town', rules={"town": towns}).accepts("to Oslo")
        True
        """
        return cls._read(_source(text), "gbnf", start, rules=rules)

    @classmethod
    def from_lark(
        cls,
        text: str,
        start: str = "start",
        *,
        lexer: LexerName = "dynamic_complete",
        postlex: Any = None,
        rules: Mapping[str, Grammar | str] | None = None,
    ) -> Grammar:
        """The grammar that `text` defines in Lark. It can import lark's own grammars, but no files.

        `start` names the start rule. `rules` defines or replaces rules and terminals by name, each
        with a grammar or a literal. With `lexer="contextual"`, every sentence parses with lark's
        LALR parser. `postlex` takes lark's `Indenter`. A mistake raises a `GrammarError` with its
        line. A text that is not plain Lark is read as llguidance's dialect.

        >>> Grammar.from_lark('start: "(" start? ")"').accepts("(())")
        True
        """
        lexing = read_lexing(lexer, postlex)
        return cls._read(_source(text), "lark", start, rules=rules, lexing=lexing)

    @classmethod
    def from_regex(cls, pattern: str | re.Pattern[str]) -> Grammar:
        """The texts that `re.fullmatch` accepts for `pattern`, which may be compiled.

        A mistake, or a feature that is not regular, raises a `GrammarError` with its column.

        >>> Grammar.from_regex("[0-9]{4}").accepts("1815")
        True
        """
        from ._readers.regex import read_regex

        flags = 0
        if isinstance(pattern, re.Pattern):
            flags, pattern = pattern.flags, pattern.pattern
        source = Source(_text(pattern, "the pattern"), "<regex>")
        return cls._new(read_regex(source, flags), source.name, source, "regex")

    @classmethod
    def from_json_schema(
        cls,
        schema_or_type: Any,
        *,
        whitespace: Literal["bounded", "compact", "any"] = "bounded",
        key_order: Literal["declared", "required", "any"] = "declared",
        additional_properties: bool | None = None,
        strict: bool = True,
        references: Mapping[str, Any] | None = None,
        dialect: Literal["standard", "openapi", "tool"] = "standard",
    ) -> Grammar:
        """The JSON that is valid for `schema_or_type`: a dict, a bool, JSON text or a Python type.

        `whitespace` allows a bounded amount of blanks, none or any. `key_order` keeps an object's
        keys, or its required keys only, in their declared order, or allows any.
        `additional_properties` allows or forbids undeclared keys where the schema does not say; by
        default they are allowed for a schema and forbidden for a type. `references` maps URIs to
        schemas for remote `$ref`s, which are never fetched. `dialect` says what `"nullable": true`
        does: nothing, add null to `type` as in OpenAPI 3.0, or allow null whatever the other
        keywords say, as in a tool's parameters.

        A keyword that cannot be enforced raises a `GrammarError` with its pointer, and a
        type's constraint with the field's path. With `strict=False`, it is left out with a warning.

        >>> Grammar.from_json_schema(list[int]).accepts("[1, 2]")
        True
        """
        from ._readers.json_schema import read_json_schema
        from ._readers.json_schema.document.source import contradiction_in, validator_for

        expression, recipe = read_json_schema(
            schema_or_type,
            whitespace=whitespace,
            key_order=key_order,
            additional_properties=additional_properties,
            strict=strict,
            references=references or {},
            dialect=dialect,
        )
        validate = validator_for(schema_or_type)
        try:
            return cls._new(
                expression, "<schema>", format="schema", recipe=recipe, validate=validate
            )
        except GrammarError as error:
            raise contradiction_in(schema_or_type) or error from None

    @classmethod
    def from_structural_tag(cls, tag: Any, *, tokenizer: Any = None) -> Grammar:
        """The texts that fit `tag`, a structural tag of XGrammar: a dict, JSON text or its object.

        With a `tokenizer` or a `Vocabulary`, the special tokens that the tag writes as text become
        token references. A mistake raises a `GrammarError` with its pointer.

        >>> digits = {"type": "regex", "pattern": "[0-9]+"}
        >>> number = {"type": "tag", "begin": "<n>", "content": digits, "end": "</n>"}
        >>> tag = {"type": "structural_tag", "format": number}
        >>> Grammar.from_structural_tag(tag).accepts("<n>12</n>")
        True
        """
        from ._readers.structural_tag import NAME, read_structural_tag

        vocabulary = None if tokenizer is None else as_vocabulary(tokenizer)
        return cls._new(read_structural_tag(tag, vocabulary), NAME)

    @classmethod
    def from_choices(cls, strings: Iterable[str]) -> Grammar:
        """Any one of these `strings`, which can be millions. An empty list raises a `GrammarError`.

        >>> Grammar.from_choices(["red", "green"]).accepts("red")
        True
        """
        return cls._new(read_choices(strings), "<choices>")

    @classmethod
    def from_fsm(cls, fsm: Any) -> Grammar:
        """The texts that `fsm`, a finite-state machine of interegular, accepts.

        One that accepts nothing raises a `GrammarError`.

        >>> import interegular
        >>> Grammar.from_fsm(interegular.parse_pattern("ab*").to_fsm()).accepts("abb")
        True
        """
        return cls._new(read_fsm(fsm), "<fsm>")

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        start: str | None = None,
        *,
        lexer: LexerName = "dynamic_complete",
        postlex: Any = None,
        rules: Mapping[str, Grammar | str] | None = None,
        **schema_options: Any,
    ) -> Grammar:
        """The grammar in the file at `path`, whose extension gives its format.

        That is Lark for `.lark`, a schema for `.json`, `.yaml` and `.yml`, and else GBNF. `start`
        and `rules` are those of `from_gbnf`, `lexer` and `postlex` those of `from_lark`, and
        `schema_options` those of `from_json_schema`.
        A file that cannot be read raises an `OSError`, and a mistake in it raises a `GrammarError`.

        >>> from pathlib import Path
        >>> _ = Path("answer.gbnf").write_text('root ::= "yes" | "no"')
        >>> Grammar.from_file("answer.gbnf").accepts("yes")
        True
        """
        source, format = read_file(path), format_of(path)
        lexing = read_lexing(lexer, postlex)
        if format != "lark" and lexing.argument:
            raise GrammarError(f"{source.name} is no .lark file, so it takes no {lexing.argument}")
        if format == "schema" and start is not None:
            raise GrammarError(f"{source.name} is a JSON Schema, which has no start rule to choose")
        if format == "schema" and rules:
            raise GrammarError(f"{source.name} is a JSON Schema, which has no rules to replace")
        if format != "schema" and schema_options:
            raise GrammarError(f"{source.name} is not a JSON Schema, so it takes no schema options")
        with naming_the_cause(source, format):
            return cls._read(
                source, format, start, Path(source.name), rules, lexing, **schema_options
            )

    @classmethod
    def builtin(cls, name: str, *, rules: Mapping[str, Grammar | str] | None = None) -> Grammar:
        """The grammar with this `name` that comes with the package, or else a `GrammarError`.

        `rules` replaces some of its rules, as in `from_gbnf`.

        >>> Grammar.builtin("json").accepts('{"a": [1, null]}')
        True
        """
        source = read_builtin(name)
        return cls._read(source, format_of(source.name), rules=rules, lexing=builtin_lexing(name))

    @classmethod
    def span(cls, text: str) -> Grammar:
        """Any part of `text` that is not empty. An empty text raises a `GrammarError`.

        >>> Grammar.span("Ada met Babbage").accepts("met Bab")
        True
        """
        if not _text(text, "the text"):
            raise GrammarError("an empty text has no span to copy")
        return cls._new(Span(text), "<span>")

    @classmethod
    def tagged(cls, text: str, labels: Labels) -> Grammar:
        """The whole of `text`, with any parts of it put in `<label>...</label>`.

        `labels` is a list, or maps each label to its own opening and closing tag. An empty label or
        tag raises a `GrammarError`. `tagged_spans` reads the output.

        >>> Grammar.tagged("Ada wrote", ["person"]).accepts("<person>Ada</person> wrote")
        True
        """
        return cls._new(
            Tagged(_text(text, "the text"), tuple(tags_of(labels).values())), "<tagged>"
        )

    @classmethod
    def token(cls, name_or_id: str | int) -> Grammar:
        """One whole token, by `name_or_id`. It is special in every grammar that has it.

        A name that the vocabulary lacks raises a `GrammarError` once the two meet.

        >>> vocabulary = Vocabulary([None, None, b"a"], 0, special_tokens={"</think>": 1})
        >>> Matcher(Grammar.token("</think>"), vocabulary).allowed_tokens()
        [1]
        """
        return cls._new(read_token(name_or_id), "<token>")

    @classmethod
    def free_text(cls, *, without: Grammar | str | None = None) -> Grammar:
        """Any text, even none, in which the marker `without` does not occur.

        A marker that is not regular, or that matches the empty text, raises a `GrammarError`.

        >>> Grammar.free_text(without="END").accepts("The END is near")
        False
        """
        marker = None if without is None else _operand(without, "a marker")
        return cls._new(_free_text.without(marker), "<free text>")

    @classmethod
    def until(
        cls, marker: Grammar | str, *, max_length: int | None = None, max_tokens: int | None = None
    ) -> Grammar:
        """Any text up to the first `marker`, and that marker: a str, a token or a regular grammar.

        `max_length` limits the characters before the marker. `max_tokens` limits the tokens
        instead, if the marker is a `Grammar.token`. Any other marker raises a `GrammarError`.

        >>> Grammar.until(".", max_length=9).accepts("Go on.")
        True
        """
        end = _operand(marker, "a marker")
        return cls._new(_free_text.until(end, max_length, max_tokens), "<free text>")

    def optional(self) -> Grammar:
        """A sentence of this grammar, or the empty text.

        >>> Grammar.from_choices(["-"]).optional().accepts("")
        True
        """
        return self.repeat(0, 1)

    def repeat(self, min: int = 0, max: int | None = None) -> Grammar:
        """From `min` to `max` sentences in a row. Counts out of order raise a `GrammarError`.

        >>> Grammar.from_choices(["ha"]).repeat(2, 3).accepts("haha")
        True
        """
        expression = operators.repeat(self._definition.expression, min, max)
        return grammar_of(Definition(expression, "<repeat>"), lazy=True)

    def accepts(self, text: str) -> bool:
        """Whether `text` is a whole sentence. Token references match no text.

        >>> Grammar.from_regex("ab").accepts("a")
        False
        """
        return self._definition.compiled.accepts(utf8(_text(text, "the text")))

    def explain(self, text: str) -> str:
        """A message that says where `text` leaves the grammar, and what was expected there.

        For a JSON Schema or a type, it also names the keyword that refuses the text.

        >>> Grammar.from_regex("a[0-9]").explain("ab").splitlines()[-1]
        'expected [0-9]'
        """
        return self._definition.explain(_text(text, "the text"), "<text>")

    def sample(self, seed: int | None = None) -> str:
        """A random sentence, which is the same for the same `seed`.

        It raises a `GrammarError` if even the shortest sentence is over the limit `source_size`.

        >>> digits = Grammar.from_regex("[0-9]{3}")
        >>> digits.accepts(digits.sample(seed=1))
        True
        """
        return self._definition.sampler.sample(
            Random(None if seed is None else operator.index(seed))
        )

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
        return f"Grammar({self._definition.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        own = self._definition
        return _unpickle, (flatten(own.expression), own.name, own.source, own.format, own.recipe)

    # `generate` and pipelines deep-copy their arguments.
    def __deepcopy__(self, memo: object) -> Grammar:
        return self

    def __copy__(self) -> Grammar:
        return self

    @classmethod
    def _read(
        cls,
        source: Source,
        format: Format,
        start: str | None = None,
        path: Path | None = None,
        rules: Mapping[str, Grammar | str] | None = None,
        lexing: Lexing = DEFAULT_LEXING,
        **schema_options: Any,
    ) -> Grammar:
        check_size(source)
        recipe = None
        if start is None:
            start = "root" if format == "gbnf" else "start"
        if bodies := _bodies(rules):
            expression = read_with_rules(source, format, start, path, lexing, bodies)
        elif format == "gbnf":
            expression = read_gbnf(source).expression(start)
        elif format == "lark":
            from ._readers.lark.reader import Reader as LarkReader

            expression = LarkReader(source, path, lexing=lexing).read(start)
        else:
            from ._readers.json_schema import read_json_schema

            expression, recipe = read_json_schema(source, **schema_options)
        return cls._new(expression, source.name, source, format, recipe=recipe)

    @classmethod
    def _new(cls, *fields: Any, **named: Any) -> Grammar:
        return grammar_of(Definition(*fields, **named), cls=cls)


def grammar_of(
    definition: Definition, *, lazy: bool = False, cls: type[Grammar] = Grammar
) -> Grammar:
    """The grammar with this definition. It is compiled now, so that errors come at once.

    A `lazy` one waits for its first use, so that a long chain of `|` and `+` compiles only once.
    """
    if not lazy:
        definition.compile()
    grammar = object.__new__(cls)
    grammar._definition = definition
    return grammar


def definition_of(grammar: Grammar) -> Definition:
    return grammar._definition


def _combine(left: Grammar | str, sign: str, right: Grammar | str) -> Grammar:
    what = f"each side of {sign}"
    expression = operators.combine(_operand(left, what), sign, _operand(right, what))
    return grammar_of(Definition(expression, f"<a {sign} b>"), lazy=sign in "|+")


def _operand(value: Grammar | str, what: str) -> Expression:
    if isinstance(value, str):
        return Text(value)
    if not isinstance(value, Grammar):
        raise TypeError(f"{what} must be a Grammar or a str, not {type(value).__name__}")
    return definition_of(value).expression


def _bodies(rules: Mapping[str, Grammar | str] | None) -> dict[str, Expression]:
    if not isinstance(rules, Mapping | None):
        raise TypeError(f"rules must map names to grammars, and not be a {type(rules).__name__}")
    return {
        _text(name, "each name in rules"): _operand(body, f"rules[{name!r}]")
        for name, body in (rules or {}).items()
    }


def _source(text: str) -> Source:
    return Source(_text(text, "the grammar", "; Grammar.from_file reads a path"))


def _text(text: str, what: str, hint: str = "") -> str:
    if not isinstance(text, str):
        raise TypeError(f"expected {what} as a str, not {type(text).__name__}{hint}")
    return text


def _unpickle(flat: Flat, *fields: Any) -> Grammar:
    return grammar_of(Definition(unflatten(flat), *fields))
