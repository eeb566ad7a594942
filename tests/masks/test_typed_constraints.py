"""Tells a class of constraints from a Python type, where either may be given."""

from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import NamedTuple

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from transformers_cfg import Grammar, GrammarError, Vocabulary
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._masks.typed import as_constraint, is_factory

VOCABULARY = Vocabulary([None, b"a", b"b"], eos_token_ids=0)


def give_methods(constraint):
    constraint.allowed_tokens, constraint.advance = lambda: [2], lambda token_id: None


class Late:
    def __init__(self):
        give_methods(self)


@dataclass
class LateWithFields:
    count: int = 0

    def __post_init__(self):
        give_methods(self)


class LateInSlots(Late):
    __slots__ = ("advance", "allowed_tokens")


class ModelWithMethods(BaseModel):
    def allowed_tokens(self):
        return [2]

    def advance(self, token_id):
        pass


@pytest.mark.parametrize("cls", [Late, LateWithFields, LateInSlots, ModelWithMethods])
def test_an_adapter_takes_any_class_that_makes_constraints(cls):
    assert SequenceState.start(as_constraint(cls), VOCABULARY).allowed_tokens() == [2]


@pytest.mark.parametrize("cls", [LateInSlots, ModelWithMethods])
def test_a_class_that_names_both_methods_is_a_factory_everywhere(cls):
    assert is_factory(cls)


def test_a_plain_class_is_not_instantiated_early():
    made = []

    class Counted(Late):
        def __init__(self):
            made.append(self)

    assert as_constraint(Counted) is Counted
    assert not made


@dataclass
class WithDefault:
    advance: int = 0


@dataclass
class Required:
    count: int


class Model(BaseModel):
    count: int = 0


class Keys(TypedDict):
    count: int


class Pair(NamedTuple):
    count: int = 0


@pytest.mark.parametrize(
    "cls", [WithDefault, Required, Model, Keys, Pair, Enum("Letter", "A B"), int, str, list, date]
)
def test_a_type_is_still_read_as_one(cls):
    assert isinstance(as_constraint(cls), Grammar)


def test_a_class_that_is_neither_is_refused_at_once():
    class NeedsName:
        def __init__(self, name):
            pass

    @dataclass
    class HasOpaqueField:
        part: Late | None = None

    for cls in (NeedsName, HasOpaqueField):
        with pytest.raises(GrammarError, match="pydantic cannot describe"):
            as_constraint(cls)
