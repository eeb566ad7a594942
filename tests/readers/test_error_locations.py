"""`GrammarError.line`, `.column` and `.pointer`, for each format."""

import doctest
import pickle

import pytest

from transformers_cfg import Grammar, GrammarError, tool_grammar
from transformers_cfg.adapters.vllm._requests import read_request

BAD_PATTERN = {"properties": {"a": {"pattern": "("}}}
BAD_POINTER = "#/properties/a/pattern"


def location(read, *arguments, **options):
    with pytest.raises(GrammarError) as caught:
        read(*arguments, **options)
    error, copy = caught.value, pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    return error.line, error.column, error.pointer


@pytest.mark.parametrize(
    ("read", "source", "line", "column"),
    [
        (Grammar.from_gbnf, 'root ::= a\na ::= "x" b', 2, 11),
        (Grammar.from_gbnf, 'root ::= "a\nb ::= "c"', 2, 9),  # gets a likely cause
        (Grammar.from_lark, 'start: a\na: "x" b', 2, 8),
        (Grammar.from_lark, "start: A\nA: /(/", 2, 4),
        (Grammar.from_regex, "ab)", 1, 3),
        (Grammar.from_json_schema, '{\n  "type": }', 2, 11),
        (Grammar.from_choices, [], None, None),
    ],
)
def test_a_fault_in_a_text_has_a_line_and_a_column(read, source, line, column):
    assert location(read, source) == (line, column, None)


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (BAD_PATTERN, BAD_POINTER),
        ({"properties": {"a/b": {"type": "text"}}}, "#/properties/a~1b/type"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "#/$schema"),
        ({"items": {"$ref": "#/items"}}, "#/items"),
        ({"type": "string", "not": {"format": "date"}}, "#/not/format"),
        (False, "#"),
    ],
)
def test_a_fault_in_a_schema_has_a_pointer(schema, pointer):
    assert location(Grammar.from_json_schema, schema) == (None, None, pointer)


def test_a_pointer_into_another_document_begins_with_its_uri():
    found = location(Grammar.from_json_schema, {"$ref": "b"}, references={"b": BAD_PATTERN})
    assert found == (None, None, f"b{BAD_POINTER}")


def test_a_schema_that_is_over_a_limit_has_a_pointer(limits):
    limits(expansion=100, nesting=2)
    wide = {"items": {"enum": list(range(10_000))}}
    assert location(Grammar.from_json_schema, wide)[2] == "#/items"
    deep = {"items": {"items": {"items": {"minimum": 1}}}}
    assert location(Grammar.from_json_schema, deep)[2] == "#/items/items/items"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.gbnf", "\nroot ::= b", (2, 10, None)),
        ("a.gbnf", '\n```\nroot ::= "a"\n```', (2, 1, None)),
        ("a.lark", "\nstart: b", (2, 8, None)),
        ("a.json", '{\n"type": "null" // no\n}', (2, 16, None)),
        ("a.json", '{"pattern": "("}', (None, None, "#/pattern")),
    ],
)
def test_a_file_keeps_the_location(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert location(Grammar.from_file, tmp_path / name) == expected


@pytest.mark.parametrize("more", [{}, {"anyOf": [{}]}])
def test_a_tool_keeps_the_pointer_into_its_parameters(more):
    tools = [{"name": "f", "parameters": BAD_PATTERN | more}]
    assert location(tool_grammar, tools) == (None, None, BAD_POINTER)


def test_the_example_in_the_docstring():
    test = doctest.DocTestParser().get_doctest(GrammarError.__doc__, {}, "GrammarError", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


def test_a_request_to_vllm_keeps_the_location():
    assert location(read_request, {"grammar_gbnf": "root ::= b"}) == (1, 10, None)
    assert location(read_request, {"grammar_json_schema": BAD_PATTERN})[2] == BAD_POINTER
    assert location(read_request, {"grammar_choices": [1]}) == (None, None, None)
