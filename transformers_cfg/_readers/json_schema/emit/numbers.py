"""The grammar of a number.

Most programs read a numeral with a point or an exponent as a double, so such a numeral has to be
valid both as it is written and after rounding.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache, lru_cache, partial
from math import ceil, floor, gcd, inf, lcm, nextafter
from operator import attrgetter
from typing import Any

from transformers_cfg._expression.lowering import share
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Text,
    choice,
)
from transformers_cfg._expression.ranges import of_characters
from transformers_cfg._work_meter import DECIMAL_RANGE, LONG_NUMERAL, LOOP, REMAINDER, SCAN

from ..logic.shapes import NUMBER, MultipleOf, Number, as_written
from ..report import Report
from .digits import (
    DIGIT,
    DIGITS,
    FRACTION,
    NATURAL,
    ZERO,
    decimals,
    decimals_of_same_whole,
    naturals,
    numeral,
)
from .multiples import multiples, states_needed
from .strings import one_of

_MINUS = Text("-")
_SIGN = Repeat(_MINUS, 0, 1)
_E = Characters(of_characters("eE"))
_EXPONENT = Sequence((_E, Repeat(Characters(of_characters("+-")), 0, 1), DIGIT, DIGITS))
_AFTER_WHOLE = (Repeat(FRACTION, 0, 1), Repeat(_EXPONENT, 0, 1))
ANY_NUMBER = share(Sequence((_SIGN, Sequence((NATURAL, *_AFTER_WHOLE)))))

# A double tells apart all numerals of 15 digits.
_SHORT = Sequence((_SIGN, Repeat(Characters(of_characters("0123456789.")), 1, 16)))
ANY_COMPARED_NUMBER = Choice(
    (Sequence((_SIGN, NATURAL)), Intersection(Sequence((_SIGN, NATURAL, FRACTION)), _SHORT))
)
_INTEGER = Number(integer=True)
_MAX_EXPONENT = 308
_MAX_LISTED = 1000
_MAX_STATES = 10_000


def number_grammar(shape: Number, report: Report, *, is_compared: bool = False) -> Expression:
    """Returns a number's numerals. Those that are compared are equal only if their digits are."""
    if shape is NUMBER:
        return ANY_COMPARED_NUMBER if is_compared else ANY_NUMBER
    if shape == _INTEGER:
        return _any_integer()
    if shape.values is not None:
        allowed = filter(shape.admits, shape.values) if shape.not_multiple_of else shape.values
        texts = (text for value in allowed for text in _spellings(value, shape.integer))
        return one_of([text for text in texts if not (is_compared and "e" in text)])
    if not shape.multiple_of and not shape.not_multiple_of and (shape.integer or not is_compared):
        return _in_range(shape)

    if (values := listed(shape, _MAX_LISTED)) is not None:
        return _exactly(values, shape.integer)

    with_point = NOTHING if shape.integer else Intersection(_with_point(shape), _SHORT)
    grammar: Expression = Choice((_integers(shape), with_point))
    if shape.multiple_of:
        largest = max(shape.multiple_of, key=attrgetter("divisor"))
        together = largest._replace(divisor=_common_multiple(shape))
        for condition in _multiples([together], shape, report):
            grammar = Intersection(grammar, condition)
    if shape.not_multiple_of:
        avoided = choice(*_multiples(shape.not_multiple_of, shape, report))
        grammar = Difference(Intersection(grammar, _SHORT), avoided)
    return grammar


def number_cost(shape: Number) -> float:
    """The work of listed values and of bounds, which is a node or two for each digit."""
    if shape is NUMBER:
        return 0
    if shape.values is not None:
        return sum(2 * LOOP if 1e-4 <= abs(v) < 1e16 else LONG_NUMERAL for v in shape.values)
    work: float = 4 + _digits(shape) if shape.integer else DECIMAL_RANGE + 2 * _digits(shape)
    divisors = len(shape.multiple_of) + len(shape.not_multiple_of)
    if divisors and (factors := _factors(shape, _MAX_LISTED)):  # each value is written out
        work += len(factors) * (2 + len(shape.not_multiple_of) + 2 * _digits(shape) * SCAN)
    return work + divisors


