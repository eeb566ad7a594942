"""Tests a derived format: its grammar must accept the template's renderings, and parse them."""

import re
from dataclasses import replace

from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import definition_of, grammar_of
from transformers_cfg._readers.json_schema.notation import NestedTags, Notation

from ..layout import Layout
from ..message import Message, ToolCall
from ..tool_arguments import arguments_grammar
from ..tool_choice import Choice
from ..turn_grammar import TurnGrammar
from ..turn_parser import TurnParser
from .calls import message_form
from .probes import (
    CHECK_ID,
    CHECK_KEY,
    CHECK_NAME,
    CONTENT,
    KEY,
    NAMES,
    SCHEMA,
    THOUGHT,
    TYPED_ARGUMENTS,
    VALUE,
    answer,
)
from .turns import Turns

# Null is left out, since a template may drop it.
_TYPED = {key: value for key, value in TYPED_ARGUMENTS.values() if value is not None}
_FRACTION = {TYPED_ARGUMENTS["number"][0]: -1.5}  # which may have another label than an integer
_AWKWARD = "Zq \"a\" 'b' 1 < 2 > 0 & \\n\té\nend"  # which a template may escape
_SCHEMAS = dict.fromkeys([*NAMES, CHECK_NAME], SCHEMA)


def check_content(turns: Turns, layout: Layout) -> None:
    check = _Check(layout)
    check.run(turns.body(answer(_AWKWARD)), Message(content=_AWKWARD))
    for message, text in turns.samples:
        if "tool_calls" not in message:
            check.run(text, Message(THOUGHT, CONTENT))


def check_calls(turns: Turns, layout: Layout) -> None:
    assert layout.calls
    check, (calling, _) = _Check(layout), message_form(turns)
    first, second = ToolCall(NAMES[0], _TYPED), ToolCall(NAMES[1], {KEY: VALUE})
    unusual = ToolCall(CHECK_NAME, {**_FRACTION, CHECK_KEY: _awkward(layout.calls.notation)})
    for call in (first, unusual, ToolCall(NAMES[0], {})):
        message = calling(call.arguments)
        message["tool_calls"][0]["id"] = CHECK_ID
        message["tool_calls"][0]["function"]["name"] = call.name
        check.run(turns.body(message), Message(tool_calls=[call]))
    if layout.calls.after_content is not None:
        check.content_beside_call(turns.body(calling({KEY: VALUE}, content=CONTENT)) or "")
    if layout.calls.separator is not None:
        text = turns.body(calling(first.arguments, second.arguments))
        check.run(text, Message(tool_calls=[first, second]))
    for message, text in turns.samples:
        if "tool_calls" in message and not layout.calls.takes_arguments_as_text:
            check.run(text, Message(THOUGHT, "", [ToolCall(NAMES[0], {KEY: VALUE})]))


def _awkward(notation: Notation) -> str:
    """Returns the awkward string, less the marks that would end a raw string in this notation."""
    quotes = () if isinstance(notation, NestedTags) else notation.quotes
    closings = {quote.closing for quote in quotes if not quote.escapes}
    return "".join(character for character in _AWKWARD if character not in closings)


class _Check:
    """The grammar and the parser of a layout for the probes' tools, with markers as text."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout = replace(layout, state="optional")
        arguments = {}
        if layout.calls:
            grammar = arguments_grammar(NAMES[0], SCHEMA, {}, layout.calls.notation)
            arguments = dict.fromkeys(_SCHEMAS, definition_of(grammar).expression)
        chosen = Choice(list(arguments), is_required=False, is_parallel=True)
        turn = TurnGrammar(layout, frozenset()).turn(arguments, chosen, None)
        self._grammar = grammar_of(Definition(turn))

    def run(self, text: str | None, expected: Message) -> None:
        text = self._through_end(text or "")
        if not self._grammar.accepts(text):
            raise GrammarError(
                f"the format that was found refuses the template's own rendering {text!r}:\n"
                + self._grammar.explain(text)
            )
        if (message := self._parse(text)) != expected:
            raise GrammarError(
                f"its own rendering {text!r} is parsed as {message}, and not as {expected}"
            )

    def content_beside_call(self, text: str) -> None:
        """The grammar may leave out content beside a call, but must not take markers for it."""
        text = self._through_end(text)
        if self._grammar.accepts(text) and self._parse(text).content not in ("", CONTENT):
            raise GrammarError(f"it has other markers around content beside a call: {text!r}")

    def _parse(self, text: str) -> Message:
        parser = TurnParser(self._layout, _SCHEMAS, {})
        try:
            parser.feed(text)
            parser.finish()
        except ValueError as error:
            raise GrammarError(f"its own rendering {text!r} does not parse: {error}") from None
        return parser.message

    def _through_end(self, text: str) -> str:
        """Removes what follows the end of the turn, which the model does not write."""
        ends = "|".join(map(re.escape, self._layout.ends))
        runs = list(re.finditer(f"({ends})(?:{ends})*", text)) if ends else []
        return text[: runs[-1].end(1)] if runs else text
