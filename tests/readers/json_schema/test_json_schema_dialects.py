"""Schemas as clients and APIs write them, each compared with its standard form."""

import json
import pickle
import re
from typing import Literal

import jsonschema
import pytest
from helpers import read_jsonl
from pydantic import TypeAdapter
from transformers.utils import get_json_schema

from transformers_cfg import Grammar, GrammarError, parse_tool_calls, tool_grammar
from transformers_cfg._lint import review_text
from transformers_cfg._readers.json_schema.document.drafts import KEYWORDS, UNSTATED

pytestmark = pytest.mark.filterwarnings("error")

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
VALUES = [None, True, 1, 1.5, "", "a", "b", [], [1], ["a"], [None], {}]
VALUES += [{"a": 1}, {"a": "a"}, {"a": None}, {"b": 1}]
UNSET = dict.fromkeys(sorted(KEYWORDS[UNSTATED] - {"const"} | {"then", "else", "nullable", "$id"}))


def check_means(sent, standard, **options):
    """The grammar, and the reasons that it gives, agree with jsonschema on the standard form."""
    grammar = pickle.loads(pickle.dumps(Grammar.from_json_schema(sent, **options)))
    judge = jsonschema.Draft202012Validator(standard)
    for value in VALUES:
        text = json.dumps(value)
        assert grammar.accepts(text) == judge.is_valid(value), text
        has_reason = bool(re.search(r"\n(reason|so far): \w*#", grammar.explain(text)))
        assert has_reason != judge.is_valid(value), text


def allowed_arguments(parameters, **options):
    grammar = tool_grammar([{"name": "f", "parameters": parameters}], **options)
    call = '<tool_call>{{"name": "f", "arguments": {}}}</tool_call>'
    return [value for value in VALUES if grammar.accepts(call.format(json.dumps(value)))]


@pytest.mark.parametrize("draft", [None, DRAFT_7])
@pytest.mark.parametrize(
    "standard",
    [
        {},
        {"type": "string"},
        {"const": None},
        {"enum": ["a", 1]},
        {"type": "array", "items": {"type": "integer"}},
        {"properties": {"a": {"type": "integer"}}, "additionalProperties": False},
        {"if": {"type": "string"}, "then": {"minLength": 1}},
        {"if": {"type": "string"}, "else": {"type": "array"}},
    ],
    ids=json.dumps,
)
def test_a_null_keyword_is_absent(standard, draft):
    check_means({**UNSET, **standard, "$schema": draft}, standard)
    check_means({"anyOf": [{**UNSET, **standard}], "$schema": draft}, standard)


@pytest.mark.parametrize("names", [None, ["string", None]])
def test_null_is_not_the_name_of_a_type(names):
    with pytest.raises(GrammarError, match=r'#/anyOf/1/type: .*write "null" in quotes'):
        Grammar.from_json_schema({"anyOf": [{"type": "integer"}, {"type": names, "title": "x"}]})


def test_null_keywords_leave_the_arguments_of_a_tool_closed():
    parameters = {**UNSET, "properties": {"a": {**UNSET, "type": "integer"}}}
    assert allowed_arguments(parameters) == [{}, {"a": 1}]
    assert allowed_arguments({"allOf": [parameters]}) == [{}, {"a": 1}]


@pytest.mark.parametrize(
    ("sent", "standard"),
    [
        *((name.upper(), name) for name in ("object", "array", "string", "boolean", "null")),
        *[("NUMBER", "number"), ("INTEGER", "integer"), ("TYPE_UNSPECIFIED", None)],
        *[("dict", "object"), ("float", "number"), ("tuple", "array"), ("any", None)],
        (["float", "NULL", "integer"], ["number", "null"]),
    ],
    ids=str,
)
def test_other_names_of_types(sent, standard):
    check_means({"type": sent}, {"type": standard} if standard else {})
    typed = {"type": standard} if standard else {}
    check_means({"items": {"type": sent, "minimum": 1.2}}, {"items": {**typed, "minimum": 1.2}})


@pytest.mark.parametrize(("outer", "inner"), [("OBJECT", "INTEGER"), ("dict", "float")])
def test_other_names_of_types_in_a_tool(outer, inner):
    parameters = {"type": outer, "properties": {"a": {"type": inner}}, "required": ["a"]}
    assert allowed_arguments(parameters) == [{"a": 1}]


def test_the_linter_reads_them_alike():
    sent = {**UNSET, "type": "OBJECT", "properties": {"a": {**UNSET, "type": "float"}}}
    assert review_text(json.dumps(sent), "schema").warnings == []
    [warning] = review_text('{"type": "float", "minLength": 1}', "schema").warnings
    assert "'minLength' has no effect" in warning


def standard_form(schema):
    names = {"dict": "object", "float": "number", "tuple": "array"}
    schema = {**schema, "type": names.get(schema["type"], schema["type"])}
    if "items" in schema:
        schema["items"] = standard_form(schema["items"])
    schema["properties"] = {k: standard_form(v) for k, v in schema.get("properties", {}).items()}
    return {} if schema["type"] == "any" else schema


