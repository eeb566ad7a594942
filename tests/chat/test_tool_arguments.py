"""Which keys a tool's arguments may have, however its schema is put together."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel

from transformers_cfg import GrammarError, tool_grammar

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
INTEGER = {"type": "integer"}


def keys(*names, **more):
    return {"properties": dict.fromkeys(names, INTEGER), **more}


def variant(number, **more):
    properties = {"kind": {"const": number}, f"k{number}": INTEGER}
    return {"type": "object", "properties": properties, "required": ["kind"], **more}


def taker(schema, **options):
    grammar = tool_grammar([{"name": "f", "parameters": schema}], **options)
    return lambda arguments: grammar.accepts(
        f"<tool_call>{json.dumps({'name': 'f', 'arguments': arguments})}</tool_call>"
    )


class Node(BaseModel):
    id: int
    next: "Node | None" = None


class Cat(BaseModel):
    lives: int
    kind: Literal["cat"]


class Dog(BaseModel):
    tricks: int
    kind: Literal["dog"]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: int
    next: "Open | None" = None


PET = RootModel[Annotated[Cat | Dog, Field(discriminator="kind")]].model_json_schema()

# A schema, arguments that it takes, and arguments that it does not take although they are valid.
CLOSED = {
    "$ref": ({"$ref": "#/$defs/a", "$defs": {"a": keys("id")}}, [{"id": 1}], []),
    "an anchor": ({"$ref": "#a", "$defs": {"a": keys("id", **{"$anchor": "a"})}}, [{"id": 1}], []),
    "allOf": ({"allOf": [keys("id"), keys("b")], **keys("c")}, [{"id": 1, "b": 2, "c": 3}], []),
    "anyOf": (
        {"anyOf": [keys("id"), keys("b")]},
        [{"id": 1}, {"b": 1}, {"id": 1, "b": 2}],
        [{"id": 1, "b": "x"}],
    ),
    "anyOf of required keys": (
        keys("id", anyOf=[{"required": ["id"]}, {"required": ["b"]}]),
        [{"id": 1}, {"b": "x"}],
        [],
    ),
    "oneOf": (
        {"oneOf": [variant(0), variant(1)]},
        [{"kind": 0, "k0": 1}, {"kind": 1, "k1": 1}],
        [{"kind": 0, "k1": 1}],
    ),
    "if": (
        {"if": {"properties": {"id": {"const": 1}}}, "then": keys("a"), "else": keys("b")},
        [{"id": 1, "a": 1}, {"b": 1, "id": 2}],
        [{"id": 1, "b": 1}],
    ),
    "dependentSchemas": (
        keys("id", dependentSchemas={"id": keys("b")}),
        [{"id": 1, "b": 2}],
        [{"b": 2}],
    ),
    "dependentRequired": (keys("id", dependentRequired={"id": ["b"]}), [{"id": 1, "b": 2}], []),
    "patterns": ({"patternProperties": {"^x": INTEGER}}, [{"x1": 1}], []),
    "patterns in a branch": (
        keys("id", anyOf=[{"patternProperties": {"^x": INTEGER}}]),
        [{"id": 1, "x1": 1}],
        [],
    ),
    "one closed branch": (
        {"anyOf": [keys("a", additionalProperties=False), keys("id")]},
        [{"a": 1}, {"id": 1}],
        [],
    ),
    "a recursive root": (
        {"properties": {"id": INTEGER, "next": {"$ref": "#"}}},
        [{"id": 1, "next": {"id": 2, "next": {}}}],
        [],
    ),
    "a root that recurses to other types": (
        {"anyOf": [INTEGER, {"type": "object", "properties": {"neg": {"$ref": "#"}}}]},
        [{"neg": {"neg": 1}}],
        [],
    ),
    "draft 7": (
        {"$schema": DRAFT_7, "$ref": "#/definitions/a", "definitions": {"a": keys("id")}},
        [{"id": 1}],
        [1, "text"],
    ),
    "draft 4": (
        keys("id", dependencies={"id": keys("b")}, **{"$schema": DRAFT_4}),
        [{"id": 1, "b": 2}],
        [{"b": 2}],
    ),
    "a recursive model": (Node.model_json_schema(), [{"id": 1, "next": {"id": 2}}], []),
    "a union of models": (
        PET,
        [{"lives": 9, "kind": "cat"}, {"tricks": 1, "kind": "dog"}],
        [{"lives": 9, "kind": "cat", "tricks": 1}],
    ),
    "many branches": (
        {"anyOf": [keys(f"k{n}") for n in range(12)]},
        [{"k11": 1}, {"k0": 1, "k5": 2}],
        [],
    ),
    "very many branches": (
        {"oneOf": [variant(n) for n in range(300)]},
        [{"kind": 299, "k299": 1}],
        [{"kind": 0, "k1": 1}],
    ),
}


@pytest.mark.parametrize("name", CLOSED)
def test_only_listed_keys_are_taken(name):
    schema, taken, refused = CLOSED[name]
    takes = taker(schema)
    for arguments in taken:
        assert takes(arguments)
        assert not takes({**arguments, "bogus": 2})
    assert not any(map(takes, refused))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"patternProperties": {"^_": False}},
        {"allOf": [keys("id")], "additionalProperties": True},
        {"allOf": [keys("id")], "unevaluatedProperties": INTEGER},
        {"allOf": [keys("id", additionalProperties=INTEGER)]},
        {"$schema": DRAFT_7, "$ref": "#/$defs/a", "$defs": {"a": keys("id")}}
        | {"additionalProperties": True},
        Open.model_json_schema(),
    ],
)
def test_a_schema_can_allow_other_keys(schema):
    assert taker(schema)({"id": 1, "bogus": 2})


@pytest.mark.parametrize("count", [2, 40])
def test_a_branch_allows_other_keys_only_for_itself(count):
    branches = [variant(0, additionalProperties=INTEGER), *map(variant, range(1, count))]
    takes = taker({"oneOf": branches})
    assert takes({"kind": 0, "bogus": 2})
    assert not takes({"kind": 0, "bogus": "x"})
    assert not takes({"kind": 1, "bogus": 2})


def test_nested_objects_follow_their_own_schema():
    takes = taker({"allOf": [{"properties": {"inner": keys("id")}}]})
    assert takes({"inner": {"id": 1, "other": 2}})


def test_a_negated_root_lets_nothing_invalid_in():
    takes = taker({"properties": {"a": {"not": {"$ref": "#"}}, "id": INTEGER}})
    assert takes({"a": {"id": "x"}})
    assert not takes({"a": {"bogus": 1}})
    assert not takes({"a": 1})


def test_the_options_of_the_reader_hold():
    schema, references = {"$ref": "urn:a"}, {"urn:a": keys("id")}
    takes = taker(schema, references=references)
    assert takes({"id": 1})
    assert not takes({"id": 1, "bogus": 2})
    assert taker(schema, references=references, additional_properties=True)({"bogus": 2})
    with pytest.warns(UserWarning, match="not enforced"):
        assert taker(keys("id", **schema), strict=False)({"id": 1, "from_there": 2})


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"allOf": [{"properties": {"a": {"type": "txt"}}}]}, "'f': #/allOf/0/properties/a/type"),
        ({"$ref": "#/$defs/a"}, r"'f': #/\$ref: there is no"),
        ({"anyOf": 1, "properties": []}, "'f': #/properties: this must be an object"),
        (keys("a", allOf=[{"$ref": "#"}]), "refers to itself"),
    ],
)
def test_a_mistake_is_reported_at_its_place(schema, message):
    with pytest.raises(GrammarError, match=message):
        taker(schema)


def test_a_warning_points_into_the_tools_own_schema():
    schema = {"allOf": [{"properties": {"a": {"type": "string", "pattern": r"(.)\1"}}}]}
    with pytest.warns(UserWarning, match=r"\s#/allOf/0/properties/a/pattern"):
        taker(schema, strict=False)


def test_a_pointer_under_an_inner_id_is_tried_from_the_tools_root():
    inner = {"$id": "inner", "$ref": "#/$defs/number"}
    takes = taker({"allOf": [{"properties": {"a": inner}}], "$defs": {"number": INTEGER}})
    assert takes({"a": 1}) and not takes({"a": ""})


def test_a_dynamic_anchor_of_the_tools_root_wins():
    base = {"$id": "base", "$dynamicAnchor": "node", "properties": {"a": {"$dynamicRef": "#node"}}}
    takes = taker(keys("id") | {"$dynamicAnchor": "node", "$ref": "base", "$defs": {"base": base}})
    assert takes({"a": {"id": 1}}) and not takes({"a": {"id": ""}})
