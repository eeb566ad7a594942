"""`Completion.parsed`: the object that a text of a type or a schema stands for."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from transformers_cfg._errors import warn
from transformers_cfg._grammar import Grammar, definition_of

from .outputs import Completion

_LAST_NUMBER = re.compile(r"[-0-9][-+.0-9eE]*\Z")


class InvalidOutput(ValueError):
    """The error for a text that is cut short, or that a type's own validator rejects.

    `text` is the first such text, and its error is the cause. `completions` has all that the call
    generated, with `parsed` set for each valid one, and `errors` maps the other indices to theirs.

    >>> try:
    ...     generate(model, "A list:", list[int], max_new_tokens=1, budget=False)
    ... except InvalidOutput as error:
    ...     error.completions[0].finish_reason
    'length'
    """

    __module__ = "transformers_cfg"

    text: str
    completions: list[Completion]
    errors: dict[int, Exception]


class Parser:
    """The objects of one call's completions. `grammar_at` gives the constraint of each index."""

    def __init__(self, grammar_at: Callable[[int], Any]) -> None:
        self.errors: dict[int, Exception] = {}
        self._grammar_at = grammar_at
        self._texts: dict[int, str] = defaultdict(str)
        self._known: dict[int, Any] = {}

    def whole(self, completion: Completion) -> Completion:
        """The completion with its object. If it has none, the reason goes into `errors`."""
        self.errors.pop(completion.index, None)
        if not (parse := self._parser_at(completion.index)):
            return completion
        try:
            if completion.finish_reason == "length":
                raise ValueError("the text was cut short by max_new_tokens or by a stop string")
            return replace(completion, parsed=parse(completion.text))
        except Exception as error:  # a user's validator may raise anything
            self.errors[completion.index] = error
            return completion

    def piece(self, piece: Completion) -> Completion:
        """A stream's piece with what is known so far. The last one has the object."""
        index = piece.index
        if not self._parser_at(index):
            return piece
        self._texts[index] += piece.text
        if piece.finish_reason:
            whole = self.whole(replace(piece, text=self._texts.pop(index)))
            known = self._known.pop(index, None)
            return replace(piece, parsed=known if index in self.errors else whole.parsed)
        from pydantic_core import from_json  # slow to import, like the rest of pydantic

        # More digits would change a number, so it counts only once it has ended.
        with suppress(ValueError):
            settled = _LAST_NUMBER.sub("", self._texts[index])
            self._known[index] = from_json(settled, allow_partial="trailing-strings")
        return replace(piece, parsed=self._known.get(index))

    def report(self, completions: list[Completion], must_parse: Callable[[int], bool]) -> None:
        """Raises for an error where the caller gave a type or a schema, and warns of any other."""
        failed = [each for each in completions if each.index in self.errors]
        for completion in sorted(failed, key=lambda each: not must_parse(each.index)):
            cause = self.errors[completion.index]
            message = f"completion {completion.index} is not valid: {reason_of(cause)}"
            if must_parse(completion.index):
                others = f" {len(failed) - 1} more failed." if len(failed) > 1 else ""
                error = InvalidOutput(
                    f"{message}\nIts text is {completion.text!r:.500}.{others} The error's "
                    "completions have all results, and generate(retries=...) asks again."
                )
                error.text, error.completions = completion.text, completions
                error.errors = self.errors
                raise error from cause
            if completion.finish_reason != "length":
                warn(f"{message}\nIts parsed is None.")

    def _parser_at(self, index: int) -> Callable[[str], Any] | None:
        grammar = self._grammar_at(index)
        if not isinstance(grammar, Grammar) or definition_of(grammar).format != "schema":
            return None
        return definition_of(grammar).validate or json.loads


def reason_of(error: Exception) -> str:
    """A validator's error in one line, without pydantic's links and copies of the input."""
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return str(error) or type(error).__name__
    places = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{place}: {reason}" if place else reason for place, reason in places)
