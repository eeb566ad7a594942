"""Reads what needs no syntax: lists of strings, and single tokens."""

import operator
from collections.abc import Iterable

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.nodes import Strings, Tokens


def read_choices(strings: Iterable[str]) -> Strings:
    if isinstance(strings, (str, bytes)):
        raise TypeError("expected a list of strings, not one string; put it in a list")
    values = tuple(strings)
    if not values:
        raise GrammarError("there are no choices; give at least one string")
    for index, value in enumerate(values):
        if not isinstance(value, str):
            raise TypeError(f"choice {index} is {value!r}, not a str; write each choice as text")
    return Strings(values)


def read_token(name_or_id: str | int) -> Tokens:
    source = Source(str(name_or_id), "<token>")
    if isinstance(name_or_id, str):
        if not name_or_id:
            raise GrammarError("the name of a token cannot be empty")
        return Tokens(name_or_id, False, source, 0)
    token = operator.index(name_or_id)
    if not 0 <= token < 2**32:
        raise GrammarError(f"expected a token id from 0 up and below 2^32, not {token}")
    return Tokens((range(token, token + 1),), False, source, 0)
