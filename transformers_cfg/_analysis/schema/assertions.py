"""Checks the keywords that have no subschemas.

An unfinished value fails one only if every way to finish it would. Reading the keywords through
`Fields` gives them the meaning that they have in the grammar, in every draft.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.logic.constants import NotJson, any_of_values
from transformers_cfg._readers.json_schema.logic.costs import matching_cost
from transformers_cfg._readers.json_schema.logic.shapes import String, as_written
from transformers_cfg._readers.json_schema.report import Place
from transformers_cfg._readers.json_schema.text.patterns import Pattern

from .instance import Value, quote
from .verdicts import UNDECIDED, Verdict, fault_in

_SIZES = {
    "string": ("minLength", "maxLength", "character"),
    "array": ("minItems", "maxItems", "item"),
    "object": ("minProperties", "maxProperties", "key"),
}
_BOUNDS = [
    ("minimum", "exclusiveMinimum", operator.lt, "below", "above"),
    ("maximum", "exclusiveMaximum", operator.gt, "above", "below"),
]


def assertions(fields: Fields, value: Value) -> Iterator[Verdict]:
    yield from _type(fields, value)
    yield from _constants(fields, value)
    if value.kind in _SIZES:
        yield from _size(fields, value, *_SIZES[value.kind])
    if value.kind == "number":
        yield from _number(fields, value)
    elif value.kind == "string":
        yield from _string(fields, value)
    elif value.kind == "array":
        yield from _unique_items(fields, value)
    elif value.kind == "object" and value.is_complete:
        yield from _required(fields, value)


def _type(fields: Fields, value: Value) -> Iterator[Verdict]:
    names = fields.types()
    if names is None or value.kind in names:
        return
    predicate = f"is not of the type {' or '.join(names)}"
    if value.kind != "number" or "integer" not in names:
        fault = fault_in(fields.place("type"), value, predicate)
        yield Verdict(fault._replace(last=value.start), fails=True)  # its first character shows it
    elif value.scalar is None:
        yield UNDECIDED
    elif value.scalar % 1:
        yield _refuse(fields.place("type"), value, predicate)
    elif isinstance(value.scalar, float):  # draft 4 does not take 1.0 for an integer
        yield _refuse(
            fields.place("type"), value, "must be written as an integer, in digits", fails=False
        )


def _constants(fields: Fields, value: Value) -> Iterator[Verdict]:
    if "const" in fields.keywords:
        yield from _among(fields, value, "const", [fields.schema["const"]])
    if (constants := fields.get("enum", (list, tuple), "a list")) is not None:
        yield from _among(fields, value, "enum", constants)


def _among(fields: Fields, value: Value, keyword: str, constants: list[Any]) -> Iterator[Verdict]:
    try:
        any_of_values(constants, fields.report)
    except NotJson:
        yield UNDECIDED
        return
    if value.kind == "number" and value.scalar is None:
        yield UNDECIDED
    elif not any(_may_equal(value, constant) for constant in constants):
        wanted = quote(constants[0]) if keyword == "const" else f"one of {quote(constants)}"
        yield _refuse(fields.place(keyword), value, f"is not {wanted}")


def _size(fields: Fields, value: Value, lower: str, upper: str, unit: str) -> Iterator[Verdict]:
    least, most = fields.count(lower), fields.count(upper)
    size = len(value.scalar if value.kind == "string" else value.items)
    if most is not None and size > most:
        yield _refuse(fields.place(upper), value, f"has more than {counted(most, unit)}")
    if least is not None and size < least and value.is_complete:
        yield _refuse(fields.place(lower), value, f"has fewer than {counted(least, unit)}")


def _number(fields: Fields, value: Value) -> Iterator[Verdict]:
    number = value.scalar
    if number is None:
        yield UNDECIDED
        return
    for inclusive, exclusive, is_past, outside, inside in _BOUNDS:
        flag = fields.schema.get(exclusive)  # in draft 4 this is a boolean
        bound = fields.number(inclusive)
        if bound is not None and is_past(number, bound):
            yield _refuse(
                fields.place(inclusive), value, f"is {outside} the {inclusive} of {quote(bound)}"
            )
        if flag is not True:
            bound = None if flag is False else fields.number(exclusive)
        if bound is not None and not is_past(bound, number):
            yield _refuse(fields.place(exclusive), value, f"is not {inside} {quote(bound)}")
    step = fields.number("multipleOf")
    if step is not None and step > 0 and as_written(number) % as_written(step):
        yield _refuse(fields.place("multipleOf"), value, f"is not a multiple of {quote(step)}")


def _string(fields: Fields, value: Value) -> Iterator[Verdict]:
    source = fields.get("pattern", str, "a string")
    pattern = None if source is None else fields.pattern(source, "pattern")
    if pattern and not may_match(pattern, value, fields):
        yield _refuse(fields.place("pattern"), value, f"does not match the pattern {quote(source)}")
    name = fields.get("format", str, "a string")
    pattern = fields.format()
    if pattern and not may_match(pattern, value, fields):
        yield _refuse(
            fields.place("format"), value, f"does not have the format {quote(name)}", fails=False
        )


def _unique_items(fields: Fields, value: Value) -> Iterator[Verdict]:
    if not fields.get("uniqueItems", bool, "a boolean"):
        return
    seen = set()
    for item in (item for item in value.items if item.is_complete):
        if (identity := _identity(item)) in seen:
            fault = fault_in(fields.place("uniqueItems"), item, "is the same as an earlier item")
            yield Verdict(fault._replace(first=item.lead), fails=True)
            return
        seen.add(identity)


def _required(fields: Fields, value: Value) -> Iterator[Verdict]:
    present = {key.scalar for key in value.keys}
    if "required" in fields.keywords:
        names = fields.names(fields.schema["required"], "required")
        if missing := [name for name in names if name not in present]:
            yield _refuse(fields.place("required"), value, f"lacks {_the_keys(missing)}")
    for keyword in ("dependentRequired", "dependencies"):
        for name, needed in fields.mapping(keyword).items():
            if name in present and isinstance(needed, (list, tuple)):
                names = fields.names(needed, keyword)
                if missing := [other for other in names if other not in present]:
                    predicate = f"has the key {quote(name)} but lacks {_the_keys(missing)}"
                    yield _refuse(fields.place(keyword), value, predicate)


def _refuse(keyword: Place, value: Value, predicate: str, *, fails: bool = True) -> Verdict:
    return Verdict(fault_in(keyword, value, predicate), fails)


def may_match(pattern: Pattern, string: Value, fields: Fields) -> bool:
    fields.report.spend(matching_cost(String(patterns=(pattern,)), [string.scalar]))
    return (pattern.matches if string.is_complete else pattern.may_begin_with)(string.scalar)


def counted(number: int, unit: str) -> str:
    return f"{number} {unit}{'s' * (number != 1)}"


def _the_keys(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return f"the key{'s' * (len(names) > 1)} {', '.join(map(quote, names[:5]))}{more}"


def _may_equal(value: Value, constant: Any) -> bool:
    if value.kind is None:
        return True
    if value.kind == "array":
        return isinstance(constant, (list, tuple)) and _may_fill(
            value, len(constant), zip(value.items, constant, strict=False)
        )
    if value.kind == "object":
        pairs = zip(value.keys, value.items, strict=True)
        members = ((key.scalar, item) for key, item in pairs if key.is_complete)
        return isinstance(constant, dict) and _may_fill(
            value, len(constant), ((item, constant.get(name, ...)) for name, item in members)
        )
    if value.kind == "string":
        if not isinstance(constant, str):
            return False
        return constant == value.scalar if value.is_complete else constant.startswith(value.scalar)
    if value.kind == "number":
        is_number = isinstance(constant, (int, float)) and not isinstance(constant, bool)
        return is_number and value.scalar in (None, constant)
    return constant is value.scalar or (value.kind == "boolean" and not value.is_complete)


def _may_fill(container: Value, size: int, pairs: Iterable[tuple[Value, Any]]) -> bool:
    """Tells whether a container can still get exactly `size` items that equal their constants."""
    count = len(container.items)
    return (count == size if container.is_complete else count <= size) and all(
        _may_equal(item, constant) for item, constant in pairs
    )


def _identity(value: Value) -> object:
    """Returns a key that is equal for complete values which JSON Schema counts as equal."""
    if value.kind == "array":
        return "array", tuple(map(_identity, value.items))
    if value.kind == "object":
        return frozenset(zip(map(_identity, value.keys), map(_identity, value.items), strict=True))
    return value if value.kind == "number" and value.scalar is None else (value.kind, value.scalar)
