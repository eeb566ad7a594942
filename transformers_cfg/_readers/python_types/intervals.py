"""Exact intervals, for the bounds of numbers, times and durations."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from math import ceil, floor, gcd, inf, lcm
from typing import NamedTuple

from .context import BOUNDS, Check

Bound = Fraction | float  # a float is an infinity


class Interval(NamedTuple):
    low: Bound = -inf
    high: Bound = inf
    low_open: bool = False
    high_open: bool = False

    @classmethod
    def of(cls, checks: Iterable[Check], convert: Callable[[Check], Bound]) -> Interval:
        """Returns what the bounds among these checks allow. `convert` gives a bound's value."""
        interval = cls()
        for check in checks:
            if check.name in BOUNDS:
                value, is_open = convert(check), check.name.endswith("t")
                if check.name.startswith("g"):
                    interval &= cls(low=value, low_open=is_open)
                else:
                    interval &= cls(high=value, high_open=is_open)
        return interval

    @classmethod
    def below(cls, magnitude: Fraction | int) -> Interval:
        return cls(Fraction(-magnitude), Fraction(magnitude), True, True)

    def __and__(self, other: Interval) -> Interval:
        low, low_open = max((self.low, self.low_open), (other.low, other.low_open))
        high, high_closed = min((self.high, not self.high_open), (other.high, not other.high_open))
        return Interval(low, high, low_open, not high_closed)

    def factors(self, step: Fraction | int = 1) -> tuple[int | None, int | None]:
        """Returns the first and the last `n` for which `n * step` is inside. None is no limit."""
        first = last = None
        if self.low > -inf:
            first = floor(self.low / step) + 1 if self.low_open else ceil(self.low / step)
        if self.high < inf:
            last = ceil(self.high / step) - 1 if self.high_open else floor(self.high / step)
        return first, last

    def is_empty(self, step: Fraction | int | None = None) -> bool:
        """Tells whether the interval has no value, or no multiple of `step`."""
        if self.low >= self.high:
            is_point = self.low == self.high and not (self.low_open or self.high_open)
            return not is_point or abs(self.low) == inf or bool(step and self.low % step)
        first, last = self.factors(step) if step else (None, None)
        return first is not None and last is not None and first > last


def common_multiple(steps: Iterable[Fraction]) -> Fraction | None:
    """Returns the least common multiple, or None if there are no steps."""
    ratios = [step.as_integer_ratio() for step in steps if step]
    if not ratios:
        return None
    return Fraction(lcm(*(above for above, _ in ratios)), gcd(*(below for _, below in ratios)))
