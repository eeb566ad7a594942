"""Tests a derived format: its grammar must accept the template's renderings, and parse them."""

import re
from dataclasses import replace

from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import definition_of, grammar_of

from ..layout import Layout
from ..message import Message, ToolCall
from ..tool_arguments import arguments_grammar
from ..tool_choice import Choice
from ..turn_grammar import TurnGrammar
from ..turn_parser import TurnParser
from .calls import message_form
from .probes import CONTENT, KEY, NAMES, SCHEMA, THOUGHT, TYPED_ARGUMENTS, VALUE, answer
from .turns import Turns

# Null is left out, since a template may drop it.
_TYPED = {key: value for key, value in TYPED_ARGUMENTS.values() if value is not None}
_FRACTION = {TYPED_ARGUMENTS["number"][0]: -1.5}  # which may have another label than an integer


def check_content(turns: Turns, layout: Layout) -> None:
    check = _Check(layout)
    check.run(turns.body(answer()), Message(content=CONTENT))
    for message, text in turns.samples:
        if "tool_calls" not in message:
            check.run(text, Message(THOUGHT, CONTENT))


def check_calls(turns: Turns, layout: Layout) -> None:
    assert layout.calls
    check, (calling, _) = _Check(layout), message_form(turns)
    first, second = ToolCall(NAMES[0], _TYPED), ToolCall(NAMES[1], {KEY: VALUE})
    for call in (first, ToolCall(NAMES[0], _FRACTION)):
        check.run(turns.body(calling(call.arguments)), Message(tool_calls=[call]))
    if layout.calls.separator is not None:
        text = turns.body(calling(first.arguments, second.arguments))
        check.run(text, Message(tool_calls=[first, second]))
    for message, text in turns.samples:
        if "tool_calls" in message and not layout.calls.takes_arguments_as_text:
            check.run(text, Message(THOUGHT, "", [ToolCall(NAMES[0], {KEY: VALUE})]))


class _Check:
    """The grammar and the parser of a layout for the probes' tools, with markers as text."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout = replace(layout, state="optional")
        arguments = {}
        if layout.calls:
            grammar = arguments_grammar(NAMES[0], SCHEMA, {}, layout.calls.notation)
            arguments = dict.fromkeys(NAMES, definition_of(grammar).expression)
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
        parser = TurnParser(self._layout, dict.fromkeys(NAMES, SCHEMA), {})
        try:
            parser.feed(text)
            parser.finish()
        except ValueError as error:
            raise GrammarError(f"its own rendering {text!r} does not parse: {error}") from None
        if parser.message != expected:
            raise GrammarError(
                f"its own rendering {text!r} is parsed as {parser.message}, and not as {expected}"
            )

    def _through_end(self, text: str) -> str:
        """Removes what follows the end of the turn, which the model does not write."""
        ends = "|".join(map(re.escape, self._layout.ends))
        runs = list(re.finditer(f"({ends})(?:{ends})*", text)) if ends else []
        return text[: runs[-1].end(1)] if runs else text
