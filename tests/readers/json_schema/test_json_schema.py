import json
import warnings

import pytest
from helpers import hard_cases
from random_schemas import check, check_nonsense
from schema_oracle import dumps, validator_for

from transformers_cfg import Grammar, GrammarError

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": STRING}, "required": ["a"]}
DRAFT = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}


def accepted(schema, texts, **options):
    return list(filter(Grammar.from_json_schema(schema, **options).accepts, texts))


@pytest.mark.parametrize("case", hard_cases("schema"), ids=lambda case: case["id"])
def test_a_hard_case(case, llama3):
    grammar = Grammar.from_json_schema(case["source"], whitespace="any")
    assert llama3.mistakes(grammar, case) == []


def test_random_schemas_agree_with_the_jsonschema_library():
    results = [check(seed) for seed in range(500)]
    total = {kind: sum(r[kind] for r in results) for kind in ("valid", "invalid", "walks")}
    assert min(total.values()) > 2000
    assert sum(result["missed"] for result in results) < 5


def test_a_malformed_schema_gives_a_grammar_or_a_grammar_error():
    assert 100 < sum(map(check_nonsense, range(1000))) < 900


@pytest.mark.parametrize("draft", DRAFT)
@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INTEGER}}, [1, 2, "a"]),
        ({"const": 1}, [1, 2]),
        ({"if": {"minimum": 2}, "then": {"minimum": 3}}, [1, 2, 3]),
        ({"contains": INTEGER, "minContains": 2}, [[], [1], [1, 2]]),
        ({"prefixItems": [INTEGER]}, [[1], ["a"]]),
        ({"dependencies": {"a": ["b"]}}, [{"a": 1}, {"b": 1, "a": 1}]),
        ({"dependentRequired": {"a": ["b"]}}, [{"a": 1}, {"b": 1, "a": 1}]),
        ({"propertyNames": {"maxLength": 1}}, [{"a": 1}, {"ab": 1}]),
        ({"unevaluatedProperties": False}, [{}, {"a": 1}]),
    ],
)
def test_the_draft_decides_what_a_keyword_means(draft, schema, values):
    schema = {"$schema": DRAFT[draft], **schema}
    valid = filter(validator_for(schema), values)
    assert accepted(schema, map(dumps, values)) == list(map(dumps, valid))


def test_an_embedded_resource_has_its_own_draft():
    inner = {"$schema": DRAFT[7], "$id": "https://example.com/a", "dependencies": {"a": ["b"]}}
    schema = {"$schema": DRAFT[2020], "items": inner}
    assert not validator_for(schema)([{"a": 1}])
    assert accepted(schema, ['[{"a":1}]', '[{"b":1}]']) == ['[{"b":1}]']


@pytest.mark.parametrize("whole", [{"enum": [2]}, {"type": "number", "multipleOf": 2}])
def test_to_draft_4_a_numeral_with_a_point_is_no_integer(whole):
    no_integer = {"properties": {"a": {"not": INTEGER}}}
    schema = {"$schema": DRAFT[4], "properties": {"a": whole}, "required": ["a"], "not": no_integer}
    assert not validator_for(schema)({"a": 2.0})
    assert accepted(schema, ['{"a":2}', '{"a":2.0}']) == ['{"a":2}']


def test_an_unknown_keyword_takes_no_name_from_a_schema():
    named = [("$defs", {"a": {"$anchor": "n", **INTEGER}}), ("x-note", {"$anchor": "n", **STRING})]
    for keywords in (named, named[::-1]):
        schema = {"$ref": "#n", **dict(keywords)}
        assert not validator_for(schema)("")
        assert accepted(schema, ["1", '""']) == ["1"]


def test_older_forms_hold_where_no_draft_is_named():
    closed = {"items": [INTEGER], "additionalItems": False}
    assert accepted(closed, ["[1]", '["a"]', "[1,2]"]) == ["[1]"]
    assert accepted({"minimum": 1, "exclusiveMinimum": True}, ["1", "2"]) == ["2"]
    assert accepted({"dependencies": {"a": ["b"]}}, ["{}", '{"a":1}']) == ["{}"]


