"""Converts a Python type to a JSON Schema, by way of pydantic."""

import operator
import typing
from functools import reduce
from types import UnionType
from typing import Any

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema

from transformers_cfg._errors import GrammarError


class _Generator(GenerateJsonSchema):
    """A schema generator that adds the conditions which pydantic checks but does not describe."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        described = super().generate_inner(schema)
        if described.get("type") == "array":
            # pydantic 2.11 and 2.12 bound a deque with the keywords for strings.
            for end in ("min", "max"):
                if f"{end}Length" in described:
                    described[f"{end}Items"] = described.pop(f"{end}Length")
        return described

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        described = super().tagged_union_schema(schema)
        if tag := described.get("discriminator", {}).get("propertyName"):
            described["required"] = [tag]  # even if it has a default
        return described

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        described = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            described["propertyNames"] = {"pattern": "^(0|-?[1-9][0-9]*)$"}
        return described

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        described = super().decimal_schema(schema)
        if schema.keys() & {"gt", "ge", "lt", "le", "multiple_of"}:
            described["type"] = "number"  # these would not hold for a string
        else:
            described["pattern"] = r"^-?[0-9]+(\.[0-9]+)?$"
        return described

    def uuid_schema(self, schema: Any) -> dict[str, Any]:
        described = super().uuid_schema(schema)
        if version := schema.get("version"):
            described["allOf"] = [{"format": "uuid", "pattern": f"^.{{14}}{version}.{{4}}[89abAB]"}]
        return described


def schema_of_type(given: Any) -> dict[str, Any]:
    try:
        return adapter_for(given).json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        reason = error.message.splitlines()[0]
        raise GrammarError(f"pydantic cannot describe {given!r} as JSON: {reason}") from error


def adapter_for(given: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return given if isinstance(given, pydantic.TypeAdapter) else pydantic.TypeAdapter(given)
    except pydantic.PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    return pydantic.TypeAdapter(_backported(given, ()))


def _backported(hint: Any, enclosing: tuple[type, ...]) -> Any:
    """Swaps in the `TypedDict` of typing_extensions, which pydantic needs before Python 3.12."""
    if typing.is_typeddict(hint) and hint not in enclosing:
        fields = {}
        for name, field in typing_extensions.get_type_hints(hint, include_extras=True).items():
            marks: Any = (typing_extensions.NotRequired, typing_extensions.Required)
            fields[name] = _backported(field, (*enclosing, hint))
            if typing.get_origin(field) not in marks:
                fields[name] = marks[name in hint.__required_keys__][fields[name]]
        return typing_extensions.TypedDict(hint.__name__, fields)  # type: ignore[operator]
    before = typing.get_args(hint)
    after = tuple(_backported(argument, enclosing) for argument in before)
    if after == before:
        return hint
    origin: Any = typing.get_origin(hint)
    if origin is UnionType:
        return reduce(operator.or_, after)
    return origin[after if len(after) > 1 else after[0]]
