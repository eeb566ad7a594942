"""The reader of JSON Schemas and Python types. Every sentence of its grammar validates.

It has three stages. `document` reads the keywords into logical formulas. `logic` brings a formula
to disjunctive normal form, which is a union of shapes. `emit` makes an expression of each shape.
`text` holds the regular languages for strings. All stages are lazy, so an unused definition is
never read. `notation` describes spellings other than JSON, for the arguments of tool calls.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, get_args

from transformers_cfg._expression.nodes import NOTHING, Expression, Sequence

from ..guards import refusing_deep_nesting
from .document.dialects import Dialect
from .document.keywords import Reader
from .document.nullable import warn_of_nullables
from .document.references import Documents
from .document.source import contradiction_in, describe_type, is_document, parse_document
from .emit.builder import Builder
from .emit.literals import WHITESPACE, KeywordSyntax, LiteralSyntax, syntax_for
from .emit.objects import KEY_ORDERS, ObjectOptions
from .emit.syntax import Syntax
from .emit.tags import NestedSyntax, TagSyntax
from .emit.typed_tags import TypedSyntax
from .emit.value_types import ValueTypes
from .logic.algebra import Algebra
from .logic.formulas import AllOf, Formula
from .logic.shapes import OBJECT, Local, Object
from .logic.unions import Form
from .notation import JSON, Keywords, Literals, NestedTags, Notation, Tags, TypedTags
from .recipe import Recipe, snapshot
from .report import ROOT, Place, Report


def read_json_schema(
    schema_or_type: Any,
    *,
    whitespace: str = "bounded",
    key_order: str = "declared",
    additional_properties: bool | None = None,
    strict: bool = True,
    references: Mapping[str, Any] | None = None,
    dialect: Dialect = "standard",
    notation: Notation | TypedTags = JSON,
    tokens: frozenset[str] = frozenset(),
) -> tuple[Expression, Recipe]:
    """Returns the grammar of a schema, and its recipe, which can explain only JSON.

    `tokens` are the names of the special tokens that may occur in the pieces of the `notation`.
    """
    _check_option("whitespace", whitespace, *WHITESPACE)
    _check_option("key_order", key_order, *KEY_ORDERS)
    _check_option("additional_properties", additional_properties, None, True, False)
    _check_option("dialect", dialect, *get_args(Dialect))
    follows_specification = is_document(schema_or_type)
    if additional_properties is None:
        additional_properties = follows_specification

    report = Report(strict)
    options = ObjectOptions(key_order, additional_properties)
    with refusing_deep_nesting("the schema"):
        if follows_specification:
            schema = parse_document(schema_or_type)
        else:
            schema = describe_type(schema_or_type, strict)
        documents = Documents(schema, references or {}, dialect, report)
        grammar, negated_format = build(documents, whitespace, options, strict, notation, tokens)
    recipe = Recipe(
        snapshot(schema, documents.references_read()),
        whitespace,
        options,
        strict,
        frozenset(report.left_out),
        str(negated_format) if negated_format else None,
        dialect,
    )
    if grammar is NOTHING:
        raise contradiction_in(schema_or_type) or recipe.no_value()
    report.warn()
    warn_of_nullables(documents.ignored_nullables)
    return grammar, recipe


def read_embedded_schema(
    schema: Any, space: Expression, comma: Expression, colon: Expression, *, strict: bool
) -> Expression:
    """Returns the grammar of a schema inside another grammar, with no blanks around the value.

    `space` may stand between JSON's tokens. `comma` and `colon` are those marks, with any blanks.
    """
    syntax = LiteralSyntax(JSON, space, frozenset(), is_compared=False)
    for each in (syntax, syntax.comparing(())):
        assert each and isinstance(each.comma, Sequence) and isinstance(each.colon, Sequence)
        each.comma.parts, each.colon.parts = (comma, space), (space, colon, space)
    documents = Documents(schema, {}, "standard", report := Report(strict))
    builder = Builder(syntax, ObjectOptions("declared", True), report, strict=strict)
    with closing(Reader(documents)) as reader:
        grammar = builder.build(reader.root())
    report.warn()
    warn_of_nullables(documents.ignored_nullables)
    return grammar


def read_value_types(
    schema_or_type: Any,
    *,
    additional_properties: bool | None = None,
    references: Mapping[str, Any] | None = None,
    dialect: Dialect = "standard",
) -> ValueTypes:
    """Returns the types by which a tag's value is read, in a text of `read_json_schema`."""
    report, follows_specification = Report(strict=False), is_document(schema_or_type)
    if additional_properties is None:
        additional_properties = follows_specification
    with refusing_deep_nesting("the schema"):
        if follows_specification:
            schema = parse_document(schema_or_type)
        else:  # to refuse a constraint is the grammar's job
            schema = describe_type(schema_or_type, strict=False)
        root = Reader(Documents(schema, references or {}, dialect, report)).root()
    return ValueTypes(Algebra(report), frozenset([(_as_object(root),)]), additional_properties)


def build(
    documents: Documents,
    whitespace: str,
    options: ObjectOptions,
    strict: bool,
    notation: Notation | TypedTags = JSON,
    tokens: frozenset[str] = frozenset(),
) -> tuple[Expression, Place | None]:
    """Returns the grammar, and the place of a negated format that made it omit strings, if any."""
    if isinstance(notation, NestedTags):
        options = options._replace(allows_undeclared=False)
    algebra = Algebra(documents.report)
    with closing(Reader(documents)) as reader:
        root = reader.root()
        if not isinstance(notation, Literals):
            _check_allows_objects(algebra.shapes((root,)))
            root = _as_object(root)
        types = ValueTypes(algebra, frozenset([(root,)]), options.allows_undeclared)
        syntax = _syntax(notation, whitespace, tokens, types)
        builder = Builder(syntax, options, documents.report, strict=strict, algebra=algebra)
        grammar = builder.build(root)
    if whitespace == "any" and grammar is not NOTHING:
        grammar = Sequence((syntax.space, grammar, syntax.space))
    return grammar, builder.negated_format


def _syntax(
    notation: Notation | TypedTags, whitespace: str, tokens: frozenset[str], types: ValueTypes
) -> Syntax:
    if isinstance(notation, Literals):
        return syntax_for(whitespace, notation, tokens)
    if isinstance(notation, Keywords):
        return KeywordSyntax(notation, whitespace, tokens)
    if isinstance(notation, Tags):
        return TagSyntax(notation, whitespace, tokens, types)
    if isinstance(notation, TypedTags):
        return TypedSyntax(notation, tokens)
    return NestedSyntax(notation, tokens, types, {})


def _check_allows_objects(form: Form) -> None:
    if form and not any(isinstance(shape, Object) for shape in form):
        raise ROOT.error(
            "this schema allows no object, and this style of arguments can write nothing else. "
            'Make the value one of the "properties" of an object'
        )


def _as_object(root: Formula) -> Formula:
    return AllOf(root, Local(OBJECT))


def _check_option(name: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