def test_a_schema_may_be_text_bytes_or_a_boolean():
    for schema in (json.dumps(INTEGER), json.dumps(INTEGER).encode("utf-16")):
        assert accepted(schema, ["1", "[]"]) == ["1"]
    assert accepted(True, ['[1,{"a":null}]', "[1,]"]) == ['[1,{"a":null}]']


def test_bounded_whitespace_allows_the_usual_layouts_and_no_endless_run():
    value = {"a": [1, {"b": [[], {}, [[[["deep"]]]]]}], "c": None}
    layouts = [{"separators": (",", ":")}, {}, {"indent": 4}, {"indent": "\t"}]
    layouts.append({"indent": 2, "separators": (", ", " : ")})
    texts = [json.dumps(value, **layout) for layout in layouts]
    texts.append(texts[2].replace("\n", "\r\n"))
    loose = ["[  1]", "[\n\n1]", "[\n" + " " * 65 + "1]", " 1", "1\n"]
    assert accepted({}, texts + loose) == texts
    assert accepted({}, texts + loose, whitespace="compact") == texts[:1]
    assert accepted({}, texts + loose, whitespace="any") == texts + loose


def test_declared_keys_come_in_order_and_once_and_before_the_others():
    good = ['{"a":1}', '{"a":1,"b":""}', '{"a":1,"b":"","z":[]}']
    bad = ['{"b":"","a":1}', '{"a":1,"a":1}', '{"z":0,"a":1}', '{"a":1,"z":0,"b":""}']
    assert accepted(PAIR, good + bad) == good
    assert accepted(PAIR, good + bad, key_order="any") == [*good, bad[0], *bad[2:]]


@pytest.mark.parametrize(
    "spelling", ["a/é🦊", r"\u0061/é🦊", r"a\/é🦊", r"a\u002F\u00E9🦊", r"a/\u00e9\uD83E\udd8a"]
)
def test_an_extra_key_is_never_a_declared_one(spelling):
    schema = {"properties": {"a/é🦊": INTEGER}}
    longer = f'{{"{spelling}x":"text"}}'
    assert accepted(schema, [f'{{"{spelling}":"text"}}', longer]) == [longer]


def test_a_repeated_extra_key_cannot_undo_what_it_showed():
    schema = {"type": "object", "not": {"additionalProperties": INTEGER}}
    texts = ['{"x":"","y":1}', '{"x":1,"x":""}', '{"x":"","x":1}', '{"x":1}']
    assert accepted(schema, texts) == texts[:1]


def test_undeclared_keys_can_be_turned_off():
    texts = ['{"a":1}', '{"a":1,"b":""}', '{"a":1,"z":0}']
    off = {"additional_properties": False}
    assert accepted(PAIR, texts, **off) == texts[:2]
    # The parts of a schema are closed together, and not each against the others.
    parts = {"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": STRING}}]}
    assert accepted(parts, texts, **off) == texts[:2]
    assert accepted({**PAIR, "additionalProperties": INTEGER}, texts, **off) == texts
    assert accepted({"type": "object"}, texts, **off) == texts


def test_references_by_id_anchor_and_pointer():
    schema = {
        "$id": "https://example.com/root.json",
        "prefixItems": [{"$ref": "#n"}, {"$ref": "inner/a.json"}, {"$ref": "#/$defs/a~1b%20c"}],
        "$defs": {
            "n": {"$anchor": "n", **INTEGER},
            "a": {"$id": "inner/a.json", "$ref": "b.json#/$defs/s"},
            "a/b c": {"type": "null"},
        },
    }
    references = {"https://example.com/inner/b.json": json.dumps({"$defs": {"s": STRING}})}
    texts = ['[1,"",null]', '["","",null]', "[1,1,null]", '[1,"",1]']
    assert accepted(schema, texts, references=references) == texts[:1]


