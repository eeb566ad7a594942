"""Translates `date`, `time` and `datetime`. Their texts sort like their values, in one zone."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from fractions import Fraction
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from transformers_cfg._expression.nodes import (
    EMPTY,
    Characters,
    Choice,
    Expression,
    Intersection,
    Sequence,
    Text,
    choice,
)

from ..json_schema.text.formats import FORMATS, MINUTE
from .context import BOUNDS, Check, Context, Core, Document, values_of
from .intervals import Interval
from .languages import regex, string_of

_TYPES: dict[str, Any] = {"date": date, "time": time, "datetime": datetime}
_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _TICK
_LAST = (datetime.max - datetime.min) // _TICK
_LEAD = timedelta(hours=1)  # how long a value in the future stays there, at the least
_OFFSET = f"[Zz]|[+-]{MINUTE}"
_UTC = timedelta(0)
# Near a bound, each offset has its own range of local times, so only those in use are written.
_PART_HOURS = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_CIVIL_OFFSETS = [timedelta(hours=hours) for hours in (*range(-12, 15), *_PART_HOURS)]

# A pattern for some zones, and the first and last local time that they allow, in microseconds.
_Range = tuple[str, int, int]


def read_moment(schema: Core, at: Context) -> Document:
    kind = schema["type"]
    checks = at.take_checks(schema, *BOUNDS, "now_op", "tz_constraint")
    bounds = [_parsed(check, kind, at) for check in checks if check.name in BOUNDS]
    bounds += (_now(side, kind, schema) for side in values_of(checks, "now_op"))
    ranges = []
    for zone, offsets in _zones(kind, bounds, schema.get("tz_constraint"), at.is_counted):
        interval = Interval(Fraction(0), Fraction(_DAY - 1 if kind == "time" else _LAST))
        for offset in offsets:
            interval &= Interval.of(bounds, partial(_ticks, offset=offset))
        step = _DAY if kind == "date" else 1
        if not interval.is_empty(step):
            first, last = interval.factors(step)
            ranges.append((zone, (first or 0) * step, (last or 0) * step))
    if not ranges:
        raise at.no_value()
    seconds = r"(?::[0-5]\d(?:\.\d+)?)?"
    if at.is_counted:
        seconds = r":[0-5]\d(?:\.(?!0{6})\d{6})?"
    elif schema.get("microseconds_precision") == "error":
        seconds = r"(?::[0-5]\d(?:\.\d{1,6})?)?"
    day, clock = FORMATS["date"], MINUTE + seconds
    both = day + ("T" if at.is_counted else "[Tt ]") + clock
    syntax = {"date": day, "time": clock, "datetime": both}[kind]
    return string_of(kind + " within its bounds" * bool(bounds), _texts, kind, syntax, *ranges)


def _parsed(bound: Check, kind: str, at: Context) -> Check:
    """Gives a bound the type of its value, as pydantic-core does and Python does not."""
    if bound.is_native:
        return bound._replace(value=TypeAdapter(_TYPES[kind]).validate_python(bound.value))
    is_datetime = isinstance(bound.value, datetime)
    if not isinstance(bound.value, _TYPES[kind]) or is_datetime != (kind == "datetime"):
        raise at.no_value(f"Python cannot compare a {kind} with {bound.value!r}")
    return bound


def _now(side: str, kind: str, schema: Core) -> Check:
    seconds = schema.get("now_utc_offset")
    zone = None if seconds is None else timezone(timedelta(seconds=seconds))
    now = datetime.now(timezone.utc).astimezone(zone)
    moment = now if side == "past" else now + _LEAD
    value = moment.date() if kind == "date" else moment.replace(microsecond=0)
    return Check("lt" if side == "past" else "gt", value, is_native=True)


def _zones(
    kind: str, bounds: list[Check], demanded: str | int | None, is_counted: bool
) -> Iterator[tuple[str, list[timedelta | None]]]:
    """Yields patterns for the zone, each with the offsets at which the bounds must hold.

    pydantic-core compares local times if either side has no zone, where Python raises an error.
    """
    if kind == "date":
        yield "", [None]
        return
    offsets = [bound.value.utcoffset() for bound in bounds]
    in_python = {o is not None for o, b in zip(offsets, bounds, strict=True) if not b.is_native}
    if demanded in (None, "naive") and True not in in_python:
        yield "", [None]
    if demanded == "naive" or False in in_python:
        return
    if isinstance(demanded, int):
        exact = [timedelta(seconds=demanded)]
    elif is_counted:
        exact = [_UTC]
    elif known := [offset for offset in offsets if offset is not None]:
        exact = [*_CIVIL_OFFSETS, *known]
        yield _OFFSET, [timedelta(days=-1), timedelta(days=1)]
    else:
        exact = []
        yield _OFFSET, [None]
    for offset in dict.fromkeys(exact):
        minutes, rest = divmod(abs(offset), timedelta(minutes=1))
        if not offset:
            yield "Z" if is_counted else r"[Zz]|\+00:00", [offset]
        elif not rest:
            yield f"[{'-' if offset < _UTC else '+'}]{minutes // 60:02}:{minutes % 60:02}", [offset]


def _ticks(bound: Check, offset: timedelta | None) -> Fraction:
    """Returns the microseconds from the start of time, on a clock that has this offset."""
    value = bound.value
    if isinstance(value, time):
        moment, own = datetime.combine(date.min, value), value.utcoffset()
    elif isinstance(value, datetime):
        moment, own = value, value.utcoffset()
    else:
        moment, own = datetime.combine(value, time.min), None
    shift = _UTC if own is None or offset is None else offset - own
    return Fraction((moment.replace(tzinfo=None) - datetime.min + shift) // _TICK)


def _texts(kind: str, syntax: str, *ranges: _Range) -> Expression:
    zones: dict[tuple[int, int], list[str]] = {}
    for zone, first, last in ranges:
        zones.setdefault((first, last), []).append(zone)
    options = []
    for (first, last), patterns in zones.items():
        local = regex(syntax)
        if first:
            local = Intersection(local, _from(_written(first, kind), is_upper=False))
        if _written(last, kind) != _written(_LAST, kind):
            local = Intersection(local, _from(_written(last, kind), is_upper=True))
        options.append(Sequence((local, regex("|".join(patterns)))))
    return choice(*options)


def _written(ticks: int, kind: str) -> str:
    text = (datetime.min + ticks * _TICK).isoformat(timespec="microseconds")
    return {"date": text[:10], "time": text[11:], "datetime": text}[kind]


def _from(bound: str, *, is_upper: bool) -> Expression:
    """Returns the texts that sort on one side of a bound. Missing digits count as zeros."""
    anything = regex(r"[\d:.Tt -]*")
    rest = regex(r"\d*")  # pydantic drops what is finer than a microsecond
    for index, character in reversed(list(enumerate(bound))):
        same = Text(character) if character.isdigit() else regex("[:.Tt -]")
        options: list[Expression] = [Sequence((same, rest))]
        low, high = (ord("0"), ord(character) - 1) if is_upper else (ord(character) + 1, ord("9"))
        if character.isdigit() and low <= high:
            options.append(Sequence((Characters(((low, high),)), anything)))
        if is_upper or not bound[index:].strip("0:."):
            options.append(EMPTY)
        rest = Choice(tuple(options))
    return rest
