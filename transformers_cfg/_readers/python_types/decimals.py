"""Translates `Decimal` and `Fraction`, which are exact as strings and may also be JSON numbers."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial

from transformers_cfg._expression.nodes import (
    NOTHING,
    Choice,
    Expression,
    Intersection,
    Sequence,
    Text,
    choice,
)

from ..json_schema.emit.digits import decimals, naturals
from ..json_schema.emit.multiples import multiples, states_needed
from ..json_schema.emit.numbers import scientific, signed
from .context import Check, Context, Core, Document, any_of, values_of
from .intervals import Interval, common_multiple
from .languages import regex, string_of, unrolled
from .numbers import FINITE, NATURAL, exact, number_document, numeric_checks

_PRECISION = 28  # the digits of `decimal`'s default context, in which pydantic divides
_BARE_PLACES = 14  # a JSON number is read as a double, which keeps 15 digits
_FINEST = Fraction(1, 10**40)  # an open bound is moved inward by this much
_MAX_QUOTED_STATES = 500  # for multiples in a string, whose automaton is unrolled
_MAX_DENOMINATOR = 100  # of a fraction with bounds, since each has its own range of numerators
_ANY_FRACTION = r"-?(?:0|[1-9]\d{0,999})(?:/[1-9]\d{0,999}|\.\d{1,999})?"


def read_decimal(schema: Core, at: Context) -> Document:
    checks = numeric_checks(schema, at, "max_digits", "decimal_places")
    interval = Interval.of(checks, _as_decimal)
    steps = (Fraction(_as_decimal(check)) for check in checks if check.name == "multiple_of")
    if step := common_multiple(steps):
        interval &= Interval.below(step * 10 ** (_PRECISION - 1) / step.numerator)
    if values_of(checks, "finite"):  # this check converts to a float
        interval &= FINITE
    digits = min(values_of(checks, "max_digits"), default=None)
    places = min(values_of(checks, "decimal_places"), default=None)
    layouts = tuple(_layouts(digits, places))
    if all(_within(interval, layout, step)[0] is None for layout in layouts):
        raise at.no_value()

    options = []
    has_string = not step or states_needed(step) <= _MAX_QUOTED_STATES
    if not has_string and at.is_key:
        at.refuse("multiple_of has too many digits to be enforced in a key", "Use a rounder one")
        has_string, step = True, None
    if has_string:
        options.append(string_of("decimal", _quoted, interval, step, layouts, at.is_counted))
    if not (has_string and (at.is_key or at.is_counted)):
        options[:0] = _bare(at, interval, step, layouts)
    return any_of(options)


def _as_decimal(check: Check) -> Fraction | float:
    return exact(check, lambda value: Decimal(str(value))) if check.is_native else exact(check)


# The most digits before the point and after it. None is no limit.
_Layout = tuple[int | None, int | None]


def _layouts(digits: int | None, places: int | None) -> Iterator[_Layout]:
    if digits is None:
        yield None, places
    elif places is None:
        yield from ((digits - after, after) for after in range(digits + 1))
    else:
        yield max(digits - places, 0), min(digits, places)


def _within(
    interval: Interval, layout: _Layout, step: Fraction | None
) -> tuple[Interval | None, Fraction | None]:
    """Returns the interval and the step of a layout's values. An empty interval is None."""
    whole, places = layout
    if whole is not None:
        interval &= Interval.below(10**whole)
    if places is not None:
        step = common_multiple([step or Fraction(0), Fraction(1, 10**places)])
    return (None if interval.is_empty(step) else interval), step


def _bare(
    at: Context, interval: Interval, step: Fraction | None, layouts: tuple[_Layout, ...]
) -> Iterator[Document]:
    for whole, places in dict.fromkeys((w, p and min(p, _BARE_PLACES)) for w, p in layouts):
        # pydantic counts the 0 of a number that is zero as a whole digit.
        zero = Fraction(0)
        sides = [Interval(low=zero, low_open=True), Interval(high=zero, high_open=True)]
        for side in sides if whole == 0 else [FINITE]:
            part, multiple = _within(interval & side, (whole, places), step)
            if part:
                yield number_document(at, "number", part, multiple, _PRECISION)


