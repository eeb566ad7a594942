"""The keyword, or the restriction of ours, that `explain` gives for a schema's refusal."""

import json
import pickle
import re
from collections import Counter
from random import Random

import pytest
from pydantic import BaseModel, Field
from random_schemas import Maker, random_value
from schema_oracle import dumps, validators

from transformers_cfg import Grammar, GrammarError

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "born": {"type": "integer", "maximum": 2100},
        "field": {"enum": ["art", "é"]},
    },
    "required": ["name", "born"],
    "additionalProperties": False,
}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


def reason_of(grammar, text):
    found = re.search(r"^(?:reason|so far): (.*)", grammar.explain(text), re.M | re.S)
    return found[1] if found else ""


def reason(schema, text, **options):
    return reason_of(Grammar.from_json_schema(schema, **options), text)


def test_the_whole_explanation():
    assert Grammar.from_json_schema(PERSON).explain('{"born": 1815}').splitlines() == [
        '<text>:1:3: the text leaves the grammar at "b"',
        '    {"born": 1815}',
        "      ^",
        'expected "name\\""',
        'reason: #/required: the object lacks the key "name"',
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"name": "A", "born": 2500}', "#/properties/born/maximum: 2500 is above the maximum of"),
        ('{"name": "A", "born": 2500', "#/properties/born/maximum: 2500 is above"),
        ('{"name": "A", "born": 2500, oops', "#/properties/born/maximum: 2500 is above"),
        ('{"name": "A", "born": "18', '#/properties/born/type: "18... is not of the type integer'),
        ('{"name": "A", "born": tr', "#/properties/born/type: tr... is not"),
        ('{"name": "A", "born": 1.0}', "#/properties/born/type: 1.0 must be written as an integer"),
        ('{"name": "Lovelace', '#/properties/name/maxLength: "Lovelace... has more than 5 char'),
        ('{"name": "Lovelace"}', "#/properties/name/maxLength"),
        ('{"name": "A"}', '#/required: the object lacks the key "born"'),
        ('{"name": "A", "bo', '#/required: the object lacks the key "born"'),
        ("{}", '#/required: the object lacks the keys "name", "born"'),
        (
            '{"name": "A", "born": 1, "field": "x',
            '#/properties/field/enum: "x... is not one of ["a',
        ),
        ('{"name": "A", "born": 1, "age": 1}', '#/additionalProperties: the key "age" is not'),
        ('{"name": "A", "born": 1, "ag', "#/additionalProperties: no further key that starts with"),
        ('{"name": "A", "born": 1, "field": "art",', "#/additionalProperties: no further key is"),
        ('{"born": 1, "name": "A"}', 'key order: the key "born" cannot come here'),
        ('{"born": 2500, "name": "A"}', 'key order: the key "born" cannot come here'),
        ('{"born": 1', 'key order: the key "born" cannot come here'),
        ('{"name": "A", "name": "B", "born": 1}', "repeated key: the object already has the key"),
        ('{"name":  "A", "born": 1}', 'whitespace: whitespace="bounded" allows one space'),
        ('{"name": "A", "born": 1}\n', "whitespace: "),
        (
            r'{"name": "A", "born": 1, "field": "\u00e9"}',
            r'spelling: the grammar takes "\u00e9" as',
        ),
        (r'{"n\u0061me": "A", "born": 1}', r'spelling: the grammar takes "n\u0061me" as "name"'),
        ("{'name': 'A'}", "JSON syntax: a key in double quotes"),
        ('{"name": None}', "JSON syntax: a value must come here"),
        ('{"name": "A" "born": 1}', 'JSON syntax: "," or "}" must come here'),
        ('{"name": "A", "born": 1,}', "JSON syntax: a key in double quotes"),
        ('{"name": "A\n"}', "JSON syntax: a control character"),
        (r'{"name": "\ud800"}', "JSON syntax: this is not an escape, or it is half"),
        ('{"name": "A", "born": -x}', "JSON syntax: this number is malformed"),
        ('{"name": "A", "born": 1}}', "JSON syntax: nothing may follow"),
    ],
)
def test_a_person(text, expected):
    assert reason(PERSON, text).startswith(expected)


