"""Checks for keywords that constrain less than they seem to, which validators do not report."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache

from transformers_cfg._errors import did_you_mean
from transformers_cfg._readers.json_schema.document import drafts
from transformers_cfg._readers.json_schema.document.dialects import is_unset, standard_types
from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.document.nullable import why_nullable_is_ignored
from transformers_cfg._readers.json_schema.report import Place
from transformers_cfg._readers.json_schema.text.formats import FORMATS

from .classes import in_classes_of

_CONSTRAINING = drafts.KEYWORDS[drafts.UNSTATED] | {"then", "else"}
_ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"),
    *("$defs", "definitions", "$comment", "title", "description", "default", "examples"),
    *("deprecated", "readOnly", "writeOnly", "contentEncoding", "contentMediaType"),
    "contentSchema",
}
_BY_TYPE = {
    "object": drafts.OBJECT_KEYWORDS,
    "array": drafts.ARRAY_KEYWORDS,
    "string": drafts.STRING_KEYWORDS - {"format"},  # OpenAPI gives numbers a format too
    "number": drafts.NUMBER_KEYWORDS,
}
_PARTNERS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
# What other schema languages call them.
_SYNONYMS = {
    "min": "minimum",
    "max": "maximum",
    "regex": "pattern",
    "choices": "enum",
    "unique": "uniqueItems",
    "divisibleby": "multipleOf",
}
_SUGGESTION_WORK = 10  # difflib compares an unknown key with every keyword
_FOLDED = {name.lower(): name for name in _CONSTRAINING | _ANNOTATIONS}


def ineffective_keywords(fields: Fields) -> Iterator[tuple[Place, str]]:
    for key in fields.schema:
        if fault := _why_ineffective(fields, key):
            yield fields.place(key), fault
    if pattern := fields.get("pattern", str, "a string"):
        place = fields.place("pattern")
        yield from ((place, f"in this pattern: {fault}") for _, fault in in_classes_of(pattern, 0))
        if not any(sign in pattern for sign in ("^", "$", ".*", ".+")):
            yield place, "a pattern is a search, so any text may surround its match; write ^...$"


def missing_type(fields: Fields) -> Iterator[tuple[Place, str]]:
    if fields.keywords.isdisjoint(("type", "enum", "const")):
        for kind, keywords in _BY_TYPE.items():
            if found := fields.keywords & keywords:
                fault = f"{min(found)!r} holds for {kind}s only, and any other value is allowed"
                yield fields.place(min(found)), f'{fault}; add "type": "{kind}"'
                return


def _why_ineffective(fields: Fields, key: str) -> str | None:
    if key in _ANNOTATIONS or is_unset(fields.schema, key):
        return None
    if key == "nullable" and not isinstance(fields.schema[key], dict):
        return why_nullable_is_ignored(fields)
    if key not in _CONSTRAINING:
        return _why_unknown(fields, key)
    if ("if" if key in ("then", "else") else key) not in drafts.KEYWORDS[fields.draft]:
        return f"{key!r} is ignored, since draft {fields.draft} lacks it; change the $schema"
    if fields.draft <= 7 and "$ref" in fields.keywords:
        fault = f"{key!r} is ignored beside a $ref in draft {fields.draft}"
        return None if key in ("$ref", "type") else f"{fault}; put the $ref in an allOf"
    if key in _PARTNERS and _PARTNERS[key] not in fields.keywords:
        return f"{key!r} has no effect without {_PARTNERS[key]!r} beside it"
    if key == "additionalItems" and not isinstance(fields.schema.get("items"), list):
        return "'additionalItems' has no effect unless 'items' is a list"
    return _why_not_for_this_type(fields, key)


def _why_unknown(fields: Fields, key: str) -> str | None:
    """Explains an unknown key, but only if it looks like more than an annotation."""
    value = fields.schema[key]
    fault = f"{key!r:.100} is not a keyword, and constrains nothing"
    if isinstance(value, dict) and standard_types(value.get("type")) and "object" in _types(fields):
        return f"{fault}; if it is a property, move it into 'properties'"
    fields.report.spend(_SUGGESTION_WORK)
    meant = _keyword_like(key[:100])
    return f"{fault}; did you mean {meant!r}?" if meant and meant not in fields.schema else None


@lru_cache(maxsize=256)
def _keyword_like(key: str) -> str | None:
    if key.startswith(("x-", "_")):
        return None
    folded = key.lower().replace("_", "").replace("-", "")
    # Short words are all alike, unless they have the same letters.
    close = get_close_matches(folded, [name for name in _FOLDED if len(name) > 3], n=1, cutoff=0.82)
    close += [name for name in _FOLDED if sorted(name) == sorted(folded)]
    meant = _SYNONYMS.get(folded) or (_FOLDED[close[0]] if close else None)
    return meant if meant in _CONSTRAINING else None


def _why_not_for_this_type(fields: Fields, key: str) -> str | None:
    types, value = _types(fields), fields.schema[key]
    if key == "format" and "string" in types and isinstance(value, str) and value not in FORMATS:
        hint = did_you_mean(value, FORMATS) or "; add a pattern"
        return f"the format {value!r:.100} is not one that is enforced{hint}"
    for kind, keywords in _BY_TYPE.items():
        if key in keywords and types and kind not in types:
            return f"{key!r} has no effect: it is for {kind}s, which the type here leaves out"
    return None


def _types(fields: Fields) -> set[str]:
    """Returns the types that `type` names, with integer as number, or none if one is misspelt."""
    names = standard_types(fields.schema.get("type")) or []
    return {"number" if name == "integer" else name for name in names}