def _digits(shape: Number) -> int:
    lengths = (len(numeral(as_written(b))) for b in (shape.low, shape.high) if abs(b) < inf)
    return sum(min(length, shape.whole_digits or length) for length in lengths)


def _multiples(wanted: Iterable[MultipleOf], shape: Number, report: Report) -> Iterator[Expression]:
    """Yields the multiples of each divisor, and refuses a divisor that needs too many states."""
    for multiple in sorted(wanted, key=attrgetter("divisor")):
        size = Fraction(multiple.divisor.numerator) if shape.integer else multiple.divisor
        if grammar := report.once(_counted_multiples, size, multiple.keyword or report.place):
            yield grammar


def _counted_multiples(size: Fraction) -> tuple[Expression | str, float]:
    if (states := states_needed(size)) <= _MAX_STATES:
        return multiples(size), states * REMAINDER
    reason = (
        f"telling these multiples takes over {_MAX_STATES:,} states. Use a "
        f"rounder number, or bounds that leave at most {_MAX_LISTED:,} values"
    )
    return reason, 0


def _common_multiple(shape: Number) -> Fraction:
    sizes = [multiple.divisor for multiple in shape.multiple_of] + [Fraction(1)] * shape.integer
    return Fraction(lcm(*(s.numerator for s in sizes)), gcd(*(s.denominator for s in sizes)))


def listed(shape: Number, most: int) -> list[Fraction] | None:
    """Returns all values of a shape, or None if there are more than `most`."""
    if shape.values is not None:
        return [as_written(value) for value in shape.values] if len(shape.values) <= most else None
    if (factors := _factors(shape, most)) is None:
        return None
    size = _common_multiple(shape)
    values = (size * factor for factor in factors)
    return [v for v in values if all(v % each.divisor for each in shape.not_multiple_of)]


def _factors(shape: Number, most: int) -> range | None:
    """Returns which multiples of the common divisor are in range, or None if over `most` are."""
    if not (shape.multiple_of or shape.integer) or shape.low == -inf or shape.high == inf:
        return None
    size = _common_multiple(shape)
    low, high = as_written(shape.low) / size, as_written(shape.high) / size
    first = floor(low) + 1 if shape.low_open else ceil(low)
    last = ceil(high) - 1 if shape.high_open else floor(high)
    return range(first, last + 1) if last - first < most else None


def _exactly(values: list[Fraction], integer: bool) -> Expression:
    texts = [numeral(value) for value in values if value.denominator == 1 or _is_a_double(value)]
    if integer:
        return one_of(texts)
    with_point = one_of([text if "." in text else f"{text}.0" for text in texts])
    padded = Sequence((with_point, Repeat(ZERO, 0, None)))
    return Choice((one_of(texts), Intersection(padded, _SHORT)))


def _is_a_double(value: Fraction) -> bool:
    """Tells whether a value keeps its numeral when it is rounded to a double."""
    return abs(value) < 2**53 and as_written(float(value)) == value


def _spellings(value: float, integer: bool) -> list[str]:
    if value % 1:
        text = repr(value)
        return [text, numeral(as_written(value))] if "e" in text else [text]
    if integer or abs(value) > sys.float_info.max or float(value) != value:
        return [str(int(value))]
    return [str(int(value)), repr(float(value))]


@cache
def _any_integer() -> Expression:
    return share(_integers(_INTEGER))


@lru_cache(maxsize=256)
def _in_range(shape: Number) -> Expression:
    if shape.integer:
        return _integers(shape)
    if shape._replace(whole_digits=None) in (NUMBER, Number(low=0)):
        unsigned = Sequence((naturals(0, None, shape.whole_digits), *_AFTER_WHOLE))
        return Sequence((_SIGN, unsigned)) if shape.low else unsigned
    with_exponent = signed(*_double_bounds(shape), scientific)
    return Choice((_integers(shape), _with_point(shape), with_exponent))


