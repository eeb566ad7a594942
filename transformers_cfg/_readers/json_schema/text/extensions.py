"""Keyword values for what a Python type demands and JSON Schema cannot say.

Each is a `str`, so that a schema which holds one still prints as JSON. No JSON text gives one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._limits import Limits, limits
from transformers_cfg._work_meter import LOOP, unlimited_meter

from .patterns import Pattern

Call = tuple[Callable[..., Expression], tuple[Hashable, ...]]


class Language(str):
    """A `pattern` or a `format` whose texts are those of `make(*arguments)`, which has no `Rule`.

    The string is its name in messages. `make` is a module's function, so that it can be pickled.
    """

    call: Call

    def __new__(cls, name: str, make: Callable[..., Expression], *arguments: Hashable) -> Language:
        language = super().__new__(cls, name)
        language.call = make, arguments
        return language

    def __reduce__(self) -> tuple[Any, ...]:
        return Language, (str(self), self.call[0], *self.call[1])


class WholeDigits(str):
    """The `format` of a number that has at most this many digits before any point."""


def read_language(call: Call) -> tuple[Pattern | str, float]:
    """Returns the pattern of a `Language` or its error message, and the work of compiling it."""
    return _read_cached(call, limits())


@lru_cache(maxsize=256)
def _read_cached(call: Call, _: Limits) -> tuple[Pattern | str, float]:
    make, arguments = call
    try:
        pattern = Pattern(make(*arguments), unlimited_meter())
    except GrammarError as error:
        return str(error), 0
    return pattern, pattern.size * LOOP