def test_each_function_of_bfcl(corpus):
    files = [path for path in (corpus / "labelled/bfcl").glob("*") if "answers" not in path.name]
    questions = [question for path in sorted(files) for question in read_jsonl(path)]
    assert questions
    for seed, question in enumerate(questions):
        schemas = {tool["name"]: tool["parameters"] for tool in question["function"]}
        for schema in schemas.values():
            value = json.loads(Grammar.from_json_schema(schema).sample(seed))
            jsonschema.Draft202012Validator(standard_form(schema)).validate(value)
        calls = tool_grammar(question["function"], tool_choice="required").sample(seed)
        for name, arguments in parse_tool_calls(calls)[1]:
            jsonschema.Draft202012Validator(standard_form(schemas[name])).validate(arguments)


def or_null(schema):
    return {"anyOf": [schema, {"type": "null"}]}


TYPED = [
    {"type": "integer"},
    {"type": "STRING", "minLength": 1},
    {"type": ["boolean", "array"]},
    {"type": "object", "required": ["a"], "unevaluatedProperties": {"type": "integer"}},
]
OVERRIDDEN = [
    {"type": "string", "enum": ["a"]},
    {"const": 1},
    {"allOf": [{"type": "object", "required": ["a"]}]},
    {"anyOf": [{"type": "integer"}, {"type": "array"}]},
]


@pytest.mark.parametrize("dialect", ["openapi", "tool"])
@pytest.mark.parametrize("schema", TYPED, ids=json.dumps)
def test_nullable_adds_null_to_the_type(schema, dialect):
    standard = json.loads(json.dumps(schema).replace("STRING", "string"))
    sent = {**schema, "nullable": True}
    check_means(sent, or_null(standard), dialect=dialect)
    check_means({"items": sent}, {"items": or_null(standard)}, dialect=dialect)
    check_means(
        {"not": {"type": "integer", "nullable": True}}, {"not": or_null(TYPED[0])}, dialect=dialect
    )
    check_means({**schema, "nullable": False}, standard, dialect=dialect)


@pytest.mark.parametrize("schema", OVERRIDDEN, ids=json.dumps)
def test_only_in_a_tool_does_nullable_override_other_keywords(schema):
    sent = {**schema, "nullable": True}
    check_means(sent, or_null(schema), dialect="tool")
    with pytest.warns(UserWarning, match='#/nullable: in OpenAPI, .* the dialect "tool"'):
        check_means(sent, schema, dialect="openapi")


def test_nullable_in_another_document_and_beside_a_reference():
    references = {"n": {"type": "integer", "nullable": True}, "s": {"type": "string"}}
    check_means(
        {"$ref": "n"}, or_null({"type": "integer"}), dialect="openapi", references=references
    )
    sent = {"$schema": DRAFT_7, "$ref": "s", "nullable": True}
    check_means(sent, or_null({"type": "string"}), dialect="tool", references=references)


def test_elsewhere_nullable_is_an_annotation_with_one_warning():
    sent = {"properties": {key: {"type": "integer", "nullable": True} for key in "ab"}}
    with pytest.warns(UserWarning, match='#/properties/./nullable: .*"openapi". 1 more') as caught:
        check_means(sent, sent)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "schema", [{}, {"type": ["string", "null"]}, {"enum": [1, None]}, or_null({"type": "array"})]
)
def test_no_warning_where_null_is_allowed_anyway(schema):
    check_means({**schema, "nullable": True}, schema)


def test_a_nullable_that_is_not_a_boolean_is_reported():
    with pytest.warns(UserWarning, match="unless its value is the boolean true"):
        check_means({"type": "integer", "nullable": "yes"}, TYPED[0], dialect="openapi")


def test_an_unknown_dialect():
    with pytest.raises(ValueError, match="dialect must be one of 'standard', 'openapi', 'tool'"):
        Grammar.from_json_schema({}, dialect="swagger")


@pytest.mark.parametrize("hint", [int, Literal["a", "b"], list[int], int | str], ids=str)
def test_optional_arguments_as_transformers_describes_them(hint):
    def f(a):
        """Does nothing.

        Args:
            a: Anything.
        """

    f.__annotations__["a"] = hint | None
    parameters = get_json_schema(f)["function"]["parameters"]
    assert parameters["properties"]["a"]["nullable"] is True
    allowed = allowed_arguments(parameters)
    assert {"a": None} in allowed
    for arguments in allowed:
        TypeAdapter(hint | None).validate_python(arguments["a"], strict=True)
    with pytest.warns(UserWarning, match="nullable"):
        assert {"a": None} not in allowed_arguments(parameters, dialect="standard")


@pytest.mark.parametrize("more", [{}, {"allOf": [True]}])
def test_the_arguments_themselves_are_never_null(more):
    parameters = {"type": "object", "nullable": True, "properties": {"a": TYPED[0]}, **more}
    assert allowed_arguments(parameters) == [{}, {"a": 1}]


def test_a_nullable_object_keeps_its_key_order_and_stays_closed():
    inner = {"allOf": [{"type": "object", "properties": {"b": {}, "a": {}}}], "nullable": True}
    grammar = Grammar.from_json_schema(inner, dialect="tool", additional_properties=False)
    texts = ["null", '{"b":1,"a":1}', '{"a":1,"b":1}', '{"c":1}']
    assert list(filter(grammar.accepts, texts)) == texts[:2]