@pytest.mark.parametrize(
    ("schema", "text", "pointer"),
    [
        ({"const": {"a": [1]}}, '{"a": [2', "#/const"),
        ({"const": 1}, "true", "#/const"),
        ({"minimum": 10}, "5", "#/minimum"),
        ({"minimum": 10}, "5 ", "#/minimum"),
        ({"minimum": 1, "exclusiveMinimum": 3}, "2", "#/exclusiveMinimum"),
        ({"exclusiveMaximum": 3}, "3", "#/exclusiveMaximum"),
        ({**DRAFT_4, "maximum": 3, "exclusiveMaximum": True}, "3", "#/exclusiveMaximum"),
        ({"multipleOf": 0.01, "maximum": 0.05}, "0.07", "#/maximum"),
        ({"multipleOf": 0.01}, "0.071", "#/multipleOf"),
        ({"minLength": 2, "maxLength": 2}, '"🦊"', "#/minLength"),
        ({"pattern": r"^\d+$", "minLength": 9}, '"1x', "#/pattern"),
        ({"format": "date"}, '"2031-02-29"', "#/format"),
        ({"minItems": 2}, "[1]", "#/minItems"),
        ({"maxItems": 2}, "[1, 2,", "#/maxItems"),
        ({"prefixItems": [{}, STRING]}, "[1, 2]", "#/prefixItems/1/type"),
        ({"items": [{}], "additionalItems": False}, "[1, 2]", "#/additionalItems"),
        ({"items": {"enum": [1, True]}, "uniqueItems": True}, "[1, true, 1.0]", "#/uniqueItems"),
        ({"contains": STRING}, "[1]", "#/contains"),
        ({"contains": STRING, "minContains": 2}, '[""]', "#/minContains"),
        ({"contains": STRING, "maxContains": 1}, '["", ""]', "#/maxContains"),
        ({"contains": STRING, "unevaluatedItems": False}, '["", 1]', "#/unevaluatedItems"),
        ({"minProperties": 1}, "{}", "#/minProperties"),
        ({"maxProperties": 1}, '{"a": 1, "b": 2}', "#/maxProperties"),
        ({"propertyNames": {"maxLength": 1}}, '{"ab": 1}', "#/propertyNames/maxLength"),
        ({"patternProperties": {"a/": STRING}}, '{"a/b": 1}', "#/patternProperties/a~1/type"),
        ({"dependentRequired": {"a": ["b"]}}, '{"a": 1}', "#/dependentRequired"),
        (
            {"dependentSchemas": {"b": {"properties": {"a": STRING}}}},
            '{"a": 1, "b": 1}',
            "#/dependentSchemas/b/properties/a/type",
        ),
        ({"dependencies": {"a": {"required": ["b"]}}}, '{"a": 1}', "#/dependencies/a/required"),
        ({"items": {"$ref": "#/$defs/n"}, "$defs": {"n": INTEGER}}, "[[", "#/$defs/n/type"),
        ({"allOf": [{}, {"maximum": 1}]}, "2", "#/allOf/1/maximum"),
        ({"oneOf": [INTEGER, {"minimum": 0}]}, "1", "#/oneOf"),
        ({"not": {"const": 13}}, "13", "#/not"),
        ({"if": STRING, "then": {"maxLength": 0}, "else": INTEGER}, '"a"', "#/then/maxLength"),
        ({"if": STRING, "then": {"maxLength": 0}, "else": INTEGER}, "[]", "#/else/type"),
        (
            {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            '{"a": 1, "b": 2}',
            "#/unevaluatedProperties",
        ),
    ],
)
def test_a_keyword(schema, text, pointer):
    assert reason(schema, text).startswith(f"{pointer}: ")


def test_a_union_names_the_branch_that_the_text_had_chosen():
    def pet(kind):
        return {"properties": {"kind": {"const": kind}, "age": {"maximum": 9}}}

    assert reason({"oneOf": list(map(pet, "abcde"))}, '{"kind": "d", "age": 10}').splitlines() == [
        "#/oneOf: the object matches none of the branches",
        "  #/oneOf/3/properties/age/maximum: 10 is above the maximum of 9",
    ]


def test_a_format_that_would_have_to_fail_is_named():
    assert reason({"not": STRING | {"format": "date"}}, '"a"').splitlines() == [
        '#/not: "a" matches, for some validators, the schema that it must not',
        '  #/not/format: "a" does not have the format "date"',
    ]


def test_key_order_comes_with_its_hint_for_an_object_of_any_size():
    schema = {"items": {"properties": {f"k{n}": INTEGER for n in range(30)}}}
    text = '[{"k1": 1, "k2": 2}, {"k2": 2, "k1": 1}]'
    assert re.match('key order: the key "k1" .*key_order="any" lifts this$', reason(schema, text))
    schema["items"]["required"] = ["k1", "k2"]
    assert "since required keys follow" in reason(schema, text, key_order="required")


def test_other_options_are_named():
    assert 'whitespace="compact" allows none' in reason({}, "[1, 2]", whitespace="compact")
    assert reason({"items": {"maximum": 500}}, "[10e1]").endswith("takes 10e1 as 100")


class Order(BaseModel):
    size: str
    count: int | None = Field(None, le=9)


def test_a_type_a_file_and_a_pickle(tmp_path):
    (tmp_path / "order.json").write_text(json.dumps(Order.model_json_schema()))
    typed = Grammar.from_json_schema(Order)
    for grammar in (typed, Grammar.from_file(tmp_path / "order.json")):
        for same in (grammar, pickle.loads(pickle.dumps(grammar))):
            assert "#/properties/count/anyOf/0/maximum" in reason_of(same, '{"size":"","count":10}')
    assert reason_of(typed, '{"gift": 1, "size": ""}').startswith('undeclared key: the key "gift"')


def test_the_schema_is_judged_as_it_was_when_the_grammar_was_made():
    schema, other = {"$ref": "https://example.com/n"}, {"maximum": 1}
    grammar = Grammar.from_json_schema(schema, references={"https://example.com/n": other})
    schema["type"] = other["type"] = "string"
    assert reason_of(grammar, "2").startswith("https://example.com/n#/maximum: ")


def test_a_schema_that_pickle_cannot_copy_still_gives_a_grammar():
    grammar = pickle.loads(pickle.dumps(Grammar.from_json_schema(STRING | {"default": lambda: ""})))
    assert grammar.explain("1").splitlines()[-1] == 'expected "\\""'


def test_a_keyword_that_was_left_out_is_never_named():
    schema = {"uniqueItems": True, "minItems": 3, "prefixItems": [{"pattern": r"(.)\1"}]}
    with pytest.warns(UserWarning, match="not enforced"):
        grammar = Grammar.from_json_schema(schema, strict=False)
    assert reason_of(grammar, "[[], []]").startswith("#/minItems")
    assert reason_of(grammar, '["a", "a"').startswith("#/minItems")


def test_hostile_schemas_and_texts_come_to_an_end(limits):
    assert reason({"pattern": "^(a+)+$"}, dumps("a" * 500 + "b")).startswith("#/pattern")
    links = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in "ab"]} for n in range(60)}
    doubling = {"$ref": "#/$defs/0", "$defs": {**links, "60": INTEGER}}
    assert len(reason(doubling, "[]").splitlines()) == 8
    nested = Grammar.from_json_schema({"type": "array", "items": {"$ref": "#"}})
    assert reason_of(nested, "[" * 2000 + "1") == ""
    assert reason_of(nested, f"[{'1' * 5000}]").startswith("#/type")
    limits(expansion=500)
    assert reason_of(nested, "[" + "[]," * 500 + "1]") == ""


