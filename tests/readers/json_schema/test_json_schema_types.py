import datetime
import enum
import typing
import uuid
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import Annotated, Any, Literal

import pydantic
import pytest
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from random_schemas import WALKER

from transformers_cfg import Grammar, GrammarError


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Point:
    x: int
    y: float = 0.0


class Film(typing_extensions.TypedDict):
    title: str
    year: typing_extensions.NotRequired[int]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    good_boy: bool = Field(alias="goodBoy")


class Tree(BaseModel):
    label: str = Field(max_length=3, pattern="^[a-c]+$")
    children: list["Tree"] = []


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    x: int


@pytest.mark.parametrize(
    ("described", "good", "bad"),
    [
        (Colour, '"red"', '"RED"'),
        (Point, '{"x": 1, "y": 2.5}', '{"x": 1, "z": 2}'),
        (Film, '{"title": "Up"}', '{"year": 2009}'),
        (Tree, '{"label": "a", "children": [{"label": "bc"}]}', '{"label": "d"}'),
        (Open, '{"x": 1, "y": []}', '{"y": []}'),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind": "cat"}', '{"lives": 3}'),
        (list[Dog], '[{"goodBoy": true}]', '[{"good_boy": true}]'),
        (Literal["a", 1, None], "1", "2"),
        (int | None, "null", "1.5"),
        (tuple[int, str], '[1, "a"]', "[1]"),
        (set[Colour], '["green", "red"]', '["red", "red"]'),
        (dict[str, Any], '{"any": {"key": 1}}', "[]"),
        (dict[int, bool], '{"-12": true}', '{"a": true}'),
        (dict[Colour, int], '{"red": 1}', '{"blue": 1}'),
        (dict[Annotated[str, Field(pattern="^x")], int], '{"xy": 1}', '{"y": 1}'),
        (dict[Literal["a", "b"], int], '{"b": 1}', '{"c": 1}'),
        (dict[Annotated[str, Field(max_length=2)], int], '{"ab": 1}', '{"abc": 1}'),
        (dict[uuid.UUID, int], f'{{"{uuid.UUID(int=1)}": 1}}', '{"a": 1}'),
        (Annotated[typing.Sequence[int], Field(max_length=2)], "[1, 2]", "[1, 2, 3]"),
        (Annotated[deque[int], Field(max_length=2)], "[1, 2]", "[1, 2, 3]"),
        (Annotated[deque[int], Field(min_length=2)], "[1, 2]", "[1]"),
        (datetime.datetime, '"2031-01-02T03:04:05Z"', '"2031-02-30T03:04:05Z"'),
        (Decimal, '"1.50"', '"a"'),
        (Annotated[Decimal, Field(gt=0)], "1.50", '"-1"'),
        (pydantic.UUID4, f'"{uuid.UUID(int=1, version=4)}"', f'"{uuid.UUID(int=1, version=1)}"'),
        (TypeAdapter(list[bool]), "[true]", "[1]"),
    ],
)
def test_pydantic_reads_what_the_grammar_of_a_type_writes(described, good, bad):
    grammar, rng = Grammar.from_json_schema(described), Random(0)
    assert grammar.accepts(good) and not grammar.accepts(bad)
    adapter = described if isinstance(described, TypeAdapter) else TypeAdapter(described)
    texts = list(filter(None, (WALKER.walk(grammar, rng) for _ in range(30))))
    assert len(texts) > 15
    for text in texts:
        adapter.validate_json(text)


def test_the_typed_dict_of_the_standard_library_works_in_every_python():
    class Inner(typing.TypedDict, total=False):
        n: int

    class Outer(typing.TypedDict):
        inner: list[Inner] | None

    grammar = Grammar.from_json_schema(list[Outer])
    assert grammar.accepts('[{"inner": [{}, {"n": 1}]}]')
    assert not grammar.accepts("[{}]") and not grammar.accepts('[{"inner": [{"n": ""}]}]')


def test_undeclared_keys_can_be_turned_on():
    assert Grammar.from_json_schema(Point, additional_properties=True).accepts('{"x":1,"z":2}')


def test_a_type_that_pydantic_cannot_describe():
    with pytest.raises(GrammarError, match=r"pydantic cannot describe .*Random"):
        Grammar.from_json_schema(Random)
