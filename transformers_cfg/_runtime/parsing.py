"""`Completion.parsed` and `.message`: the object and the turn that a text stands for."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from transformers_cfg._chat.message import Delta, Message
from transformers_cfg._chat.turn_parser import TurnParser
from transformers_cfg._errors import warn
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.sequence import Constraint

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


@dataclass(frozen=True, eq=False)
class Form:
    """What a prompt's texts must be, and how they are parsed."""

    constraint: Constraint
    must_parse: bool  # whether a text that gives no object is an error, or only worth a warning
    validate: Callable[[str], Any] | None  # makes the object from an answer in JSON
    turn_parser: Callable[[], TurnParser] | None = None  # finds that answer, and any calls

    @classmethod
    def of(cls, constraint: Constraint, must_parse: bool) -> Form:
        """The form of a text that is all answer."""
        own = definition_of(constraint) if isinstance(constraint, Grammar) else None
        is_json = own and own.format == "schema"
        return cls(
            constraint, must_parse, (own.validate or json.loads) if own and is_json else None
        )


class Reading:
    """The parsing of one text, whole or piece by piece. If it fails, `error` says why."""

    def __init__(self, form: Form) -> None:
        self.error: Exception | None = None
        self.deltas: list[Delta] = []  # what the last piece has added to the turn
        self._validate = form.validate
        self._turn = form.turn_parser() if form.turn_parser else None
        self._text = ""
        self._known: Any = None

    def add(self, piece: Completion) -> Completion:
        """The piece with all that is known so far. The last one has the validated object."""
        self.deltas, message = [], None
        try:
            if self._turn:
                self._keep(self._turn, self._turn.feed(piece.text))
                self._keep(self._turn, self._turn.finish() if piece.finish_reason else [])
            elif self._validate:
                self._text += piece.text
            message = self._message()
            self._update(message, piece.finish_reason)
        except Exception as error:  # a user's validator may raise anything
            self.error, message = self.error or error, self._message()
        return replace(piece, parsed=self._known, message=message)

    def _keep(self, turn: TurnParser, deltas: list[Delta]) -> None:
        for delta in deltas:
            lacks_id = delta.kind == "call" and not delta.id
            self.deltas.append(delta._replace(id=turn.new_id()) if lacks_id else delta)

    def _message(self) -> Message | None:
        """A copy of the turn so far, since the parser goes on changing its own."""
        if not self._turn:
            return None
        return replace(self._turn.message, tool_calls=list(self._turn.message.tool_calls))

    def _update(self, message: Message | None, finish_reason: str | None) -> None:
        answer = message.content if message else self._text
        if not self._validate or (message and message.tool_calls):
            self._known = message
        elif finish_reason == "length":
            raise ValueError("the text was cut short by max_new_tokens or by a stop string")
        elif finish_reason:
            self._known = self._validate(answer)
        else:
            from pydantic_core import from_json  # slow to import, like the rest of pydantic

            # More digits would change a number, so it counts only once it has ended.
            with suppress(ValueError):
                settled = _LAST_NUMBER.sub("", answer)
                self._known = from_json(settled, allow_partial="trailing-strings")


class Parser:
    """The parsing of one call's completions. `form_at` gives the form of each index."""

    def __init__(self, form_at: Callable[[int], Form]) -> None:
        self.errors: dict[int, Exception] = {}
        self.deltas: list[Delta] = []  # of the last piece
        self._form_at = form_at
        self._readings: dict[int, Reading] = {}

    def whole(self, completion: Completion, form: Form) -> Completion:
        """The completion with its object. If it has none, the reason goes into `errors`."""
        self.errors.pop(completion.index, None)
        self._readings[completion.index] = Reading(form)
        parsed = self.piece(completion)
        return replace(parsed, parsed=None) if completion.index in self.errors else parsed

    def piece(self, piece: Completion) -> Completion:
        """A stream's piece with what is known so far."""
        reading = self._readings.pop(piece.index, None) or Reading(self._form_at(piece.index))
        piece = reading.add(piece)
        self.deltas = reading.deltas
        if not piece.finish_reason:
            self._readings[piece.index] = reading
        elif reading.error:
            self.errors[piece.index] = reading.error
        return piece

    def report(self, completions: list[Completion]) -> None:
        """Raises for a text that must parse and does not, and warns of any other."""
        failed = [each for each in completions if each.index in self.errors]
        for completion in sorted(failed, key=lambda c: not self._form_at(c.index).must_parse):
            cause = self.errors[completion.index]
            message = f"completion {completion.index} is not valid: {reason_of(cause)}"
            if self._form_at(completion.index).must_parse:
                others = f" {len(failed) - 1} more failed." if len(failed) > 1 else ""
                error = InvalidOutput(
                    f"{message}\nIts text is {completion.text!r:.500}.{others} The error's "
                    "completions have all results, and generate(retries=...) asks again."
                )
                error.text, error.completions = completion.text, completions
                error.errors = self.errors
                raise error from cause
            if completion.finish_reason != "length":
                warn(f"{message}\nIt gives no object.")


def content_start(text: str, message: Message) -> int:
    """Where a turn's content begins in its text. The reasoning may quote it, but comes first."""
    return max(0, text.rfind(message.content))


def offset_in_content(offset: int, text: str, message: Message) -> int:
    """The place in a turn's content that is nearest to an offset in its text."""
    return min(max(0, offset - content_start(text, message)), len(message.content))


def reason_of(error: Exception) -> str:
    """A validator's error in one line, without pydantic's links and copies of the input."""
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return str(error) or type(error).__name__
    places = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{place}: {reason}" if place else reason for place, reason in places)
