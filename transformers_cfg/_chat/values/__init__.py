"""Reads the arguments of a tool call in any notation, piece by piece, and writes them as JSON.

It is a recursive-descent parser whose functions are generators, which yield when they need more
text. It reads all that the notation's grammar allows, and forgives some whitespace besides. It does
not validate: a schema only tells it the type of a raw value.
"""

import json
from typing import Any

from transformers_cfg._readers.json_schema import read_value_types
from transformers_cfg._readers.json_schema.emit.value_types import ValueTypes
from transformers_cfg._readers.json_schema.notation import Keywords, Literals, Notation, Tags

from .cursor import Cursor, Steps
from .literals import read_keywords, read_object
from .tags import read_nested_tags, read_tags


class ArgumentsReader:
    """A reader of one call's arguments, which is fed the text from where they begin.

    The results of `feed` and `finish` add up to the same JSON text however the input is cut.
    Both raise a `ValueError` for text that is not in the notation.
    """

    def __init__(self, notation: Notation, types: ValueTypes | None = None) -> None:
        self.is_done = False
        self._cursor = Cursor()
        self._steps = _read(self._cursor, notation, types)
        self._written: list[str] = []
        self._later: list[str] = []  # the pieces that came after the reader was done
        self._fault: str | None = None

    def feed(self, text: str) -> str:
        """Reads more text, and returns the JSON text that it adds."""
        if self.is_done:
            self._later.append(text)
            return ""
        self._cursor.extend(text)
        return self._run()

    def finish(self) -> str:
        """Notes that no text follows, and returns the end of the JSON text."""
        self._cursor.is_final = True
        return "" if self.is_done else self._run()

    @property
    def rest(self) -> str:
        """The text after the arguments, once the reader is done."""
        return "".join([self._cursor.unread(), *self._later]) if self.is_done else ""

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments, once the reader is done."""
        arguments: dict[str, Any] = json.loads("".join(self._written))
        return arguments

    def _run(self) -> str:
        try:
            if self._fault is None:
                next(self._steps)
        except StopIteration:
            self.is_done = True
        except RecursionError:
            self._fault = "the arguments are nested too deeply"
        except ValueError as error:
            self._fault = str(error)
        if self._fault is not None:
            raise ValueError(self._fault)
        self._written.append(self._cursor.take_output())
        return self._written[-1]


def _read(cursor: Cursor, notation: Notation, types: ValueTypes | None) -> Steps[None]:
    if isinstance(notation, Literals):
        return read_object(cursor, notation)
    if isinstance(notation, Keywords):
        return read_keywords(cursor, notation)
    types = types or read_value_types(True)
    if isinstance(notation, Tags):
        return read_tags(cursor, notation, types)
    return read_nested_tags(cursor, notation, types)
