"""What a type's grammar refuses, and what the user says about a type's JSON Schema."""

import enum
import pickle
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from ipaddress import IPv6Address
from typing import Annotated, Literal

import annotated_types as at
import pydantic as p
import pytest
from pydantic import BaseModel, Field, TypeAdapter, WithJsonSchema, create_model
from pydantic.alias_generators import to_snake
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

from transformers_cfg import Grammar, GrammarError, tool_grammar


class Mutable(BaseModel):
    x: int


class Plain(enum.Enum):
    A = "a"


def invoice_with(price):
    line = create_model("Line", price=(price, ...))
    return create_model("Invoice", lines=(list[line], ...))


@pytest.mark.parametrize(
    ("described", "reason", "loose"),
    [
        (p.FilePath, "which paths exist", '"a"'),
        (p.ImportString, "what can be imported", '"a"'),
        (p.constr(min_length=1, pattern=re.compile(r"(.)\1")), "back-reference", '"ab"'),
        (Annotated[p.PositiveInt, at.Predicate(lambda n: n % 2)], "constraint predicate", "2"),
        (Annotated[str, p.AfterValidator(int), Field(gt=0)], "constraint gt", '"a"'),
        (Annotated[int | float, Field(multiple_of=0.1)] | None, "x % 0.1", "0.25"),
        (p.conint(multiple_of=123457), "too many digits", "1"),
        (set[Mutable], "frozen=True", '[{"x": 1}]'),
        (set[list[int]], "not hashable", "[[1]]"),
        (p.conset(IPv6Address, min_length=2), "the same value", '["::1", "::01"]'),
        (p.Json[p.conset(str, min_length=2)], "inside Json", '"a"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_and_strict_false_warns(described, reason, loose):
    message = rf"Invoice\.lines\[\]\.price.*{re.escape(reason)}"
    with pytest.raises(GrammarError, match=f"^{message}.*strict=False"):
        Grammar.from_json_schema(invoice_with(described))
    with pytest.warns(UserWarning, match=message):
        grammar = Grammar.from_json_schema(invoice_with(described), strict=False)
    assert grammar.accepts(f'{{"lines": [{{"price": {loose}}}]}}')
    assert not grammar.accepts('{"lines": [{}]}')


@pytest.mark.parametrize(
    "described",
    [
        Callable,
        type[int],
        p.conint(gt=1, lt=2),
        p.condate(gt=date.max),
        p.constr(pattern="^a$", min_length=2),
        p.conset(bool, min_length=3),
        Annotated[tuple[int, int], Field(min_length=3)],
    ],
    ids=range(7),
)
def test_a_type_with_no_json_value_is_an_error_unless_it_can_be_left_out(described):
    order = create_model("Order", line=(create_model("Line", price=(described, ...)), ...))
    with pytest.raises(GrammarError, match=r"^Order\.line\.price: "):
        Grammar.from_json_schema(order, strict=False)
    assert Grammar.from_json_schema(list[described | None]).accepts("[null]")


def test_constants_that_pydantic_cannot_read_are_a_last_resort():
    message = r"Invoice\.lines\[\]\.price: pydantic accepts none"
    with pytest.raises(GrammarError, match=message):
        Grammar.from_json_schema(invoice_with(Literal[Plain.A]))
    with pytest.warns(UserWarning, match=message):
        grammar = Grammar.from_json_schema(invoice_with(Literal[Plain.A]), strict=False)
    assert grammar.accepts('{"lines": [{"price": "a"}]}')
    assert not Grammar.from_json_schema(Literal[Plain.A] | None, strict=False).accepts('"a"')


def test_a_validator_of_pydantic_extra_types_warns():
    mac_address = pytest.importorskip("pydantic_extra_types.mac_address")
    with pytest.warns(UserWarning, match=r"lines\[\]\.price: .*pydantic-extra-types"):
        Grammar.from_json_schema(invoice_with(mac_address.MacAddress))


@pytest.mark.parametrize("key", [tuple[int, int], Literal[1, 2], Mutable], ids=range(3))
def test_a_dict_whose_keys_cannot_be_strings_is_empty_with_a_warning(key):
    with pytest.warns(UserWarning, match=r"price\.keys\(\): .*always written empty"):
        grammar = Grammar.from_json_schema(invoice_with(dict[key, int]))
    assert grammar.accepts('{"lines": [{"price": {}}]}')
    assert not grammar.accepts('{"lines": [{"price": {"1": 1}}]}')


@pytest.mark.parametrize("change", [{"type": "quaternion"}, {"prime": True}])
def test_an_unknown_kind_or_constraint_is_refused(change):
    adapter = TypeAdapter(int)
    adapter.core_schema = {**adapter.core_schema, **change}
    with pytest.raises(GrammarError, match=r"quaternion|prime"):
        Grammar.from_json_schema(adapter)


def test_a_tool_gets_the_same_guarantee():
    def pay(amount: p.condecimal(decimal_places=2)): ...
    def read(path: p.FilePath): ...

    call = '<tool_call>{"name": "pay", "arguments": {"amount": 1.25%s}}</tool_call>'
    assert tool_grammar([pay]).accepts(call % "") and not tool_grammar([pay]).accepts(call % "5")
    with pytest.raises(GrammarError, match=r"the tool 'read': read\.path: "):
        tool_grammar([read])


def test_a_pickled_grammar_still_explains():
    grammar = pickle.loads(pickle.dumps(Grammar.from_json_schema(invoice_with(p.HttpUrl))))
    reason = grammar.explain('{"lines": [{"price": "none:"}]}').splitlines()[-1]
    assert reason.startswith("reason: #/$defs/Line/properties/price/format: ")


class Code(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return handler(str)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        return {**handler(schema), "enum": ["EUR", "USD"]}


class Length:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        parse = core_schema.no_info_plain_validator_function(len)
        return core_schema.chain_schema([handler(str), parse, handler(int)])


class Hidden(BaseModel):
    size: int = Field(json_schema_extra={"enum": [1, 2]}, gt=1)
    secret: SkipJsonSchema[str] = ""


class Needed(BaseModel):
    key: SkipJsonSchema[int]


class Supplied(Needed):
    @p.model_validator(mode="before")
    @classmethod
    def add_key(cls, data):
        return data | {"key": 1}


class Closed(BaseModel, json_schema_extra={"additionalProperties": False}):
    size: int


def require_all_but_notes(schema):
    del schema["properties"]["notes"]
    schema["required"] = list(schema["properties"])


class Edited(BaseModel, json_schema_extra=require_all_but_notes, populate_by_name=True):
    size: int = Field(1, alias="Size")
    notes: str = ""


@pytest.mark.parametrize(
    ("described", "good", "bad"),
    [
        (Length, '"abc"', "3"),
        (Code, '"EUR"', '"a"'),
        (Hidden, '{"size": 2}', '{"size": 1}'),
        (Hidden, '{"size": 2}', '{"size": 3}'),
        (Hidden, '{"size": 2}', '{"size": 2, "secret": ""}'),
        (Needed, '{"key": 1}', "{}"),
        (Supplied, "{}", '{"key": 1}'),
        (Closed, '{"size": 1}', '{"size": 1, "more": 1}'),
        (Edited, '{"Size": 2}', "{}"),
        (Edited, '{"size": 2}', '{"size": 2, "notes": ""}'),
        (Annotated[Mutable, p.BeforeValidator(Mutable.model_validate)], '{"x": 1}', "{}"),
        (Annotated[int, p.AfterValidator(TypeAdapter(int).validate_python)], "1", "null"),
        (Annotated[str, p.AfterValidator(to_snake)], '"aB"', "1"),
        (int | SkipJsonSchema[None], "1", "null"),
        (Annotated[int, WithJsonSchema({"type": "string"})], "1", '"a"'),
        (Annotated[p.PositiveInt, WithJsonSchema({"type": "number", "maximum": 5})], "5", "0"),
        (Annotated[int, p.BeforeValidator(len), WithJsonSchema({"type": "string"})], '"a"', "1"),
        (Annotated[int, p.BeforeValidator(len, json_schema_input_type=str)], '"a"', "1"),
        (Annotated[Decimal, p.PlainValidator(Decimal), WithJsonSchema({"const": "1"})], '"1"', "2"),
        (Annotated[int, p.PlainValidator(lambda value: value), Field(gt=0)], "1", "0"),
        (Annotated[Literal[Plain.A], p.BeforeValidator(Plain)], '"a"', '"b"'),
    ],
    ids=range(21),
)
def test_what_the_user_says_about_the_schema_counts(described, good, bad):
    grammar = Grammar.from_json_schema(described)
    TypeAdapter(described).validate_json(good)
    assert grammar.accepts(good) and not grammar.accepts(bad)
