"""The drafts of JSON Schema, and the keywords that constrain a value in each."""

import re
from typing import Any

from ..report import Place

# Without `$schema` we read 2020-12, along with the older forms that do not conflict with it.
UNSTATED = 9999

NUMBER_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
STRING_KEYWORDS = {"minLength", "maxLength", "pattern", "format"}
ARRAY_KEYWORDS = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"}
OBJECT_KEYWORDS = {
    *("properties", "patternProperties", "additionalProperties", "propertyNames", "required"),
    *("minProperties", "maxProperties"),
}
LOCAL_KEYWORDS = {"type", *NUMBER_KEYWORDS, *STRING_KEYWORDS, *ARRAY_KEYWORDS, *OBJECT_KEYWORDS}

_ALL = LOCAL_KEYWORDS | {
    *("enum", "const", "$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not"),
    *("if", "dependencies", "dependentRequired", "dependentSchemas", "additionalItems"),
    *("minContains", "maxContains", "unevaluatedItems", "unevaluatedProperties"),
}
_2019 = _ALL - {"prefixItems", "$dynamicRef", "dependencies"}
_7 = {"dependencies"} | _2019 - {
    *("$recursiveRef", "dependentRequired", "dependentSchemas", "minContains", "maxContains"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
KEYWORDS = {
    4: _7 - {"if", "const", "contains", "propertyNames"},
    6: _7 - {"if"},
    7: _7,
    2019: _2019,
    2020: _ALL - {"$recursiveRef", "dependencies"},
    UNSTATED: _ALL,
}

_DRAFT = re.compile(r"json-schema\.org/draft(?:-0([0-7])|/(2019|2020)-)")


def draft_of(schema: Any, place: Place, inherited: int) -> int:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    if not isinstance(uri, str) or not (match := _DRAFT.search(uri[:100])):
        return inherited
    draft = int(match[1] or match[2])
    if draft < 4:
        raise place.child("$schema").error(f"draft {draft} is too old; use draft 4 or a later one")
    return 4 if draft == 5 else draft
