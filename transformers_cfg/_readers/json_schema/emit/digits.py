"""Decimal numerals between two bounds, which are inclusive. None stands for no bound."""

import re
from fractions import Fraction
from math import log

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Characters,
    Choice,
    Expression,
    Repeat,
    Sequence,
    Text,
    choice,
    sequence,
)

_CLASSES = {(a, b): Characters(((48 + a, 48 + b),)) for b in range(10) for a in range(b + 1)}
_RUNS = re.compile("0+|.")

DIGIT = _CLASSES[0, 9]
ZERO = _CLASSES[0, 0]
POINT = Text(".")
DIGITS = Repeat(DIGIT, 0, None)
FRACTION = Sequence((POINT, DIGIT, DIGITS))
NATURAL = Choice((ZERO, Sequence((_CLASSES[1, 9], DIGITS))))


def naturals(low: int, high: int | None, width: int | None = None) -> Expression:
    """Returns the numerals of the whole numbers in a range, without leading zeros.

    With `width`, they have at most that many digits.
    """
    if width and len(str(low)) > width:
        return NOTHING
    if width and high and len(str(high)) > width:
        high = None
    if high is None and not low:
        if width:
            return Choice((ZERO, Sequence((_CLASSES[1, 9], Repeat(DIGIT, 0, width - 1)))))
        return NATURAL
    if high is not None and low > high:
        return NOTHING
    first, last = str(low), None if high is None else str(high)
    if last and len(first) == len(last):
        return _between(first, last, fixed=True)
    options = [_between(first, "9" * len(first), fixed=True)]
    widest = len(last) - 1 if last else width  # of the numerals whose digits are all free
    if widest is None or widest > len(first):
        longer = Repeat(DIGIT, len(first), widest and widest - 1)
        options.append(Sequence((_CLASSES[1, 9], longer)))
    if last:
        options.append(_between("1".ljust(len(last), "0"), last, fixed=True))
    return Choice(tuple(options))


def decimals(low: Fraction, high: Fraction | None, width: int | None = None) -> Expression:
    """Returns the numerals in a range that have a point, with at most `width` digits before it."""
    whole, places = _split(low)
    if width and len(str(whole)) > width:
        return NOTHING
    if width and high and len(str(int(high))) > width:
        high = None
    if high is None and not places:
        return Sequence((naturals(whole, None, width), FRACTION))
    if high is not None and low > high:
        return NOTHING
    last, last_places = (None, "") if high is None else _split(high)
    if whole == last:
        return Sequence((Text(f"{whole}."), _between(places or "0", last_places or "0", False)))
    inner = naturals(whole + bool(places), None if last is None else last - 1, width)
    options: list[Expression] = [Sequence((inner, FRACTION))]
    if places:
        options.append(decimals_of_same_whole(low))
    if last is not None:
        options.append(Sequence((Text(f"{last}."), _between("0", last_places or "0", False))))
    return choice(*options)


def decimals_of_same_whole(low: Fraction) -> Expression:
    """Returns the numerals from `low` up that have the same digits before the point."""
    whole, places = _split(low)
    if not places:
        return Sequence((Text(str(whole)), FRACTION))
    return Sequence((Text(f"{whole}."), _at_least(places, fixed=False)))


def numeral(value: Fraction) -> str:
    whole, places = _split(abs(value))
    return f"{'-' * (value < 0)}{whole}{'.' * bool(places)}{places}"


def places_in(value: Fraction) -> int:
    """Counts the digits after the point. The value must have a finite decimal numeral."""
    twos = (value.denominator & -value.denominator).bit_length() - 1
    return max(twos, round(log(value.denominator >> twos, 5)))


def _split(value: Fraction) -> tuple[int, str]:
    places = places_in(value)
    whole, rest = divmod(value.numerator * 10**places // value.denominator, 10**places)
    return whole, str(rest).zfill(places) if places else ""


def _digit(low: int, high: int, rest: Expression) -> Expression:
    return Sequence((_CLASSES[low, high], rest)) if low <= high else NOTHING


def _free(count: int, fixed: bool) -> Expression:
    return DIGITS if not fixed else Repeat(DIGIT, count, count) if count else EMPTY


# The strings below are compared digit by digit. With `fixed` they are as long as the bounds.
# Without it they follow a point, so they have any length, and missing digits count as zeros.


def _between(low: str, high: str, fixed: bool) -> Expression:
    """Returns the non-empty strings of digits from `low` to `high`."""
    width = max(len(low), len(high))
    low, high = low.ljust(width, "0"), high.ljust(width, "0")
    same = next((index for index in range(width) if low[index] != high[index]), width)
    rest: Expression
    if same == width:
        rest = EMPTY if fixed else Repeat(ZERO, 0, None)
    else:
        a, b = int(low[same]), int(high[same])
        low_rest, high_rest = low[same + 1 :], high[same + 1 :]
        options = []
        if low_rest.strip("0"):
            options.append(_digit(a, a, _at_least(low_rest, fixed)))
            a += 1
        if not fixed or high_rest.strip("9"):
            options.append(_digit(b, b, _at_most(high_rest, fixed)))
            b -= 1
        rest = choice(*options, _digit(a, b, _free(len(low_rest), fixed)))
    needed = width if fixed else max(len(low.rstrip("0")), 1)
    if needed > same or fixed:
        return sequence(Text(low[:same]), rest) if same else rest
    stops_early = Repeat(ZERO, 0, same - needed)
    return Sequence(
        (Text(low[:needed]), choice(stops_early, sequence(Text(low[needed:same]), rest)))
    )


def _at_least(bound: str, fixed: bool) -> Expression:
    digits = bound.rstrip("0")
    after = len(bound) - len(digits)
    rest = _free(after, fixed)
    for run in reversed(list(digits) if fixed else _RUNS.findall(digits)):
        greater = _digit(int(run[0]) + 1, 9, _free(after, fixed))
        if len(run) > 1:
            greater = Sequence((Repeat(ZERO, 0, len(run) - 1), greater))
        rest = Choice((Sequence((Text(run), rest)), greater))
        after += len(run)
    return rest


def _at_most(bound: str, fixed: bool) -> Expression:
    digits = bound.rstrip("0")
    after = len(bound) - len(digits)
    rest: Expression = Repeat(ZERO, after, after) if fixed else Repeat(ZERO, 0, None)
    for run in reversed(_RUNS.findall(digits)):
        options = [Sequence((Text(run), rest)), _digit(0, int(run[0]) - 1, _free(after, fixed))]
        if not fixed:
            options.append(Repeat(ZERO, 0, len(run) - 1))
        rest = Choice(tuple(options))
        after += len(run)
    return rest
