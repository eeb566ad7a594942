"""Parses the functions of a rule's 64-bit parameter, in a call and after `%if`."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from transformers_cfg._errors import did_you_mean

from .scanner import Scanner

_WIDTH = 64
_NAME = re.compile(r"[a-z_]+")
_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,20}|[0-9]{1,30}")


class Function(NamedTuple):
    of: Callable[[int], int]
    size: int  # the characters that define it, which bound the work of one evaluation


class _Bits(NamedTuple):
    """A range of the parameter's bits."""

    low: int
    ones: int  # its greatest value

    def of(self, parameter: int) -> int:
        return parameter >> self.low & self.ones


# For each function: the kinds of its arguments, and its value for those and the parameter. The
# kinds are k for the index of a bit, v for a number, r for a range of bits and c for a condition.
_Table = dict[str, tuple[str, Callable[..., int]]]
_VALUES: _Table = {
    "_": ("", lambda p: p),
    "set_bit": ("k", lambda k, p: p | 1 << k),
    "clear_bit": ("k", lambda k, p: p & ~(1 << k)),
    "bit_and": ("v", operator.and_),
    "bit_or": ("v", operator.or_),
    "incr": ("r", lambda r, p: p if r.of(p) == r.ones else p + (1 << r.low)),
    "decr": ("r", lambda r, p: p - (1 << r.low) if r.of(p) else p),
}
_CONDITIONS: _Table = {
    "true": ("", lambda p: True),
    "bit_set": ("k", lambda k, p: p >> k & 1),
    "bit_clear": ("k", lambda k, p: ~p >> k & 1),
    "is_ones": ("r", lambda r, p: r.of(p) == r.ones),
    "is_zeros": ("r", lambda r, p: r.of(p) == 0),
    "and": ("cc", lambda a, b, p: a(p) and b(p)),
    "or": ("cc", lambda a, b, p: a(p) or b(p)),
    "not": ("c", lambda a, p: not a(p)),
}
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _test = getattr(operator, _name)
    _CONDITIONS[_name] = "rv", lambda r, v, p, test=_test: test(r.of(p), v)
    _CONDITIONS[f"bit_count_{_name}"] = "rv", lambda r, v, p, t=_test: t(r.of(p).bit_count(), v)


def read_argument(scanner: Scanner, has_parameter: bool) -> Function:
    """Reads what follows the `::` of a call. Outside of a parametric rule, that is a number."""
    if has_parameter and not _NUMBER.match(scanner.text, scanner.offset):
        return _read_function(scanner, _VALUES)
    value = _read_number(scanner, 0, 2**_WIDTH - 1, ", since this rule has no ::_ after its name")
    return Function(lambda _: value, 1)


def read_condition(scanner: Scanner) -> Function:
    return _read_function(scanner, _CONDITIONS)


def _read_function(scanner: Scanner, table: _Table) -> Function:
    start, name = scanner.offset, scanner.required(_NAME, f"one of {', '.join(table)}")
    if name not in table:
        hint = did_you_mean(name, table) or f"; there are {', '.join(table)}"
        raise scanner.source.error(start, f"{name.value!r:.40} is no function for this place{hint}")
    kinds, function = table[name]
    arguments: list[object] = []
    for kind in kinds:
        scanner.require("," if arguments else "(")
        if kind == "c":
            arguments.append(_read_function(scanner, table).of)
        elif kind == "r":
            arguments.append(_read_bits(scanner))
        else:
            arguments.append(_read_number(scanner, 0, _WIDTH - 1 if kind == "k" else 2**_WIDTH - 1))
    if kinds or (name == "true" and scanner.take("(")):
        scanner.require(")")
    return Function(partial(function, *arguments), scanner.offset - start)


def _read_bits(scanner: Scanner) -> _Bits:
    low, end = 0, _WIDTH
    if not scanner.take("_"):
        scanner.require("[", "a range of bits, such as [0:3], or _ for all")
        low = _read_number(scanner, 0, _WIDTH - 1)
        scanner.require(":")
        end = _read_number(scanner, low + 1, _WIDTH)
        scanner.require("]")
    return _Bits(low, (1 << end - low) - 1)


def _read_number(scanner: Scanner, least: int, most: int, reason: str = "") -> int:
    start, digits = scanner.offset, scanner.required(_NUMBER, f"a number{reason}")
    if not least <= (value := int(digits, 16 if "x" in digits else 10)) <= most:
        raise scanner.source.error(start, f"expected a number from {least} to {most}")
    return value
