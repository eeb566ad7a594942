"""Containers, classes, aliases and unions, judged by pydantic in both directions."""

import collections
import dataclasses
import enum
import typing
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pydantic as p
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from type_oracle import check_both_ways
from typing_extensions import NotRequired, TypeAliasType, TypedDict

from transformers_cfg import Grammar

T = TypeVar("T")


class Level(enum.IntEnum):
    LOW, HIGH = 1, 2


class Kind(str, enum.Enum):
    CAT, DOG = "cat", "dog"


class Line(BaseModel):
    price: p.condecimal(gt=0, decimal_places=2)
    tags: set[str] = set()


class Invoice(BaseModel):
    due: p.NaiveDatetime
    lines: list[Line] = Field(min_length=1)


class Tree(BaseModel, Generic[T]):
    value: T
    children: list["Tree[T]"] = Field([], max_length=2)


class Spot(BaseModel, frozen=True):
    x: p.conint(ge=0, le=1) = 0
    extras: Any = None


class Short(BaseModel, str_max_length=2, str_strip_whitespace=True, str_min_length=1):
    names: dict[str, str]
    line: Line | None = None


class Strict(BaseModel, strict=True, extra="forbid"):
    when: date
    pair: tuple[int, Decimal]
    level: Level
    path: Path


class Open(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, p.PositiveInt]
    size: str = Field("", alias="Size")


class Camel(BaseModel, alias_generator=to_camel, populate_by_name=True, extra="forbid"):
    first_name: str
    last_name: str = ""
    born_on: date
    shoe_size: int
    hat_size: int


class Swapped(BaseModel, populate_by_name=True):
    a: int = Field(alias="b")
    b: str = Field(alias="a")


class Nested(BaseModel, extra="forbid"):
    first: int = Field(validation_alias=AliasPath("names", 1))
    last: bool = Field(validation_alias=AliasPath("names", -1))
    city: str = Field("", validation_alias=AliasPath("home", "city"))
    code: int = Field(validation_alias=AliasChoices("zip", AliasPath("post", "code")))


class Defaults(BaseModel, validate_default=True, arbitrary_types_allowed=True):
    good: int = 1
    bad: p.PositiveInt = 0
    empty: list[int] = Field(default_factory=list, min_length=1)
    action: typing.Callable[[], int] = int


@dataclasses.dataclass
class Point:
    x: p.FiniteFloat
    norm: float = dataclasses.field(init=False, default=0.0)


@p.dataclasses.dataclass(frozen=True, config={"extra": "forbid", "str_max_length": 1})
class Mark:
    sign: str = Field(alias="s")
    rest: tuple[Any, ...] = ()


class Film(TypedDict):
    title: Annotated[str, Field(alias="Title")]
    year: NotRequired[p.PositiveInt]


class Pair(NamedTuple):
    left: p.PositiveInt
    right: str = ""


class Cat(BaseModel, populate_by_name=True):
    pet_kind: Literal[Kind.CAT] = Field(Kind.CAT, alias="kind")
    lives: int = 9


class Dog(BaseModel, populate_by_name=True):
    pet_kind: Literal[Kind.DOG, "puppy"] = Field(Kind.DOG, alias="kind")


def kind_of(pet):
    tag = pet.get("kind", pet.get("pet_kind")) if isinstance(pet, dict) else pet.pet_kind
    return {"puppy": "dog"}.get(tag, tag)


def order(item: p.constr(min_length=1), *, count: p.PositiveInt = 1, **notes: date): ...


def by_position(first: int, /, *rest: bool): ...


Ladder = TypeAliasType("Ladder", "list[Ladder] | p.PositiveInt")
Pet = Annotated[Cat | Dog, Field(discriminator="pet_kind")]
Tagged = Annotated[Cat, p.Tag("cat")] | Annotated[Dog, p.Tag("dog")]
CAMEL = {"first_name": "A", "born_on": date(2000, 1, 1), "shoe_size": 1, "hat_size": 2}

CASES = [
    (Invoice, {"due": "2030-01-02T10:30", "lines": [{"price": "19.99", "tags": ["a", "b"]}]}),
    (Tree[p.PositiveInt], {"value": 1, "children": [{"value": 2}]}),
    (Ladder, [[1], 2]),
    (Short, {"names": {"a": "bc"}, "line": {"price": 1, "tags": ["long"]}}),
    (Strict, {"when": date.min, "pair": (1, Decimal(2)), "level": Level.LOW, "path": Path("a")}),
    (Open, {"Size": "L", "more": 1}),
    (Camel, CAMEL),
    (Swapped, {"a": "x", "b": 1}),
    (Nested,),
    (Defaults,),
    (Point, {"x": 1}),
    (Mark, {"s": "a"}),
    (Film, {"Title": "Up", "year": 2009}),
    (Pair, (1, "a")),
    (p.RootModel[list[p.PositiveInt]], [1]),
    (list[Pet], [{"kind": "cat"}, {"kind": "puppy"}]),
    (Annotated[Tagged, p.Discriminator(kind_of)], {"kind": "cat"}),
    (Annotated[Line | dict[str, int], Field(min_length=1)], {"a": 1}),
    (order,),
    (by_position,),
    (Any, {"a": [1, 2.5, None, "b", 10**30]}),
    (p.JsonValue, [{"a": True}]),
    (typing.Hashable, 1, "a"),
    (p.Json, '{"a":[1,"b"]}'),
    (p.Json[Line], '{"price":"1.50","tags":["a\\"b"]}'),
    (p.Json[dict[int, p.PositiveInt]], '{"1":2}'),
    (p.conlist(int, min_length=1, max_length=2), [1]),
    (tuple[()], ()),
    (tuple[int, str], (1, "a")),
    (Annotated[tuple[int, ...], Field(min_length=2)], (1, 2)),
    (Annotated[typing.Sequence[int], Field(max_length=1)], [1]),
    (Annotated[collections.deque[int], Field(min_length=1)], [1]),
    (typing.Iterable[int], [1]),
    (collections.OrderedDict[str, int], {"a": 1}),
    (collections.Counter[str], {"a": 1}),
    (collections.defaultdict[int, list[int]], {1: [2]}),
    (Annotated[typing.Mapping[str, int], Field(min_length=1, max_length=2)], {"a": 1}),
    (list[p.OnErrorOmit[int]], [1]),
    (set, {1, "a"}),
    (set[Spot],),
    (set[Mark],),
    (frozenset[frozenset[int]], frozenset([frozenset([1])])),
    (set[tuple[int, Any]], {(1, "a")}),
]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_a_type_both_ways(case):
    check_both_ways(*case)


