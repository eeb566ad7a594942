"""Translates `timedelta`, which is written in ISO 8601, as in `-P1DT2H30.5S`."""

from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from math import gcd, lcm

from pydantic import TypeAdapter

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
)

from ..json_schema.emit.digits import decimals, naturals
from .context import BOUNDS, Check, Context, Core, Document, any_of
from .intervals import Interval
from .languages import regex, string_of
from .numbers import number_document

_SECOND = 10**6  # all lengths here are in microseconds
_DAY = 86_400 * _SECOND
# The units that pydantic writes, each with the most digits that cannot overflow its parser.
_UNITS = [
    ("Y", 365 * _DAY, 6),
    ("D", _DAY, 8),
    ("H", 3600 * _SECOND, 5),
    ("M", 60 * _SECOND, 7),
    ("S", _SECOND, 9),
]
_HOURS = 2  # the index of the unit that T comes before
_LONGEST = timedelta.max.days * _DAY
_MAX_MULTIPLES = 100  # for each unit, under `multiple_of`


def read_timedelta(schema: Core, at: Context) -> Document:
    checks = at.take_checks(schema, *BOUNDS, "multiple_of")
    if any(not check.is_native and not isinstance(check.value, timedelta) for check in checks):
        raise at.no_value("Python compares a timedelta only with another")
    interval = Interval.of(checks, _microseconds)
    step = lcm(*(int(_microseconds(check)) for check in checks if check.name == "multiple_of"))
    if interval.is_empty(step):
        raise at.no_value()
    name = "duration" + " within its constraints" * bool(checks)
    options = [string_of(name, _texts, interval, step, at.is_counted)]
    is_dumped_as_number = (
        at.config.get("ser_json_timedelta") == "float"
        or at.config.get("ser_json_temporal") == "seconds"
    )
    if is_dumped_as_number and not (at.is_key or at.is_counted or at.setting(schema, "strict")):
        low, high, *openness = interval & Interval.below(10**8 * _SECOND)
        seconds = Interval(low / _SECOND, high / _SECOND, *openness)
        if not seconds.is_empty(size := Fraction(step, _SECOND)):
            options.append(number_document(at, "number", seconds, size, 8))
    return any_of(options)


def _microseconds(check: Check) -> Fraction:
    value = TypeAdapter(timedelta).validate_python(check.value)
    return Fraction(value // timedelta(microseconds=1))


def _texts(interval: Interval, step: int, is_counted: bool) -> Expression:
    syntax = regex(_syntax(step, is_counted))
    if interval == Interval() and not is_counted:
        return syntax
    first, last = (interval & Interval.below(_LONGEST)).factors()
    assert first is not None and last is not None
    # The first unit may hold any amount, as in PT90M. With only years first, a value has one text.
    leading = range(1 if is_counted else len(_UNITS))
    sides = [("P", max(first, 0), last), ("-P", max(-last, 1), -first)]
    options = [
        Sequence((Text(sign + "T" * (unit > _HOURS)), _amounts(unit, low, high)))
        for sign, low, high in sides
        for unit in leading
    ]
    options += (
        Sequence((Text(sign), naturals(-(-low // (7 * _DAY)), high // (7 * _DAY)), Text("W")))
        for sign, low, high in sides
    )
    return Intersection(syntax, Choice(tuple(options)))


def _syntax(step: int, is_counted: bool) -> str:
    """Returns a pattern for durations in which each unit is a multiple of `step`."""

    def part(letter: str, size: int, digits: int) -> str:
        factor = step // gcd(step, size)
        amount = rf"[1-9]\d{{0,{digits - 1}}}"
        if factor > 1:
            stop = min(factor * (_MAX_MULTIPLES + 1), 10**digits)
            amount = "|".join(map(str, range(factor, stop, factor))) or "[]"
        places = next((n for n in range(6, 0, -1) if 10 ** (6 - n) % step == 0), 0)
        if letter == "S" and places:
            fraction = rf"\d{{0,{places - 1}}}[1-9]" if is_counted else rf"\d{{1,{places}}}"
            amount += rf"|(?:0|{amount})\.{fraction}"
        return f"(?:{amount}{'|0' * (not is_counted)}){letter}"

    def some_of(parts: list[str]) -> str:
        """Returns a pattern for one or more of these parts, in their order."""
        optional = [f"(?:{each})?" for each in parts]
        return "|".join(each + "".join(optional[n + 1 :]) for n, each in enumerate(parts))

    years, days, *clock = (part(*unit) for unit in _UNITS)
    between = [] if is_counted else [part("M", 30 * _DAY, 6), part("W", 7 * _DAY, 6)]
    return f"-?P(?:{some_of([years, *between, days, f'T(?:{some_of(clock)})'])})|PT0S"


@lru_cache(maxsize=256)
def _amounts(unit: int, low: int, high: int) -> Expression:
    """Returns the texts for a range of lengths, in this unit and the smaller ones."""
    if low > high:
        return NOTHING
    letter, size, _ = _UNITS[unit]
    (first, after_first), (last, after_last) = divmod(low, size), divmod(high, size)

    def count(least: int, most: int) -> Expression:
        written = Sequence((naturals(least, most), Text(letter)))
        return Repeat(written, int(least > 0), 1) if least <= most else NOTHING

    if unit == len(_UNITS) - 1:
        with_point = decimals(Fraction(low, size), Fraction(high, size))
        return Choice((count(first + bool(after_first), last), Sequence((with_point, Text("S")))))
    spans = [(first, first, after_first, after_last)]
    if first < last:
        spans = [(first, first, after_first, size - 1), (last, last, 0, after_last)]
        spans.append((first + 1, last - 1, 0, size - 1))
    options = (Sequence((count(a, b), _amounts(unit + 1, c, d))) for a, b, c, d in spans)
    text: Expression = Choice(tuple(options))
    if unit == _HOURS:
        return Choice((Sequence((Text("T"), text)), NOTHING if low else EMPTY))
    return text