def test_recursion_through_one_of_and_not():
    nested = {"type": "array", "items": {"$ref": "#"}}
    schema = {"oneOf": [INTEGER, nested, {"type": "array", "maxItems": 1}]}
    values = [1, [], [1], ["a"], [1, 1], [1, [1]], [1, ["a"]], [[1, 2], [[]]], [[]]]
    assert accepted(schema, map(dumps, values)) == list(
        map(dumps, filter(validator_for(schema), values))
    )


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"items": {"not": {"uniqueItems": True}}}, "#/items/not/uniqueItems: .* small set"),
        ({"properties": {"a/b": {"pattern": r"(.)\1"}}}, "#/properties/a~1b/pattern: .*back-ref"),
        ({"patternProperties": {"(": {}}}, r"#/patternProperties/\(: .*never closed"),
        ({"$ref": "https://example.com/a"}, r"#/\$ref: .*references="),
        ({"$ref": "#/$defs/adress", "$defs": {"address": {}}}, "did you mean 'address'"),
        ({"$ref": "#nowhere"}, "no anchor 'nowhere'"),
        (
            {"items": {"$ref": "#"}, "uniqueItems": True, "minItems": 2},
            "#/uniqueItems: .*cannot hold such an array",
        ),
        ({"multipleOf": 123457}, "#/multipleOf: .*states"),
        ({"multipleOf": 0}, "#/multipleOf: .*above 0"),
        ({"type": "str"}, "#/type: .*did you mean 'string'"),
        ({"minimum": "3"}, "#/minimum: .*number"),
        ({"maximum": float("nan")}, "#/maximum: .*finite"),
        ({"minLength": -1}, "#/minLength: .*whole number"),
        ({"required": True}, "#/required: .*list"),
        ({"properties": {"a": "string"}}, "#/properties/a: a schema must be"),
        ({"enum": [{1, 2}]}, "#/enum: .*JSON cannot write"),
        (
            {
                "anyOf": [{"properties": {k: {}}} for k in "abcdefghi"],
                "unevaluatedProperties": False,
            },
            "#/unevaluatedProperties: .*combinations",
        ),
    ],
)
def test_what_cannot_be_enforced_is_refused_or_left_out_with_a_warning(schema, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_json_schema(schema)
    with pytest.warns(UserWarning, match=message) as caught:
        assert Grammar.from_json_schema(schema, strict=False).accepts("{}")
    assert caught[0].filename == __file__


def test_leaving_keywords_out_keeps_the_rest_and_lists_them_all():
    odd = {"type": "string", "pattern": r"(.)\1"}
    schema = {"type": "array", "not": {"uniqueItems": True}, "maxItems": 2, "items": {"not": odd}}
    with pytest.warns(UserWarning, match="(?s)#/items/not/pattern.*#/not/uniqueItems"):
        found = accepted(schema, ['["ab","ab"]', "[1,2,3]"], strict=False)
    assert found == ['["ab","ab"]']


def test_what_is_never_reached_is_never_refused():
    schema = {**INTEGER, "uniqueItems": True, "$defs": {"unused": {"$ref": "elsewhere"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert accepted(schema, ["1", "[]"], strict=False) == ["1"]


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        {"type": "integer", "minimum": 1.2, "maximum": 1.8},
        {"type": "string", "pattern": "^a{3}b$", "maxLength": 3},
        {"type": "object", "required": ["a"], "additionalProperties": False},
        {"type": "array", "minItems": 1, "items": {"$ref": "#"}},
        {"type": "array", "minItems": 3, "items": {"type": "boolean"}, "uniqueItems": True},
        {"oneOf": [PAIR, PAIR]},
    ],
)
def test_a_schema_that_nothing_satisfies_is_an_error(schema):
    with pytest.raises(GrammarError, match=r"no (value satisfies|text matches)"):
        Grammar.from_json_schema(schema)


def test_bad_arguments_are_named():
    with pytest.raises(GrammarError, match="<schema>:2:9: this is not JSON"):
        Grammar.from_json_schema('{\n"type": string}')
    with pytest.raises(GrammarError, match="from_file"):
        Grammar.from_json_schema("person.json")
    with pytest.raises(GrammarError, match="draft 3 is too old"):
        Grammar.from_json_schema({"$schema": "http://json-schema.org/draft-03/schema#"})
    with pytest.raises(ValueError, match="whitespace must be one of 'bounded'"):
        Grammar.from_json_schema({}, whitespace="pretty")
    with pytest.raises(TypeError, match="not list"):
        Grammar.from_json_schema([INTEGER])
