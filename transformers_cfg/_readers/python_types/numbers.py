"""Translates `int`, `float` and `complex`, and writes the keywords for any JSON number."""

import sys
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache
from math import gcd, inf, isfinite, nextafter
from numbers import Real
from typing import Any

from pydantic_core import SchemaValidator

from transformers_cfg._errors import GrammarError

from ..json_schema.emit.numbers import number_grammar
from ..json_schema.logic.shapes import MultipleOf, Number, as_written
from ..json_schema.report import Report
from ..json_schema.text.extensions import WholeDigits
from .context import BOUNDS, Check, Context, Core, Document, all_of, any_of, values_of
from .intervals import Bound, Interval, common_multiple
from .languages import quoted, regex, string_of

_NUMERIC = (*BOUNDS, "multiple_of", "finite", "not_nan")
FINITE = Interval(Fraction(-sys.float_info.max), Fraction(sys.float_info.max))
NATURAL = r"(?:0|[1-9]\d*)"

_INT_DIGITS = 4299  # pydantic's parser takes 4,300 characters, with the sign
_FLOAT_DIGITS = 18  # in pydantic 2.10, a float written as an integer must fit 64 bits
_EXACT_DIGITS = 15  # a double tells apart all numerals of this many digits
# pydantic allows a remainder of 1e-9. Below this, rounding errors add up to less.
_MAX_INEXACT_MULTIPLE = 4_000_000

_FLOAT = rf"{NATURAL}(?:\.\d+)?(?:[eE][+-]?\d+)?"
_COMPLEX = rf"-?{_FLOAT}(?:j|[+-]{_FLOAT}j)?"
_ONE_SPELLING = {
    "integer": r"0|-?[1-9]\d*",
    "number": rf"(?=.{{3,16}}$)(?:0\.0|-?[1-9]\d*\.0|-?{NATURAL}\.\d*[1-9])",
}


def numeric_checks(schema: Core, at: Context, *others: str) -> list[Check]:
    """Returns the constraints of a number. Those on a union may be meant for another branch."""
    checks = at.take_checks(schema, *_NUMERIC, *others)
    for name, value, is_native, _ in checks:
        if name in (*BOUNDS, "multiple_of") and not (
            is_native or isinstance(value, Real | Decimal)
        ):
            raise at.no_value(f"Python cannot compare a number with {value!r}")
    return checks


def read_int(schema: Core, at: Context) -> Document:
    checks = numeric_checks(schema, at)
    interval, steps = Interval.of(checks, exact), values_of(checks, "multiple_of")
    if values_of(checks, "finite") or any(not isinstance(step, int) for step in steps):
        interval &= Interval.below(2**53)  # these checks convert the integer
    step = common_multiple([Fraction(1), *map(Fraction, steps)])
    return _in_position(number_document(at, "integer", interval, step, _INT_DIGITS), "integer", at)


def read_float(schema: Core, at: Context) -> Document:
    checks = numeric_checks(schema, at)
    interval = Interval.of(checks, lambda c: exact(c, float) if c.is_native else exact(c))
    if values_of(checks, "finite") or not at.setting(schema, "allow_inf_nan", True):
        interval &= FINITE
    steps, is_rounded = [], False
    for check in (check for check in checks if check.name == "multiple_of"):
        double = abs(float(check.value))
        if as_written(double) == double or check.is_native:
            steps.append(as_written(double))
            is_rounded |= as_written(double) != double
        else:
            reason = f"here pydantic tests x % {check.value}, which fails for most multiples"
            at.refuse(reason, "Put multiple_of on the float itself, before any validator")
    if is_rounded and not _takes_negative_multiples():
        interval &= Interval(low=Fraction(0))
    digits = _EXACT_DIGITS if at.is_counted else _FLOAT_DIGITS
    options = [
        number_document(at, "number", _in_doubles(safe), step, digits)
        for safe, step in _safe_multiples(steps, interval)
        if not safe.is_empty(step)
    ]
    if not options:
        raise at.no_value("no float is sure to meet these constraints after rounding")
    return _in_position(any_of(options), "number", at)


