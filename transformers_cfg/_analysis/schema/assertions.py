"""Checks the keywords that have no subschemas.

An unfinished value fails one only if every way to finish it would. Reading the keywords through
`Fields` gives them the meaning that they have in the grammar, in every draft.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.logic.constants import TYPES, NotJson, any_of_values
from transformers_cfg._readers.json_schema.logic.costs import matching_cost
from transformers_cfg._readers.json_schema.logic.shapes import String, as_written
from transformers_cfg._readers.json_schema.report import SCAN
from transformers_cfg._readers.json_schema.text.formats import format_pattern
from transformers_cfg._readers.json_schema.text.patterns import Pattern

from .instance import Instance, Value, quote
from .verdicts import UNDECIDED, Fault, Verdict

_SIZES = {
    "string": ("minLength", "maxLength", "character"),
    "array": ("minItems", "maxItems", "item"),
    "object": ("minProperties", "maxProperties", "key"),
}
_BOUNDS = [
    ("minimum", "exclusiveMinimum", operator.lt, "below", "above"),
    ("maximum", "exclusiveMaximum", operator.gt, "above", "below"),
]


class Assertions:
    """The checks of one value against one schema object's keywords that have no subschemas."""

    def __init__(self, fields: Fields, value: Value, instance: Instance) -> None:
        self._fields, self._value, self._instance = fields, value, instance

    def verdicts(self) -> Iterator[Verdict]:
        value = self._value
        yield from self._type()
        yield from self._constants()
        if value.kind in _SIZES:
            yield from self._size(*_SIZES[value.kind])
        if value.kind == "number":
            yield from self._number()
        elif value.kind == "string":
            yield from self._string()
        elif value.kind == "array":
            yield from self._unique_items()
        elif value.kind == "object" and value.is_complete:
            yield from self._required()

    def _refuse(
        self, keyword: str, predicate: str, *, last: int | None = None, fails: bool = True
    ) -> Verdict:
        value = self._value
        message = f"{self._instance.show(value)} {predicate}"
        last = value.last if last is None else last
        return Verdict(Fault(self._fields.place(keyword), message, value.start, last), fails)

    def _type(self) -> Iterator[Verdict]:
        value, given = self._value, self._fields.get("type", (str, list, tuple), "a type")
        names = [given] if isinstance(given, str) else given
        if names is None or value.kind in names:
            return
        if not all(isinstance(name, str) and name in TYPES for name in names):
            yield UNDECIDED
            return
        predicate = f"is not of the type {' or '.join(dict.fromkeys(names))}"
        if value.kind != "number" or "integer" not in names:
            yield self._refuse("type", predicate, last=value.start)
        elif value.scalar is None:
            yield UNDECIDED
        elif value.scalar % 1:
            yield self._refuse("type", predicate)
        elif isinstance(value.scalar, float):  # draft 4 does not take 1.0 for an integer
            yield self._refuse("type", "must be written as an integer, in digits", fails=False)

    def _constants(self) -> Iterator[Verdict]:
        fields = self._fields
        if "const" in fields.keywords:
            yield from self._among("const", [fields.schema["const"]])
        if (constants := fields.get("enum", (list, tuple), "a list")) is not None:
            yield from self._among("enum", constants)

    def _among(self, keyword: str, constants: list[Any]) -> Iterator[Verdict]:
        try:
            any_of_values(constants, self._fields.report)
        except NotJson:
            yield UNDECIDED
            return
        if self._value.kind == "number" and self._value.scalar is None:
            yield UNDECIDED
        elif not any(_may_equal(self._value, constant) for constant in constants):
            wanted = quote(constants[0]) if keyword == "const" else f"one of {quote(constants)}"
            yield self._refuse(keyword, f"is not {wanted}")

    def _size(self, lower: str, upper: str, unit: str) -> Iterator[Verdict]:
        value = self._value
        least, most = self._fields.count(lower), self._fields.count(upper)
        size = len(value.scalar if value.kind == "string" else value.items)
        if most is not None and size > most:
            yield self._refuse(upper, f"has more than {counted(most, unit)}")
        if least is not None and size < least and value.is_complete:
            yield self._refuse(lower, f"has fewer than {counted(least, unit)}")

    def _number(self) -> Iterator[Verdict]:
        fields, number = self._fields, self._value.scalar
        if number is None:
            yield UNDECIDED
            return
        for inclusive, exclusive, is_past, outside, inside in _BOUNDS:
            flag = fields.schema.get(exclusive)  # in draft 4 this is a boolean
            bound = fields.number(inclusive)
            if bound is not None and is_past(number, bound):
                yield self._refuse(inclusive, f"is {outside} the {inclusive} of {quote(bound)}")
            if flag is not True:
                bound = None if flag is False else fields.number(exclusive)
            if bound is not None and not is_past(bound, number):
                yield self._refuse(exclusive, f"is not {inside} {quote(bound)}")
        step = fields.number("multipleOf")
        if step is not None and step > 0 and as_written(number) % as_written(step):
            yield self._refuse("multipleOf", f"is not a multiple of {quote(step)}")

    def _string(self) -> Iterator[Verdict]:
        fields, value = self._fields, self._value
        source = fields.get("pattern", str, "a string")
        pattern = None if source is None else fields.pattern(source, "pattern")
        if pattern and not may_match(pattern, value, fields):
            yield self._refuse("pattern", f"does not match the pattern {quote(source)}")
        name = fields.get("format", str, "a string")
        pattern = None if name is None else format_pattern(name)
        if pattern and not may_match(pattern, value, fields):
            yield self._refuse("format", f"does not have the format {quote(name)}", fails=False)

    def _unique_items(self) -> Iterator[Verdict]:
        fields, value = self._fields, self._value
        if not fields.get("uniqueItems", bool, "a boolean"):
            return
        fields.report.spend(2 * (value.end - value.start) * SCAN)
        seen = set()
        for item in value.items:
            if item.is_complete and (identity := _identity(item)) in seen:
                message = f"{self._instance.show(item)} is the same as an earlier item"
                yield Verdict(
                    Fault(fields.place("uniqueItems"), message, item.lead, item.last), True
                )
                return
            if item.is_complete:
                seen.add(identity)

    def _required(self) -> Iterator[Verdict]:
        fields = self._fields
        present = {key.scalar for key in self._value.keys}
        if "required" in fields.keywords:
            names = fields.names(fields.schema["required"], "required")
            if missing := [name for name in names if name not in present]:
                yield self._refuse("required", f"lacks {_the_keys(missing)}")
        for keyword in ("dependentRequired", "dependencies"):
            for name, needed in fields.mapping(keyword).items():
                if name in present and isinstance(needed, (list, tuple)):
                    names = fields.names(needed, keyword)
                    if missing := [other for other in names if other not in present]:
                        predicate = f"has the key {quote(name)} but lacks {_the_keys(missing)}"
                        yield self._refuse(keyword, predicate)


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