def test_a_reason_is_safe_for_a_terminal():
    assert reason({"const": "\x1b\x9b"}, '"\x9b"').isprintable()


def failing_keywords(errors):
    """The library's findings, each as a subschema's identity and a keyword."""
    for error in errors:
        yield id(error.schema), error.validator
        yield from failing_keywords(error.context)


def check_reasons(seed):
    """Fails if the jsonschema library does not bear a reason out."""
    rng, seen = Random(seed), Counter()
    maker = Maker(rng)
    schema = maker.document()
    try:
        grammar = Grammar.from_json_schema(schema)
    except GrammarError:
        return seen
    for _ in range(8):
        value = random_value(rng, 2, rng.choice([maker.kind] * 4 + [None]))
        if grammar.accepts(text := dumps(value)):
            continue
        with validators(schema) as both:
            failing = set(failing_keywords(e for each in both for e in each.iter_errors(value)))
        # What is said of a start of the text must hold for the whole of it too.
        cut = text[: rng.randrange(len(text)) + 1]
        for tried in {text, text if cut[-1].isdigit() else cut}:
            explanation = grammar.explain(tried)
            context = f"seed {seed}: {dumps(schema)}\n{text}\n{explanation}"
            assert "JSON syntax" not in explanation, context
            found = re.search(r"^reason: (#\S*|key order):", explanation, re.M)
            if not found:
                has_reason = re.search("^(reason|so far): ", explanation, re.M)
                assert has_reason or tried != text or not failing, context
            elif found[1] == "key order":
                seen["order"] += 1
                unordered = Grammar.from_json_schema(schema, key_order="any")
                assert unordered.explain(text).split()[0] != explanation.split()[0], context
            elif failing or '"ipv4"' not in dumps(schema):
                seen["keyword"] += 1
                assert is_borne_out(schema, found[1], failing), context
    return seen


def is_borne_out(schema, pointer, failing):
    for key in pointer.split("/")[1:]:
        parent, schema = schema, schema[int(key) if isinstance(schema, list) else key]
    if schema is False and (id(False), None) in failing:
        return True
    # The library reports what fails inside these under the keyword itself.
    if re.search("/unevaluated(Items|Properties)/", pointer):
        return any(str(keyword).startswith("unevaluated") for _, keyword in failing)
    aliases = {
        **dict.fromkeys(["minContains", "maxContains"], "contains"),
        "exclusiveMinimum": "minimum",
        "exclusiveMaximum": "maximum",
    }
    return not failing.isdisjoint((id(parent), each) for each in (key, aliases.get(key, key)))


def test_random_reasons_agree_with_the_jsonschema_library():
    seen = sum(map(check_reasons, range(100)), Counter())
    assert seen["keyword"] > 300 and seen["order"], seen
