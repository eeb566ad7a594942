"""Lets a Python type or a JSON Schema stand where a grammar is expected."""

import typing
from collections.abc import Mapping, Sequence
from typing import Any, Final

from transformers_cfg._grammar import Grammar

# Under the declared order, a model that begins with a later optional key loses the earlier ones.
KEY_ORDER: Final = "required"


def is_type_or_schema(value: Any) -> bool:
    """Whether this describes JSON. A class with a method of `TokenConstraint` does not."""
    has_method = any(callable(getattr(value, name, None)) for name in ("advance", "allowed_tokens"))
    if has_method and not hasattr(value, "__pydantic_core_schema__"):
        return False
    # These belong to a NewType, an alias from a `type` statement, and pydantic's TypeAdapter.
    marks = "__supertype__", "__value__", "validate_json"
    is_hint = typing.get_origin(value) or any(hasattr(value, mark) for mark in marks)
    return bool(is_hint) or isinstance(value, type | Mapping)


def is_factory(value: Any) -> bool:
    """Whether this makes a `TokenConstraint` for each sequence."""
    return callable(value) and not is_type_or_schema(value)


def with_grammars(values: Sequence[Any]) -> list[Any]:
    """The values, with a grammar for each type or schema. One that repeats is read only once."""
    grammars = {
        key: Grammar.from_json_schema(value, key_order=KEY_ORDER)
        for key, value in {id(value): value for value in values}.items()
        if is_type_or_schema(value)
    }
    return [grammars.get(id(value), value) for value in values]
