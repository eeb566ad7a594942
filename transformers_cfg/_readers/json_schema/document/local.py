"""Reads `type`, and the keywords that apply to only one type of value, into shapes."""

from collections.abc import Callable
from math import inf
from typing import Any

from ..logic.constants import shapes_of_types
from ..logic.formulas import FALSE, TRUE, AnyOf, Formula, Schema
from ..logic.intersection import intersect
from ..logic.shapes import (
    UNCONSTRAINED,
    AdditionalProperties,
    Array,
    Count,
    Local,
    MultipleOf,
    Number,
    Object,
    Shape,
    String,
    as_written,
)
from ..text.extensions import WholeDigits
from .drafts import ARRAY_KEYWORDS, NUMBER_KEYWORDS, OBJECT_KEYWORDS, STRING_KEYWORDS
from .fields import Fields


def read_local(fields: Fields) -> Local:
    shapes = []
    for kind, shape in _types(fields).items():
        if kind in _READERS and not fields.keywords.isdisjoint(_READERS[kind][0]):
            if constrained := _READERS[kind][1](fields, shape):
                shapes.append(constrained)
        else:
            shapes.append(shape)
    keyword = fields.place("format") if "format" in fields.keywords else None
    return Local(*shapes, format_keyword=keyword)


def _types(fields: Fields) -> dict[type, Shape]:
    names = fields.types()
    shapes = UNCONSTRAINED if names is None else shapes_of_types(names)
    digits, number = fields.schema.get("format"), shapes.get(Number)
    if isinstance(digits, WholeDigits) and isinstance(number, Number):
        return {**shapes, Number: number._replace(whole_digits=int(digits))}
    return shapes


def _number(fields: Fields, shape: Number) -> Shape | None:
    low, low_open = _bound(fields, "minimum", "exclusiveMinimum", 1)
    high, high_open = _bound(fields, "maximum", "exclusiveMaximum", -1)
    multiple_of: frozenset[MultipleOf] = frozenset()
    if (size := fields.number("multipleOf")) is not None:
        if size > 0:
            multiple_of = frozenset([MultipleOf(as_written(size), fields.place("multipleOf"))])
        else:
            fields.refuse("this must be above 0", "multipleOf")
    return intersect(
        Number(low, -high, low_open, high_open, multiple_of=multiple_of),
        Number(integer=shape.integer, whole_digits=shape.whole_digits),
    )


def _bound(fields: Fields, inclusive: str, exclusive: str, sign: int) -> tuple[float, bool]:
    """Returns the tighter of the two as a lower bound on `sign` * value, and whether it is open."""
    bounds = [(-inf, False)]
    flag = fields.schema.get(exclusive)  # in draft 4 this is a boolean
    if (value := fields.number(inclusive)) is not None:
        bounds.append((sign * value, flag is True))
    if not isinstance(flag, bool) and (value := fields.number(exclusive)) is not None:
        bounds.append((sign * value, True))
    return max(bounds)


def _counts(fields: Fields, least: str, most: str) -> tuple[int, float]:
    limit = fields.count(most)
    return fields.count(least) or 0, inf if limit is None else limit


def _string(fields: Fields, unconstrained: String) -> Shape | None:
    least, most = _counts(fields, "minLength", "maxLength")
    source = fields.get("pattern", str, "a string")
    patterns = [None if source is None else fields.pattern(source, "pattern"), fields.format()]
    shape = String(least, most, tuple(filter(None, patterns)))
    return None if least > most else unconstrained if shape == unconstrained else shape


def items_of(fields: Fields) -> tuple[list[Formula], Formula | None]:
    """Returns the formulas for the leading items, and the formula for all later items."""
    if "prefixItems" not in fields.keywords and isinstance(
        fields.schema.get("items"), (list, tuple)
    ):
        return fields.each("items") or [], fields.one("additionalItems")
    return fields.each("prefixItems") or [], fields.one("items")


def _array(fields: Fields, unconstrained: Array) -> Shape | None:
    least, most = _counts(fields, "minItems", "maxItems")
    prefix, rest = items_of(fields)
    counts: tuple[Count, ...] = ()
    if item := fields.one("contains"):
        fewest, greatest = _counts(fields, "minContains", "maxContains")
        fewest = fewest if "minContains" in fields.keywords else 1
        if fewest > greatest:
            return None
        if fewest or greatest < inf:
            counts = (Count(0, item, fewest, greatest),)
    unique = fields.place("uniqueItems") if fields.get("uniqueItems", bool, "a boolean") else None
    shape = Array(tuple(map(_schema, prefix)), _schema(rest), least, most, counts, unique)
    return None if least > most else shape


def key_patterns(fields: Fields) -> list[tuple[Formula, Formula]]:
    """Returns a formula for the key and one for the value of each of `patternProperties`."""
    return [
        (Local(String(patterns=(pattern,))), fields.subschema(schema, "patternProperties", source))
        for source, schema in fields.mapping("patternProperties").items()
        if (pattern := fields.pattern(source, "patternProperties", source))
    ]


def _object(fields: Fields, unconstrained: Object) -> Shape | None:
    keywords = fields.keywords
    properties = {
        name: _schema(fields.subschema(schema, "properties", name))
        for name, schema in fields.mapping("properties").items()
    }
    additional = []
    unmatched: Formula | None = TRUE
    if "patternProperties" in keywords:
        entries = key_patterns(fields)
        additional += [AdditionalProperties(frozenset(), key, value) for key, value in entries]
        unmatched = ~AnyOf(*(key for key, _ in entries)) if entries else TRUE
        if len(entries) < len(fields.mapping("patternProperties")):
            # With a pattern left out, there is no telling which keys are additional.
            unmatched = None
    if (value := fields.one("additionalProperties")) and unmatched:
        additional.append(AdditionalProperties(frozenset(properties), unmatched, value))
    if key := fields.one("propertyNames"):
        additional.append(AdditionalProperties(frozenset(), ~key, FALSE))
    required = fields.names(fields.schema["required"], "required") if "required" in keywords else ()
    declared = tuple(properties) if "properties" in keywords else None
    shape = Object(properties, declared, required, tuple(additional))
    if "minProperties" not in keywords and "maxProperties" not in keywords:
        return shape
    least, most = _counts(fields, "minProperties", "maxProperties")
    return None if least > most else shape._replace(min=least, max=most)


def _schema(formula: Formula | None) -> Schema:
    return () if formula is None or formula is TRUE else (formula,)


_READERS: dict[type, tuple[set[str], Callable[[Fields, Any], Shape | None]]] = {
    Number: (NUMBER_KEYWORDS, _number),
    String: (STRING_KEYWORDS, _string),
    Array: (ARRAY_KEYWORDS, _array),
    Object: (OBJECT_KEYWORDS, _object),
}
