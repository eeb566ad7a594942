"""Translates the other strings that have a fixed form, such as UUIDs and card numbers."""

import zoneinfo
from functools import cache
from typing import Any

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Intersection,
    Sequence,
    Text,
)

from ..json_schema.text.extensions import Language
from ..json_schema.text.formats import FORMATS, HEX
from .context import Check, Context, Core, Document
from .languages import regex, string_of

# Visa, Mastercard and American Express have their own lengths.
_CARDS = (
    r"4(?:\d{12}|\d{15}|\d{18})|5[1-5]\d{14}|3[47]\d{13}|(?:[0-26-9]\d|3[0-35689]|5[06-9])\d{10,17}"
)
_SEGMENT = r"\.*[^./\\][^/\\]*"


def read_uuid(schema: Core, at: Context) -> Document:
    at.take_checks(schema, "version")
    digit = "[0-9a-f]" if at.is_counted else HEX
    version, variant = digit, digit
    if "version" in schema:
        version, variant = str(schema["version"]), "[89ab]" if at.is_counted else "[89abAB]"
    pattern = f"H{{8}}-H{{4}}-{version}H{{3}}-{variant}H{{3}}-H{{12}}".replace("H", digit)
    return string_of(f"uuid{schema.get('version', '')}", regex, pattern)


def read_path(inner: Core, at: Context) -> Document:
    at = at.keeping()
    if at.is_counted:  # `Path` drops repeated slashes and single dots
        at = at.then(Check("format", Language("path", regex, f"/?{_SEGMENT}(?:/{_SEGMENT})*")))
    return at.read(inner)


def read_regex(at: Context) -> Document:
    at.keeping()
    return string_of("regex", regex, FORMATS["regex"])


def read_time_zone(at: Context) -> Document:
    at.keeping()
    if not _time_zones():
        raise at.no_value("this system knows no time zones. Install tzdata")
    return {"type": "string", "enum": _time_zones()}


@cache
def _time_zones() -> list[str]:
    return sorted(zoneinfo.available_timezones())


def read_byte_size(cls: Any, at: Context) -> Document:
    number = at.read({"type": "int", "ge": 0})
    if at.checks or at.is_counted:
        return number
    units = "|".join(unit for unit in cls.byte_sizes if unit.isascii() and unit.isalpha())
    either_case = "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in units)
    pattern = rf"\d{{1,18}}(?:\.\d+)?(?: ?(?:{either_case}))?"
    text = at.then(Check("format", Language("byte size", regex, pattern))).read({"type": "str"})
    return {"anyOf": [number, text]}


def read_card_number(inner: Core, at: Context) -> Document:
    return at.then(Check("format", Language("card number", _card_numbers))).read(inner)


def _card_numbers() -> Expression:
    @cache
    def luhn(length: int, total: int) -> Expression:
        """Returns the digits of this length that bring a checksum from `total` to zero."""
        if not length:
            return NOTHING if total else EMPTY
        worths = range(10) if length % 2 else (sum(divmod(2 * digit, 10)) for digit in range(10))
        rests = (luhn(length - 1, (total + worth) % 10) for worth in worths)
        return Choice(tuple(Sequence((Text(str(n)), rest)) for n, rest in enumerate(rests)))

    return Intersection(regex(_CARDS), Choice(tuple(luhn(length, 0) for length in range(12, 20))))
