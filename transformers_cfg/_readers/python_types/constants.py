"""Translates the types whose values can be listed, by trying each value on pydantic."""

import json
import math
import operator
from collections.abc import Callable, Iterable
from enum import Enum, Flag
from functools import reduce
from typing import Any

from pydantic_core import SchemaValidator, to_jsonable_python

from ..json_schema.text.extensions import read_language
from .context import Check, Context, Core, Document, any_of
from .languages import fault_in

_VALUES: dict[str, list[Any]] = {"none": [None], "bool": [True, False]}
_MAX_FLAGS = 1024  # the combinations of a `Flag` that are tried


def _matches(text: str, language: Any) -> bool:
    pattern, _ = read_language(language.call)
    return not isinstance(pattern, str) and pattern.matches(text)


_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("gt", "ge", "lt", "le")},
    "multiple_of": lambda value, step: not value % step,
    "min_length": lambda value, least: len(value) >= least,
    "max_length": lambda value, most: len(value) <= most,
    "finite": lambda value, _: math.isfinite(value),
    "not_nan": lambda value, _: not math.isnan(value),
    "pattern": _matches,
    "format": _matches,
    "ascii_only": lambda value, _: str.isascii(value),
    "islower": lambda value, _: str.islower(value),
    "isupper": lambda value, _: str.isupper(value),
    "isdigit": lambda value, _: str.isdigit(value),
    "predicate": lambda value, function: function(value),
}
_CHANGES: dict[str, Callable[[Any], Any]] = {
    "use_enum_values": lambda value: value.value if isinstance(value, Enum) else value,
    "strip_whitespace": str.strip,
    "to_lower": str.lower,
    "to_upper": str.upper,
}


def read_constants(schema: Core, at: Context) -> Document:
    at = at.keeping(*_TESTS, *_CHANGES)
    for check in at.checks:
        if check.name == "pattern" and (fault := fault_in(check.value)):
            at.refuse(f"the pattern {str(check.value)!r} cannot be enforced: {fault}")
            at = at._replace(checks=tuple(other for other in at.checks if other is not check))
    parse = _parser(schema, at)
    written, seen = [], set()
    for value in _candidates(schema):
        constant = value.value if isinstance(value, Enum) else value
        if not isinstance(constant, (str, int, float, type(None))) or constant != constant:
            continue
        if at.is_key and not isinstance(constant, str):
            constant = json.dumps(constant)
        try:
            result = reduce(_apply, at.checks, parse(constant) if parse else value)
        except (ValueError, TypeError):
            continue
        if not (at.is_counted and result in seen) and constant not in (math.inf, -math.inf):
            written.append(constant)
            seen.add(result)
    if written:
        return _enumeration(written)
    if at.checks:
        raise at.no_value()
    reason = "pydantic accepts none of these constants from JSON"
    if at.translator.writes_unreadable_constants and not at.is_key:
        at.refuse(reason)
        return {"enum": to_jsonable_python(list(_candidates(schema)), serialize_unknown=True)}
    hint = "An Enum needs JSON values, and in a Literal it must derive from str or int"
    raise at.no_value(f"{reason}. {hint}")


def _candidates(schema: Core) -> Iterable[Any]:
    if schema["type"] == "enum" and issubclass(schema["cls"], Flag):
        combinations = {0}
        for member in schema["members"]:
            if len(combinations) < _MAX_FLAGS:
                combinations |= {each | member.value for each in combinations}
        return sorted(combinations.union(member.value for member in schema["members"]))
    return _VALUES.get(schema["type"]) or schema.get("expected") or list(schema["members"])


def _parser(schema: Core, at: Context) -> Callable[[Any], Any] | None:
    """Returns the function that validates a constant, or None if each one stands for itself."""
    if schema["type"] in ("none", "bool") and not at.is_key:
        return None
    # The user's function may turn a value into its member of an `Enum`.
    if "expected" in schema and (at.is_converted or set(map(type, schema["expected"])) == {str}):
        return None
    if not at.is_key:
        validator = SchemaValidator(dict(schema))
        return lambda constant: validator.validate_json(json.dumps(constant))
    keys = SchemaValidator({"type": "dict", "keys_schema": dict(schema)})
    return lambda key: next(iter(keys.validate_json(json.dumps({key: None}))))


def _apply(value: Any, check: Check) -> Any:
    if check.name in _CHANGES:
        return _CHANGES[check.name](value)
    if not _TESTS[check.name](value, check.value):
        raise ValueError(check.name)
    return value


def _enumeration(constants: list[Any]) -> Document:
    """Lists constants by their type, so that an integer is not also written as `1.0`."""
    kinds = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
    groups: dict[str, list[Any]] = {}
    for constant in constants:
        kind = next(name for cls, name in kinds.items() if isinstance(constant, cls))
        groups.setdefault(kind, []).append(constant)
    options: list[Document] = []
    for kind, values in groups.items():
        is_whole_type = kind == "null" or (kind == "boolean" and len(values) == 2)
        options.append({"type": kind} if is_whole_type else {"enum": values, "type": kind})
    return any_of(options)
