"""Output is valid whether or not the validator asserts formats."""

import json
from collections import Counter
from random import Random

import pytest
from random_schemas import WALKER
from schema_oracle import dumps, validator_for

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._readers.json_schema.text.formats import FORMATS

ID, DAY, ADDRESS = "123e4567-e89b-42d3-a456-426614174000", "2028-02-29", "10.0.0.1"
UUID, DATE, STRING = {"format": "uuid"}, {"format": "date"}, {"type": "string"}


def having(key, schema):
    return {"type": "object", "properties": {key: schema}, "required": [key]}


# With each schema, the values that it takes and those that some validator refuses.
DECISIONS = {
    "oneOf": (
        {"oneOf": [having("page", STRING | UUID), having("table", STRING | UUID)]},
        [{"table": ID}, {"table": ID, "page": 1}],
        [{"table": ID, "page": ""}, {"page": "", "table": ID}],
    ),
    "not": ({"not": STRING | DATE}, [1], ["", DAY]),
    "not, of a constant": ({"enum": ["a", DAY, 1], "not": STRING | DATE}, [1], ["a", DAY]),
    "not, failed by a length": ({"not": DATE | {"minLength": 2}}, ["a"], ["ab", DAY]),
    "not twice": ({"not": {"not": DATE}}, [DAY], ["a"]),
    "not oneOf": ({"not": {"oneOf": [DATE, STRING]}}, [DAY], ["a", 1]),
    "if": (
        {"if": DATE, "then": {"pattern": "^2"}, "else": {"maxLength": 1}},
        [DAY, "2"],
        ["a", "22", "1028-02-29"],
    ),
    "if, through a reference": (
        {"if": {"$ref": "#/$defs/d"}, "then": {"maxLength": 1}, "$defs": {"d": DATE}},
        ["a"],
        ["ab", DAY],
    ),
    "if, for a required key": (
        {"if": having("a", DATE), "then": {"required": ["b"]}},
        [{}, {"a": "", "b": 1}],
        [{"a": ""}, {"a": DAY}],
    ),
    "not if": (
        {"not": {"if": DATE, "then": {"pattern": "^2"}, "else": {"maxLength": 1}}},
        ["ab", "1028-02-29"],
        ["a", "22", DAY],
    ),
    "maxContains": (
        {"contains": STRING | DATE, "maxContains": 1},
        [[DAY, 1]],
        [[DAY, "a"], ["a"]],
    ),
    "not contains": ({"not": {"contains": STRING | DATE}}, [[1]], [["a"], [DAY]]),
    "not propertyNames": (
        {"not": {"propertyNames": DATE | {"minLength": 1}}},
        [{"": 1}],
        [{"a": 1}],
    ),
    "not propertyNames, failed by a count": (
        {"not": {"propertyNames": DATE, "maxProperties": 0}},
        [{"a": 1}],
        [{}],
    ),
    "not propertyNames, failed by a value": (
        {"not": {"propertyNames": DATE, "additionalProperties": STRING}},
        [{"a": 1}],
        [{"a": ""}],
    ),
    "unevaluatedProperties": (
        {"if": having("a", DATE), "else": {"properties": {"a": {}, "b": {}}}}
        | {"unevaluatedProperties": False},
        [{"a": DAY}, {"b": 1}],
        [{"a": "", "b": 1}],
    ),
    "not unevaluatedItems": (
        {"not": {"anyOf": [{"prefixItems": [STRING | DATE]}, {}], "unevaluatedItems": False}},
        [[1], [DAY, 1]],
        [["a"], [DAY]],
    ),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_failed_format_decides_nothing(name):
    schema, good, bad = DECISIONS[name]
    grammar, is_valid = Grammar.from_json_schema(schema, key_order="any"), validator_for(schema)
    assert list(filter(is_valid, good + bad)) == good
    assert [value for value in good + bad if grammar.accepts(dumps(value))] == good


@pytest.mark.parametrize("name", FORMATS)
def test_no_string_fails_a_format(name):
    with pytest.raises(GrammarError, match=r"^#/not/format: no value .* ignore formats"):
        Grammar.from_json_schema(STRING | {"not": {"format": name}})


@pytest.mark.filterwarnings("ignore:.*no value is ever written")
def test_the_error_names_a_format_deep_inside():
    address = STRING | {"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}
    with pytest.raises(
        GrammarError, match=r"^#/properties/a/properties/b/oneOf/\d/format: .*anyOf"
    ):
        Grammar.from_json_schema(having("a", having("b", address)))


VERSIONS = STRING | {"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}


def test_a_property_that_formats_leave_empty_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match=r"^#/properties/a: .*#/properties/a/oneOf/\d/format"):
        grammar = Grammar.from_json_schema({"properties": {"a": VERSIONS}})
    assert grammar.accepts("{}") and not grammar.accepts('{"a":"::1"}')
    assert "key order" not in grammar.explain('{"a":"::1"}')


def test_without_strict_formats_tell_strings_apart():
    schema = {"properties": {"a": VERSIONS, "b": {"maximum": 1}}}
    with pytest.warns(UserWarning, match=r"may not validate:\s+#/properties/a/oneOf/\d/format"):
        grammar = Grammar.from_json_schema(schema, strict=False)
    values = ["::1", ADDRESS, "a"]
    assert [value for value in values if grammar.accepts(dumps({"a": value}))] == values[:2]
    assert "reason: #/properties/b/maximum" in grammar.explain('{"a":"::1","b":2}')


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strict", [True, False])
def test_a_branch_that_has_other_values_loses_nothing_to_strict(strict):
    schema, _, bad = DECISIONS["oneOf"]
    grammar = Grammar.from_json_schema(schema, strict=strict)
    assert not any(grammar.accepts(dumps(value)) for value in bad)


def test_an_item_without_the_format_does_not_count_for_contains():
    listing = {"items": {"enum": ["a@", "a@b"]}, "contains": {"format": "email"}}
    grammar = Grammar.from_json_schema(listing)
    assert grammar.accepts('["a@","a@b"]') and not grammar.accepts('["a@"]')


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    if not depth or rng.random() < 0.15:
        plain = [STRING, {"minLength": 2}, {"enum": ["a", DAY, ADDRESS, 1]}, {}]
        return rng.choice(plain) | rng.choice([DATE, {"format": "ipv4"}, {}])
    return rng.choice(
        [
            lambda: {rng.choice(["oneOf", "oneOf", "anyOf", "allOf"]): [inner(), inner()]},
            lambda: {"not": inner()},
            lambda: {
                key: inner() for key in ["if", *rng.sample(["then", "else"], rng.randint(1, 2))]
            },
            lambda: {"contains": inner(), "minContains": rng.randrange(2), "maxContains": 1},
            lambda: having(rng.choice("ab"), inner()),
            lambda: {rng.choice(["propertyNames", "additionalProperties", "items"]): inner()},
            lambda: {"anyOf": [having("a", inner()), inner()], "unevaluatedProperties": False},
            lambda: {"contains": inner(), "unevaluatedItems": inner()},
        ]
    )()


@pytest.mark.filterwarnings("ignore:.*no value is ever written")
def test_random_schemas_with_formats_and_their_walks():
    scalars, seen = ["", "a", "ab", DAY, ADDRESS, 1], Counter()
    for seed in range(200):
        rng = Random(seed)
        schema = random_schema(rng, 3)
        try:
            grammar = Grammar.from_json_schema(schema)
        except GrammarError:
            continue
        values = [*scalars, *(rng.sample(scalars, n % 3) for n in range(9))]
        values += (
            {k: rng.choice(scalars) for k in rng.sample(["a", "b", DAY], n % 3)} for n in range(9)
        )
        texts = {
            "listed": filter(grammar.accepts, map(dumps, values)),
            "walks": filter(None, (WALKER.walk(grammar, rng, steps=80) for _ in range(4))),
        }
        for kind, found in texts.items():
            for text in found:
                assert validator_for(schema)(json.loads(text)), (seed, schema, text)
                seen[kind] += 1
    assert seen["listed"] > 1000 and seen["walks"] > 400
