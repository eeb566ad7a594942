"""Reads JSON Schemas and Python types. Every sentence of the grammar validates.

`keywords` makes `formulas` of the document, `algebra` brings those to unions of `shapes`, and
`builder` makes a grammar of each shape. All three go only as far as the grammar needs.
"""

from collections.abc import Mapping
from typing import Any

from ..._errors import GrammarError
from ..._expression import NOTHING, Expression, Sequence
from ..guards import refusing_deep_nesting
from .builder import Builder
from .keywords import Reader
from .objects import ObjectOptions
from .references import Documents
from .report import Report
from .source import describe_type, is_document, parse_document
from .syntax import WHITESPACE, syntax_for


def read_json_schema(
    schema_or_type: Any,
    *,
    whitespace: str = "bounded",
    key_order: str = "declared",
    additional_properties: bool | None = None,
    strict: bool = True,
    references: Mapping[str, Any] | None = None,
) -> Expression:
    _check_option("whitespace", whitespace, *WHITESPACE)
    _check_option("key_order", key_order, "declared", "any")
    _check_option("additional_properties", additional_properties, None, True, False)
    follows_specification = is_document(schema_or_type)
    if additional_properties is None:
        additional_properties = follows_specification

    report = Report(strict)
    syntax = syntax_for(whitespace)
    options = ObjectOptions(key_order == "any", additional_properties)
    with refusing_deep_nesting("the schema"):
        read = parse_document if follows_specification else describe_type
        root = Reader(Documents(read(schema_or_type), references or {}, report), report).root()
        grammar = Builder(syntax, options, report).build(root)
    if grammar is NOTHING:
        raise GrammarError("#: no value satisfies this schema. Look for keywords that conflict")
    report.warn()
    return Sequence((syntax.space, grammar, syntax.space)) if whitespace == "any" else grammar


def _check_option(name: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
