"""What clients and APIs write in place of standard JSON Schema."""

from typing import Any, Literal

from ..logic.constants import TYPES
from .drafts import KEYWORDS, UNSTATED

# They differ in what `"nullable": true` does: nothing, add null to `type`, or allow null outright.
Dialect = Literal["standard", "openapi", "tool"]

# Gemini writes the names in capitals, and the Berkeley Function Calling Leaderboard has Python's.
_TYPE_NAMES: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in TYPES},
    "dict": ("object",),
    "float": ("number",),
    "tuple": ("array",),
    **dict.fromkeys(("any", "type_unspecified"), tuple(TYPES)),
}


def standard_types(given: Any) -> list[str] | None:
    """Returns the standard names for the value of `type`, or None if it has an unknown one."""
    names: list[str] = []
    for name in given if isinstance(given, (list, tuple)) else [given]:
        if not isinstance(name, str) or (folded := name[:20].lower()) not in _TYPE_NAMES:
            return None
        names += _TYPE_NAMES[folded]
    return list(dict.fromkeys(names))


def is_unset(schema: dict[str, Any], keyword: str) -> bool:
    """Tells whether a keyword is absent or null, as Go and Java clients write an unset field."""
    if keyword not in schema:
        return True
    if schema[keyword] is not None or keyword == "const":
        return False
    # By itself, `"type": null` is likelier to mean the type "null", so it is left to be refused.
    return keyword != "type" or any(other in schema for other in KEYWORDS[UNSTATED] - {"type"})
