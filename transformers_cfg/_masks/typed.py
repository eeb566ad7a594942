"""Reads a `grammar` argument: a Grammar, a type, a schema or a factory of constraints."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Final

from transformers_cfg._grammar import Grammar

# Under the declared order, a model that begins with a later optional key loses the earlier ones.
KEY_ORDER: Final = "required"
_METHODS = "advance", "allowed_tokens"


def is_type_or_schema(value: Any) -> bool:
    """Whether this describes JSON. A class with a method of `TokenConstraint` does not."""
    if all(hasattr(value, name) for name in _METHODS):  # also as slots or placeholders
        return False
    has_method = any(callable(getattr(value, name, None)) for name in _METHODS)
    if has_method and not hasattr(value, "__pydantic_core_schema__"):
        return False
    # These belong to a NewType, an alias from a `type` statement, and pydantic's TypeAdapter.
    marks = "__supertype__", "__value__", "validate_json"
    is_hint = typing.get_origin(value) or any(hasattr(value, mark) for mark in marks)
    return bool(is_hint) or isinstance(value, type | Mapping)


def is_factory(value: Any) -> bool:
    """Whether this makes a `TokenConstraint` for each sequence."""
    return callable(value) and not is_type_or_schema(value)


def is_factory_for_adapter(value: Any) -> bool:
    """Like `is_factory`, and also true of a class whose objects get their methods when made.

    `constrain` and `GrammarFilter` take such a class, whereas `generate` reads it as a type.
    """
    return is_factory(value) or (isinstance(value, type) and _may_make_constraints(value))


def with_grammars(values: Sequence[Any]) -> list[Any]:
    """The values, with a grammar for each type or schema. One that repeats is read only once."""
    grammars = {
        key: Grammar.from_json_schema(value, key_order=KEY_ORDER)
        for key, value in {id(value): value for value in values}.items()
        if is_type_or_schema(value)
    }
    return [grammars.get(id(value), value) for value in values]


def as_grammars(grammars: Any) -> list[Grammar | None]:
    """A list of grammars, from one grammar, type or schema, or a list of those and of None."""
    several = with_grammars(grammars if isinstance(grammars, (list, tuple)) else [grammars])
    if not several:
        raise ValueError("the list of grammars is empty; give a Grammar or None for each prompt")
    for grammar in several:
        if grammars is None or not isinstance(grammar, Grammar | None):
            raise TypeError(
                "expected a Grammar, a type, a schema dict, or a list with one or None for each "
                f"prompt, not {type(grammar).__name__}; make one with Grammar.from_gbnf(text)"
            )
    return several


def as_constraint(constraint: Any) -> Any:
    """The constraint for a host that has one sequence. A list must have exactly one grammar."""
    grammars = [constraint] if is_factory_for_adapter(constraint) else as_grammars(constraint)
    if len(grammars) > 1:
        raise ValueError(f"there are {len(grammars)} grammars for one sequence; give one")
    return grammars[0]


def _may_make_constraints(cls: type) -> bool:
    """Tells a factory from a type. A constructor may have effects, so it runs only if it must."""
    from pydantic import PydanticUserError  # slow to import

    from transformers_cfg._readers.python_types import adapter_for

    from .constraints import TokenConstraint  # imports NumPy, which vLLM's plugin must not

    try:
        # A class with fields describes JSON and may still be a factory, so only an object shows.
        if is_dataclass(cls) or issubclass(cls, dict | tuple):
            return isinstance(cls(), TokenConstraint)
        inspect.signature(cls).bind()
    except Exception:  # a factory needs no arguments
        return False
    try:
        adapter_for(cls)
    except PydanticUserError as error:
        return error.code == "schema-for-unknown-type"
    return False
