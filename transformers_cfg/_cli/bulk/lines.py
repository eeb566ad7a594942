"""Reads the input of a job: one JSON value to a line, each with a prompt or with messages."""

import io
import json
import math
import sys
from collections.abc import Generator
from typing import Any

from transformers_cfg._threads import cached_property

_FORMS = '{"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'
_ROLES = ("system", "user", "assistant", "tool")
_PROMPT_KEYS = ("prompt", "messages")


class Line:
    """A line that is not blank. `number` counts all lines from 1, and `place` these from 0."""

    def __init__(self, number: int, place: int, text: str) -> None:
        self.number, self.place, self.text = number, place, text

    def prompt(self) -> str | list[dict[str, Any]]:
        """The text or the messages. A `ValueError` says what is wrong with the line."""
        value = self._value
        if isinstance(value, dict):
            given = [key for key in _PROMPT_KEYS if value.get(key) is not None]
            if len(given) != 1:
                fault = "both prompt and messages" if given else "neither prompt nor messages"
                raise ValueError(f"the line has {fault}; write {_FORMS}")
            value = value[given[0]]
        is_chat = isinstance(value, list) and all(
            isinstance(m, dict) and "role" in m for m in value
        )
        if not (is_chat or isinstance(value, str)):
            raise ValueError(f"expected a text or messages, not {value!r:.60}; write {_FORMS}")
        if not value:
            raise ValueError("the prompt is empty")
        for role in (str(message["role"]) for message in value if is_chat):
            # Some templates have roles of their own, but none means these by another spelling.
            if role not in _ROLES and (meant := role.strip(" .").lower()) in _ROLES:
                raise ValueError(f"there is no role {role!r}; write {meant!r}")
        prompt: str | list[dict[str, Any]] = value
        return prompt

    def other_fields(self) -> dict[str, Any]:
        """What the line has beside its prompt, such as an id."""
        try:
            fields = self._value if isinstance(self._value, dict) else {}
        except ValueError:
            return {}
        return {key: value for key, value in fields.items() if key not in _PROMPT_KEYS}

    @cached_property
    def _value(self) -> Any:
        try:
            self.text.encode()
            return plain_value(self.text)
        except UnicodeEncodeError as error:
            fault = f"column {error.start + 1} is not Unicode text; save the file as UTF-8"
        except json.JSONDecodeError as error:
            fault = f"column {error.colno} is not JSON ({error.msg}); each line must be {_FORMS}"
        except RecursionError:
            fault = "the line is nested too deeply"
        raise ValueError(fault)


def read_lines(name: str) -> Generator[Line, None, None]:
    """The lines of a file, or with the name "-", of standard input."""
    with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as data:
        encoding = json.detect_encoding(data.peek(4)[:4])
        # A bad byte must spoil only its own line.
        with io.TextIOWrapper(data, encoding, "surrogateescape") as file:
            texts = (text.rstrip("\n").lstrip("\ufeff") for text in file)
            filled = ((number, text) for number, text in enumerate(texts, 1) if text.strip())
            for place, (number, text) in enumerate(filled):
                yield Line(number, place, text)


def plain_value(text: str) -> Any:
    """The value of a JSON text. A number beyond the floats stays text, so that it is JSON."""
    return json.loads(
        text,
        parse_constant=str,
        parse_float=lambda digits: float(digits) if math.isfinite(float(digits)) else digits,
    )
