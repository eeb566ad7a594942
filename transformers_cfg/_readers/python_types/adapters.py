"""Makes pydantic's `TypeAdapter` for a type."""

import operator
import typing
from functools import reduce
from types import UnionType
from typing import Any

import pydantic
import typing_extensions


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
