"""Finds each `nullable` that does not allow null, since its author expects that it does."""

from typing import Any

from transformers_cfg._errors import warn

from ..report import Place
from .dialects import standard_types
from .fields import Fields


class IgnoredNullable(UserWarning):
    """The warning for such a `nullable`. The linter has its own, which gives the line."""


def why_nullable_is_ignored(fields: Fields) -> str | None:
    """Explains a `nullable` that is set, if another keyword may still forbid null."""
    schema = fields.schema
    if not schema.get("nullable") or fields.always_allows_null():
        return None
    against = sorted(key for key in fields.keywords if _may_forbid_null(key, schema[key]))
    others = [key for key in against if key != "type"]
    if not (others if fields.is_nullable else against):
        return None
    if schema["nullable"] is not True:
        return "'nullable' has no effect unless its value is the boolean true"
    hint = 'add "null" to the type, or use the dialect "openapi"'
    if others:
        hint = 'put this in an anyOf with {"enum": [null]}, or use the dialect "tool"'
    if fields.is_nullable:
        return f"in OpenAPI, 'nullable' does not override the {others[0]!r} beside it; {hint}"
    return f"'nullable' is not a keyword of JSON Schema, and does not allow null; {hint}"


def warn_of_nullables(ignored: list[tuple[Place, str]]) -> None:
    if ignored:
        place, reason = ignored[0]
        more = f". {len(ignored) - 1:,} more are ignored" * (len(ignored) > 1)
        warn(f"{place}: {reason}{more}", IgnoredNullable)


def _may_forbid_null(keyword: str, value: Any) -> bool:
    """Judges one keyword by its looks, without following references."""
    items = value if isinstance(value, (list, tuple)) else [value]
    if keyword == "type":
        return "null" not in (standard_types(value) or ())
    if keyword in ("enum", "const"):
        return None not in items
    if keyword in ("anyOf", "oneOf"):
        return not any(isinstance(branch, dict) and _names_null(branch) for branch in items)
    return keyword in ("$ref", "allOf")


def _names_null(schema: dict[str, Any]) -> bool:
    return any(not _may_forbid_null(key, schema[key]) for key in ("type", "enum") if key in schema)