@pytest.mark.parametrize("described", [Camel, Swapped, Nested, Open, Pet, Point], ids=range(6))
def test_undeclared_keys_in_any_order_are_never_taken_for_a_field(described):
    check_both_ways(described, additional_properties=True, key_order="any")


def test_a_branch_that_fails_a_shared_constraint_gets_no_text_of_another():
    grammar = Grammar.from_json_schema(Annotated[Line | dict[str, int], Field(min_length=1)])
    assert grammar.accepts('{"cost": 1}') and not grammar.accepts('{"price": 1}')


def test_each_name_of_a_field_is_taken():
    assert Grammar.from_json_schema(Camel).accepts(Camel(**CAMEL).model_dump_json())
    nested = Grammar.from_json_schema(Nested)
    assert nested.accepts('{"names": ["x", 1, true], "home": {"city": "Ys"}, "zip": 1}')
    assert nested.accepts('{"names": [0, 1, true], "post": {"code": 1}}')
    assert Grammar.from_json_schema(Defaults).accepts('{"bad": 1, "empty": [1]}')


# A type, two of its values, and two JSON texts that pydantic reads as one value.
HASHED = [
    (str, "a", "b", '"a"', r'"\u0061"'),
    (p.constr(to_lower=True), "a", "b", '"a"', '"A"'),
    (p.constr(strip_whitespace=True), "a", "b", '"a"', '"a "'),
    (int, 0, -1, "0", "-0"),
    (p.conint(ge=1, multiple_of=5), 5, 15, "5", "5"),
    (float, 1.0, -2.5, "0.0", "-0.0"),
    (p.confloat(ge=0), 1.0, 2.5, "9007199254740992", "9007199254740993"),
    (int | float, 1, 2, "1", "1.0"),
    (int | bool | None, 1, 2, "1", "true"),
    (bool, True, False, "true", "true"),
    (Level, 1, 2, "1", "1.0"),
    (Kind, "cat", "dog", '"cat"', '"cat"'),
    (Decimal, "1.5", "10", '"1.5"', '"1.50"'),
    (p.condecimal(ge=-1, decimal_places=2), "0", "0.25", '"0"', '"-0"'),
    (date, date.min, date.max, '"2030-01-01"', '"2030-01-01"'),
    (time, time(1), time(1, 0, 0, 5), '"10:30"', '"10:30:00"'),
    (datetime, datetime.min, datetime.max, '"2030-01-01T01:00:00Z"', '"2030-01-01T02:00:00+01:00"'),
    (timedelta, timedelta(0), timedelta(400, 1.5), '"PT1H"', '"PT60M"'),
    (
        uuid.UUID,
        *(uuid.UUID(int=n) for n in (1, 2)),
        *(f'"{c * 8}{"-0000" * 4}00000000"' for c in "aA"),
    ),
    (bytes, b"a", b"b", '"a"', '"a"'),
    (Path, "/a", "b/.c", '"a/b"', '"a//b"'),
    (IPv4Address, "1.1.1.1", "1.1.1.2", '"1.1.1.1"', '"1.1.1.1"'),
    (p.EmailStr, "a@b.co", "c@b.co", '"a@b.co"', '"a@B.co"'),
    (Any, "a", "b", "1", "true"),
]
NAMES = [f"{n}-{getattr(case[0], '__name__', 'union')}" for n, case in enumerate(HASHED)]


@pytest.mark.parametrize(("key", "one", "other", "text", "same"), HASHED, ids=NAMES)
def test_keys_and_items_that_min_length_counts_differ_as_values(key, one, other, text, same):
    check_both_ways(dict[key, bool], {one: True, other: False})
    items = check_both_ways(p.conset(key, min_length=2), [one, other])
    assert not items.accepts(f"[{text},{same}]")
    keys = check_both_ways(
        Annotated[dict[key, bool], Field(min_length=2)], {one: True, other: True}
    )
    if key is not Any:
        text, same = (each.strip('"') for each in (text, same))
        assert not keys.accepts(f'{{"{text}":true,"{same}":true}}')


def test_frozen_models_that_min_length_counts_write_their_defaults():
    grammar = check_both_ways(p.conset(Spot, min_length=2))
    assert grammar.accepts('[{"x":0,"extras":1},{"x":1,"extras":1}]')
    assert not grammar.accepts('[{"extras":1},{"x":0,"extras":1}]')


def test_a_type_alias_follows_the_outermost_model():
    words = TypeAliasType("Words", list[str])
    inner = p.create_model("Inner", words=(words, ...))
    fields = {"words": (words, ...), "inner": (inner, ...)}
    check_both_ways(p.create_model("Outer", __config__={"str_max_length": 1}, **fields))


def test_the_configuration_of_an_adapter_holds():
    check_both_ways(TypeAdapter(list[Film], config={"str_max_length": 1}), [{"Title": "a"}])
