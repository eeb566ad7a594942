"""Parses as much of a text as is JSON, and keeps the position of each value."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from transformers_cfg._readers.json_schema.logic.constants import is_number

BLANKS = " \t\n\r"

_SHOWN = 80  # characters of a value in a message
_SPACE = re.compile(f"[{BLANKS}]*")
_HEX = "[0-9A-Fa-f]"
_STRING_START = re.compile(
    r'"(?:[^"\\\x00-\x1f\ud800-\udfff]+|\\["\\/bfnrt]'
    rf"|\\u(?![Dd][89A-Fa-f]){_HEX}{{4}}|\\u[Dd][89ABab]{_HEX}{{2}}\\u[Dd][C-Fc-f]{_HEX}{{2}})*"
)
_ESCAPE_START = re.compile(rf"(?:\\u[Dd][89ABab]{_HEX}{{2}})?(?:\\(?:u{_HEX}{{0,3}})?)?")
_EXPONENT_START = "[Ee][+-]?[0-9]*"
_NUMBER_START = re.compile(
    rf"-?(?:(?:0|[1-9][0-9]*)(?:\.(?:[0-9]+(?:{_EXPONENT_START})?)?|{_EXPONENT_START})?)?"
)
_LITERALS = {"null": "null", "true": "boolean", "false": "boolean"}
_CLOSERS = {"array": "]", "object": "}"}
_DECODER = json.JSONDecoder()


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """A JSON value that may be unfinished, with its offsets in the text."""

    text: str  # the whole text
    kind: str | None  # a type's name; None if the value is expected but has not begun
    lead: int  # the offset of the comma before its item or member, if there is one
    start: int
    end: int
    is_complete: bool = False
    scalar: Any = None  # of an unfinished string, what there is so far
    items: list[Value] = field(default_factory=list)  # of an object, the values of its members
    keys: list[Value] = field(default_factory=list)

    @property
    def last(self) -> int:
        """The last position at which a grammar can refuse this value."""
        return self.end - (self.is_complete and self.kind != "number")

    def __str__(self) -> str:
        """Returns the words with which a message names this value."""
        if self.kind in _CLOSERS:
            return f"the {self.kind}"
        written = self.text[self.start : min(self.end, self.start + _SHOWN + 1)]
        return excerpt(written if self.is_complete else f"{written}...")


class _Stop(Exception):
    """The signal that the text ends here, or stops being JSON."""


class Instance:
    """The parse of the longest prefix of a text that can still become JSON.

    A number at the very end counts as complete, since the text is judged as it stands.
    `is_decoded` says that the `json` module has accepted the text. Its scalars are then taken as
    that module takes them, NaN and lone surrogates included, and have no `kind`.
    """

    def __init__(self, text: str, *, is_decoded: bool = False) -> None:
        self.text, self._is_decoded = text, is_decoded
        self.values: list[Value] = []  # in order, with the keys among them
        self.syntax_error: tuple[int, str] | None = None  # None also if the text merely stops
        self._position = 0
        self.root = self._expected_value(0)
        with suppress(_Stop):
            self._parse()

    def _parse(self) -> None:
        containers: list[Value] = []  # a stack, since the text may nest deeply
        value = self.root
        while True:
            self._begin(value)
            if not value.is_complete:
                containers.append(value)
            while containers and self._next() == _CLOSERS[str(containers[-1].kind)]:
                self._finish(containers.pop(), self._position + 1)
            if not containers:
                break
            value = self._next_item(containers[-1])
        if self._next():
            raise self._stop("nothing may follow the value")

    def _next_item(self, container: Value) -> Value:
        lead = self._position
        if container.items:
            self._expect(",", f'"," or "{_CLOSERS[str(container.kind)]}" must come here')
        elif not self._next() or (container.kind == "object" and self._next() != '"'):
            raise self._stop('a key in double quotes, or "}", must come here')
        if container.kind == "array":
            container.items.append(self._expected_value(lead))
            return container.items[-1]
        key, value = self._expected_value(lead), self._expected_value(lead)
        key.kind, key.scalar = "string", ""
        container.keys.append(key)
        container.items.append(value)
        if self._next() != '"':
            raise self._stop("a key in double quotes must come here")
        self._begin(key)
        self._expect(":", '":" must come here')
        return value

    def _expected_value(self, lead: int) -> Value:
        self.values.append(Value(self.text, None, lead, len(self.text), len(self.text)))
        return self.values[-1]

    def _begin(self, value: Value) -> None:
        """Reads a scalar, or an opening bracket."""
        first = self._next()
        value.start = self._position
        if first in ("[", "{"):
            value.kind = "array" if first == "[" else "object"
            self._position += 1
        elif self._is_decoded:
            value.scalar, end = _DECODER.raw_decode(self.text, value.start)
            self._finish(value, end)
        elif first == '"':
            self._string(value)
        elif first and first in "-0123456789":
            self._number(value)
        else:
            self._literal(value)

    def _string(self, value: Value) -> None:
        end = self._position = self._end_of(_STRING_START)
        value.kind, value.scalar = "string", json.loads(self.text[value.start : end] + '"')
        if self.text.startswith('"', end):
            self._finish(value, end + 1)
            return
        if self._end_of(_ESCAPE_START) == len(self.text):
            raise _Stop
        value.end = end
        if self.text[end] < " ":
            raise self._stop("a control character in a string must be escaped")
        raise self._stop("this is not an escape, or it is half of a surrogate pair")

    def _number(self, value: Value) -> None:
        end = self._position = self._end_of(_NUMBER_START)
        value.kind, value.end = "number", end
        try:
            number = json.loads(self.text[value.start : end])
        except json.JSONDecodeError:
            raise self._stop("this number is malformed") from None
        except ValueError:  # Python refuses an int of thousands of digits
            number = None
        value.scalar = number if is_number(number) else None
        self._finish(value, end)

    def _literal(self, value: Value) -> None:
        for word, kind in _LITERALS.items():
            written = self.text[value.start : value.start + len(word)]
            if written and word.startswith(written):
                value.kind = kind
                if written != word:
                    raise _Stop
                value.scalar = json.loads(word)
                self._finish(value, value.start + len(word))
                return
        raise self._stop("a value must come here")

    def _finish(self, value: Value, end: int) -> None:
        value.is_complete = True
        value.end = self._position = end

    def _expect(self, mark: str, message: str) -> None:
        if self._next() != mark:
            raise self._stop(message)
        self._position += 1

    def _next(self) -> str:
        """Skips whitespace, and returns the character after it, or "" at the end."""
        self._position = self._end_of(_SPACE)
        return self.text[self._position : self._position + 1]

    def _end_of(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self.text, self._position)
        assert match
        return match.end()

    def _stop(self, message: str) -> _Stop:
        if self._position < len(self.text):
            self.syntax_error = self._position, message
        return _Stop()


def quote(constant: Any) -> str:
    return excerpt(json.dumps(_shortened(constant), ensure_ascii=False))


def _shortened(constant: Any) -> Any:
    """Cuts a constant down, since a huge one may be quoted for each of many values."""
    if isinstance(constant, str):
        return constant[:_SHOWN]
    if isinstance(constant, dict):
        members = islice(constant.items(), _SHOWN)
        return {key[:_SHOWN]: _shortened(item) for key, item in members}
    if isinstance(constant, (list, tuple)):
        return [_shortened(item) for item in constant[:_SHOWN]]
    return constant


def excerpt(text: str) -> str:
    """Returns the start of a text, with unprintable characters escaped."""
    shown = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text[:_SHOWN])
    return shown + "..." * (len(text) > _SHOWN)