def _quoted(
    interval: Interval, step: Fraction | None, layouts: tuple[_Layout, ...], is_counted: bool
) -> Expression:
    """Returns the numerals that a string may hold."""
    text = regex("|".join(_spelling(*layout, is_counted) for layout in layouts))
    with_exponent = regex("|".join(_exponent_spelling(*layout) for layout in layouts))
    if interval != Interval():
        text = Intersection(text, _numerals(interval))
        has_zero = not (interval & Interval(Fraction(0), Fraction(0))).is_empty()
        zero = regex(r"0E-\d+") if has_zero else NOTHING
        in_range = Choice((signed(*_closed(interval), scientific), zero))
        with_exponent = Intersection(with_exponent, in_range)
    if is_counted:
        text = Intersection(text, regex(r"[^-].*|.*[1-9].*"))  # zero has no sign
    if step:
        return Intersection(text, unrolled(multiples(step)))
    return text if is_counted else Choice((text, with_exponent))


def _exponent_spelling(whole: int | None, places: int | None) -> str:
    """Returns a pattern for numerals such as 1E+3 and 1.5E-7, as `str` writes some decimals."""
    if whole is None and places is None:
        return r"-?\d(?:\.\d+)?[eE][+-]?\d{1,5}"

    def mantissa(most: int) -> str:
        return "-?[1-9]" + (rf"(?:\.\d{{1,{most}}})?" if most else "")

    small = range(7, min(places or 0, _PRECISION) + 1)
    large = range(1, min(_PRECISION if whole is None else whole, _PRECISION))
    forms = [f"(?:0|{mantissa(small[-1] - n)})E-{n}" for n in small]
    return "|".join(forms + [rf"{mantissa(n)}E\+{n}" for n in large]) or "[]"


def _spelling(whole: int | None, places: int | None, is_counted: bool) -> str:
    before = NATURAL if whole is None else rf"(?:0|[1-9]\d{{0,{whole - 1}}})" if whole else "0"
    if places == 0:
        after = "" if is_counted else r"\.0+"
    elif not is_counted:
        after = r"\.\d+" if places is None else rf"\.\d{{1,{places}}}0*"
    else:
        after = rf"\.\d{{0,{places - 1 if places else ''}}}[1-9]"
    return f"-?{before}(?:{after}){'?' * (whole != 0)}"


def _closed(interval: Interval) -> tuple[Fraction | None, Fraction | None]:
    first, last = interval.factors(_FINEST)
    return None if first is None else first * _FINEST, None if last is None else last * _FINEST


def _numerals(interval: Interval) -> Expression:
    return Choice((signed(*interval.factors(), naturals), signed(*_closed(interval), decimals)))


def read_fraction(schema: Core, at: Context) -> Document:
    checks = numeric_checks(schema, at)
    at.refuse_counting()
    interval = Interval.of(checks, exact)
    step = common_multiple(map(Fraction, values_of(checks, "multiple_of")))
    if values_of(checks, "finite"):
        interval &= FINITE
    if interval.is_empty(step):
        raise at.no_value()
    if step and states_needed(Fraction(step.numerator)) > _MAX_QUOTED_STATES:
        at.refuse("multiple_of has too many digits to be enforced", "Use a rounder one")
        step = None
    options = [string_of("fraction", _fractions, interval, step)]
    whole_step = Fraction(step.numerator if step else 1)
    if not at.is_key and not interval.is_empty(whole_step):
        # Releases differ in whether 0.1 is one tenth, so only a free number has a point.
        kind = "integer" if step or interval != Interval() else "number"
        multiple = whole_step if kind == "integer" else None
        options.append(number_document(at, kind, interval & FINITE, multiple, _PRECISION))
    return any_of(options)


def _fractions(interval: Interval, step: Fraction | None) -> Expression:
    if interval == Interval() and not step:
        return regex(_ANY_FRACTION)
    options: list[Expression] = []
    if not step:
        options.append(Intersection(_numerals(interval), regex(".{1,999}")))
    denominators = {*range(1, _MAX_DENOMINATOR + 1), step.denominator if step else 1}
    for below in sorted(denominators):
        if (step and step.denominator % below) or interval.is_empty(Fraction(1, below)):
            continue
        above = signed(*interval.factors(Fraction(1, below)), partial(naturals, width=999))
        if step and step.numerator > 1:
            above = Intersection(above, unrolled(multiples(Fraction(step.numerator))))
        options += [above] * (below == 1) + [Sequence((above, Text(f"/{below}")))]
    return choice(*options)
