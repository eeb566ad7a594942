"""The conversations with which a template is probed, and what it writes for them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from transformers_cfg._errors import GrammarError

from ..template import Render

ChatMessage = dict[str, Any]

# These texts occur in no template, and have no digits, which could be taken for a call's index.
QUESTION, FOLLOW_UP, CONTENT, THOUGHT = "Zqquestion", "Zqfollowup", "Zqcontent", "Zqthought"
NAMES = ("zqfirst", "zqsecond", "zqthird")
IDS = ("zqcallida", "zqcallidb", "zqcallidc")  # Mistral's templates want nine characters
# The keys are in alphabetical order, since some templates sort them.
KEY, OTHER_KEY, VALUE, OTHER_VALUE = "zxa", "zxb", "Zqvalue", "Zqother"
TYPED_ARGUMENTS: dict[str, tuple[str, Any]] = {
    "string": (KEY, VALUE),
    "number": ("zxc", 4242),
    "boolean": ("zxd", True),
    "array": ("zxe", [4242]),
    "object": ("zxf", {"zxg": OTHER_VALUE, "zxh": True}),
    "null": ("zxi", None),
}
# The self-check has texts of its own, to notice a template that cuts or rewrites them.
CHECK_NAME, CHECK_ID, CHECK_KEY = "zq_Last-2", "Ab3De6Gh9", "zxk_Key2"

_PARTS: dict[str, dict[str, Any]] = {
    "array": {"items": {"type": "number"}},
    "object": {"properties": {"zxg": {"type": "string"}, "zxh": {"type": "boolean"}}},
}
_PROPERTIES = {
    key: {"type": kind, "description": "An argument.", **_PARTS.get(kind, {})}
    for kind, (key, _) in TYPED_ARGUMENTS.items()
    if kind != "null"  # which some templates cannot describe
}
_PROPERTIES |= dict.fromkeys([OTHER_KEY, CHECK_KEY], _PROPERTIES[KEY])
SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": []}


def _tool(name: str, *keys: str) -> dict[str, Any]:
    schema = {**SCHEMA, "properties": {key: _PROPERTIES[key] for key in keys}}
    function = {"name": name, "description": f"It has {len(keys)} keys.", "parameters": schema}
    return {"type": "function", "function": function}


# Each tool lists only the keys that it is called with, since every probe renders all the tools.
_TOOLS = [
    _tool(NAMES[0], *_PROPERTIES),
    *(_tool(name, KEY) for name in NAMES[1:]),
    _tool(CHECK_NAME, TYPED_ARGUMENTS["number"][0], CHECK_KEY),
]


class Probes:
    """A template with its variables. Each method returns what follows the user's question."""

    def __init__(self, render: Render, variables: Mapping[str, Any], ends: tuple[str, ...]) -> None:
        self._render, self._variables, self.ends = render, variables, ends
        self.error = "it leaves out the user's message"  # why the last probe gave None
        self._turns: dict[str, str | None] = {}  # several steps ask for the same turn
        for tools in ({"tools": _TOOLS}, {}):
            self._tools = tools
            if (prompt := self._after_question([], add_generation_prompt=True)) is not None:
                self.prompt = prompt
                return
        raise GrammarError(f"the chat template cannot render a user's message: {self.error}")

    def switched(self, switches: Mapping[str, Any]) -> Probes:
        """Returns the same template with some more variables, if it takes them."""
        try:
            return Probes(self._render, {**self._variables, **switches}, self.ends)
        except GrammarError:
            return self

    def turn(self, message: ChatMessage) -> str | None:
        """Renders the assistant's turn as the last one, or else as history."""
        key = repr(message)
        if key not in self._turns:
            self._turns[key] = self._new_turn(message)
        return self._turns[key]

    def _new_turn(self, message: ChatMessage) -> str | None:
        # Some templates insist on a field for the reasoning.
        for form in (message, {"reasoning_content": "", **message}):
            text = self._after_question([form])
            if text is None and (text := self.history([form])) is not None:
                text = next((text.partition(e)[0] + e for e in self.ends if e in text), None)
            if text is not None:
                return text
        return None

    def history(self, turns: Sequence[ChatMessage]) -> str | None:
        """Renders turns of the assistant, each with the tools' results or a user's reply."""
        messages = [message for turn in turns for message in (turn, *_replies(turn))]
        text = self._after_question(messages)
        return text and text.rpartition(FOLLOW_UP)[0]

    def _after_question(
        self, messages: Sequence[ChatMessage], add_generation_prompt: bool = False
    ) -> str | None:
        variables = {**self._variables, **self._tools}
        variables["add_generation_prompt"] = add_generation_prompt
        try:
            text = self._render([{"role": "user", "content": QUESTION}, *messages], variables)
        except Exception as error:  # a template is a program, and raises what it likes
            self.error = str(error)
            return None
        return text.rpartition(QUESTION)[2] if QUESTION in text else None


def answer(content: Any = CONTENT) -> ChatMessage:
    return {"role": "assistant", "content": content}


def calling(*arguments: dict[str, Any], as_text: bool = False, content: Any = "") -> ChatMessage:
    """Returns a turn with a call for each of these arguments."""
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(each) if as_text else each},
        }
        for id, name, each in zip(IDS, NAMES, arguments, strict=False)
    ]
    return {**answer(content), "tool_calls": calls}


def _replies(turn: ChatMessage) -> list[ChatMessage]:
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"]}
        for call in turn.get("tool_calls", ())
    ]
    return [{**reply, "content": FOLLOW_UP} for reply in results or [{"role": "user"}]]
