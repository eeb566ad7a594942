"""The numerals, without an exponent, of the multiples of a number.

An automaton that reads digit by digit needs only the remainder so far as its state.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

from transformers_cfg._expression.automata import rules_of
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
)
from transformers_cfg._expression.ranges import of_characters

from .digits import DIGITS, POINT, ZERO, places_in

_ZEROS = Repeat(ZERO, 0, None)


def states_needed(size: Fraction) -> int:
    modulus, exponent = _factored(size)
    return modulus * (1 + max(-exponent, 0))


@lru_cache(maxsize=16)
def multiples(size: Fraction) -> Expression:
    """Returns the multiples and some ill-formed numerals, for an intersection or a difference."""
    modulus, exponent = _factored(size)
    places = max(-exponent, 0)

    def transitions(remainder: int, following: Callable[[int], Expression]) -> list[Expression]:
        digits: dict[int, str] = {}
        for digit in range(10):
            target = (remainder * 10 + digit) % modulus
            digits[target] = digits.get(target, "") + str(digit)
        moves = zip(digits.values(), map(following, digits), strict=True)
        return [Sequence((_class(found), rest)) for found, rest in moves if rest is not NOTHING]

    # What may follow the point, for each remainder, from the last place that counts to the first.
    remainders = range(modulus)
    fractions: list[Expression] = [NOTHING if remainder else _ZEROS for remainder in remainders]
    for missing in range(1, places + 1):
        options = [transitions(remainder, fractions.__getitem__) for remainder in remainders]
        for remainder in remainders:
            if remainder * 10**missing % modulus == 0:
                options[remainder].append(EMPTY)
        fractions = [choice(*found) if found else NOTHING for found in options]

    zeros = Text("0" * max(exponent, 0))

    def alternatives(remainder: int, rule_of: Callable[[int], Expression]) -> list[Expression]:
        ends: list[Expression] = [Sequence((zeros, POINT, fractions[remainder]))]
        if remainder * 10**places % modulus == 0:
            ends.append(zeros)
        if modulus == 1:
            return [Sequence((DIGITS, choice(*ends)))]
        return transitions(remainder, rule_of) + ends

    zero = Sequence((ZERO, Repeat(Sequence((POINT, _ZEROS)), 0, 1)))
    return Sequence((Repeat(Text("-"), 0, 1), Choice((zero, rules_of(0, alternatives)))))


def _factored(size: Fraction) -> tuple[int, int]:
    """Splits a number into a whole number that does not end in 0, and an exponent of ten."""
    places = places_in(size)
    modulus, exponent = int(size * 10**places), -places
    while modulus % 10 == 0:
        modulus, exponent = modulus // 10, exponent + 1
    return modulus, exponent


@lru_cache(maxsize=64)
def _class(digits: str) -> Expression:
    return Characters(of_characters(digits))