def _integers(shape: Number) -> Expression:
    def least(bound: float, is_open: bool) -> int | None:
        if bound == -inf:
            return None
        exact = max(Fraction(bound), as_written(bound)) if abs(bound) > 2**53 else bound
        return floor(exact) + 1 if is_open else ceil(exact)

    low, high = least(shape.low, shape.low_open), least(-shape.high, shape.high_open)
    return signed(low, high and -high, partial(naturals, width=shape.whole_digits))


def _with_point(shape: Number) -> Expression:
    return signed(*_double_bounds(shape), partial(decimals, width=shape.whole_digits))


def _double_bounds(shape: Number) -> tuple[Fraction | None, Fraction | None]:
    """Returns inclusive bounds, such that no numeral between them is rounded out of the range."""

    def least(bound: float, is_open: bool) -> Fraction | None:
        if bound == -inf:
            return None
        if bound >= sys.float_info.max:
            return as_written(bound) + is_open
        double = float(max(bound, -sys.float_info.max))
        if double < bound or (is_open and double == bound):
            double = nextafter(double, inf)
        return max(as_written(double), as_written(bound))

    low, high = least(shape.low, shape.low_open), least(-shape.high, shape.high_open)
    return low, high and -high


def signed(
    low: Fraction | int | None,
    high: Fraction | int | None,
    unsigned: Callable[[Any, Any], Expression],
) -> Expression:
    """Returns the signed numerals in a range. `unsigned` makes those between two magnitudes."""
    options = []
    if high is None or high >= 0:
        options.append(unsigned(max(low or 0, 0), high))
    if low is None or low < 0:
        magnitude = unsigned(max(-(high or 0), 0), low and -low)
        options.append(Sequence((_MINUS, magnitude)))
    return choice(*options)


def scientific(low: Fraction, high: Fraction | None) -> Expression:
    """Returns the numerals in a range that are in normalized scientific notation."""
    low = max(low, Fraction(1, 10**_MAX_EXPONENT))
    high = Fraction(10**_MAX_EXPONENT) if high is None else high
    if low > high:
        return NOTHING
    (low, first), (high, last) = _normalized(low), _normalized(high)
    if first == last:
        return Sequence((_mantissas(low, high), _exponents(first, last)))
    return Choice(
        (
            Sequence((_mantissas(low, None), _exponents(first, first))),
            Sequence((_mantissas(Fraction(1), None), _exponents(first + 1, last - 1))),
            Sequence((_mantissas(Fraction(1), high), _exponents(last, last))),
        )
    )


def _normalized(value: Fraction) -> tuple[Fraction, int]:
    exponent = len(str(value.numerator)) - len(str(value.denominator))
    mantissa = value / Fraction(10) ** exponent
    return (mantissa, exponent) if mantissa >= 1 else (mantissa * 10, exponent - 1)


@lru_cache(maxsize=64)
def _mantissas(low: Fraction, high: Fraction | None) -> Expression:
    """Returns the mantissas from `low` to `high`, or without `high`, up to but excluding 10."""
    if high is not None:
        return Choice((naturals(ceil(low), floor(high)), decimals(low, high)))
    larger = Sequence((naturals(floor(low) + 1, 9), FRACTION))
    return Choice((naturals(ceil(low), 9), decimals_of_same_whole(low), larger))


@lru_cache(maxsize=64)
def _exponents(first: int, last: int) -> Expression:
    if first > last:
        return NOTHING
    padding = Repeat(ZERO, 0, 2)
    options = []
    if last >= 0:
        options.append(Sequence((choice(EMPTY, Text("+")), padding, naturals(max(first, 0), last))))
    if first <= 0:
        options.append(Sequence((_MINUS, padding, naturals(max(-last, 0), -first))))
    return Sequence((_E, choice(*options)))