def _safe_multiples(
    steps: list[Fraction], wanted: Interval
) -> Iterator[tuple[Interval, Fraction | None]]:
    """Yields intervals, each with a step whose multiples there pass pydantic's test in doubles."""
    if (step := common_multiple(steps)) is None:
        yield wanted, None
        return
    error = max(abs(Fraction(float(each)) / each - 1) for each in steps)
    large = wanted & Interval.below(Fraction(2**50, step.denominator))
    small = wanted & Interval.below(_MAX_INEXACT_MULTIPLE)
    yield (small if error else large), step
    if 0 < error <= Fraction(1, 2**54) and not (
        large.low >= small.low and large.high <= small.high
    ):
        # So small an error is rounded away from a multiple that is a double, such as 5000000.25.
        yield large, Fraction(step.numerator, gcd(step.denominator, 4))


def read_complex(schema: Core, at: Context) -> Document:
    at.take_checks(schema)
    at.refuse_counting()
    text = string_of("complex", regex, _COMPLEX)
    if at.is_key or at.setting(schema, "strict"):
        return text
    return {"anyOf": [text, number_document(at, "number", Interval(), None, _FLOAT_DIGITS)]}


def exact(check: Check, convert: Any = Fraction) -> Bound:
    """Returns the value of a bound. An infinite one becomes the largest float."""
    if not isinstance(check.value, (int, str, Fraction)) and not isfinite(check.value):
        return FINITE.high if check.value > 0 else FINITE.low
    return Fraction(convert(check.value))


def number_document(
    at: Context, kind: str, interval: Interval, step: Fraction | None, whole_digits: int
) -> Document:
    """Returns the schema for the JSON numbers in an interval that are multiples of `step`."""
    if interval.is_empty(step):
        raise at.no_value()
    document: Document = {"type": kind, "format": WholeDigits(whole_digits)}
    low, low_open = _keyword_value(interval.low, interval.low_open, kind)
    high, high_open = _keyword_value(-interval.high, interval.high_open, kind)
    if low > -inf:
        document["exclusiveMinimum" if low_open else "minimum"] = low
    if high > -inf:
        document["exclusiveMaximum" if high_open else "maximum"] = -high
    if step and (step != 1 or kind != "integer"):
        divisors = frozenset([MultipleOf(step, None)])
        shape = Number(low, -high, low_open, high_open, kind == "integer", divisors)
        if _can_write(shape, step):
            document["multipleOf"] = step.numerator if step.denominator == 1 else float(step)
        else:
            reason = "multiple_of has too many digits to be enforced"
            at.refuse(reason, "Use a rounder number, or bounds that leave at most 1,000 values")
    return document


def _can_write(shape: Number, step: Fraction) -> bool:
    if step.denominator > 1 and as_written(float(step)) != step:
        return False
    try:
        number_grammar(shape, Report(strict=True))
    except GrammarError:
        return False
    return True


def _keyword_value(low: Bound, is_open: bool, kind: str) -> tuple[float, bool]:
    """Returns a lower bound as a JSON number, rounded up if no float is written like it."""
    if isinstance(low, float):
        return low, False
    if low.denominator == 1 and (kind == "integer" or not 2**53 < abs(low) <= FINITE.high):
        return low.numerator, is_open
    double = float(low)
    if as_written(double) == low:
        return double, is_open
    return (double if as_written(double) > low else nextafter(double, inf)), False


def _in_doubles(interval: Interval) -> Interval:
    """Moves each bound to the first double inside, as the numeral that Python writes for it."""

    def lower(bound: Bound, is_open: bool) -> tuple[Bound, bool]:
        if isinstance(bound, float):
            return bound, False
        double = float(max(min(bound, FINITE.high), FINITE.low))
        if abs(double) < 2**53:
            return as_written(double), double < bound or (is_open and double == bound)
        # From here on, an integer is rounded too, so the bound must be closed.
        if double < bound or (is_open and double == bound):
            double = nextafter(double, inf)
        return (as_written(double) if double < inf else inf), False

    low, low_open = lower(interval.low, interval.low_open)
    high, high_open = lower(-interval.high, interval.high_open)
    return Interval(low, -high, low_open, high_open)


@cache
def _takes_negative_multiples() -> bool:
    """Older releases of pydantic refuse some, such as -0.3 for 0.1."""
    return SchemaValidator({"type": "float", "multiple_of": 0.1}).isinstance_python(-0.3)


def _in_position(document: Document, kind: str, at: Context) -> Document:
    """Puts a key in quotes."""
    if not at.is_key:
        return document
    conditions = [quoted(kind, document)]
    if at.is_counted:
        conditions.append(string_of("shortest numeral", regex, _ONE_SPELLING[kind]))
    return all_of(conditions)
