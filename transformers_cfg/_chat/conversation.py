"""Puts a conversation and its tools into the form that a model's chat template takes."""

import hashlib
import inspect
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, groupby
from typing import Any

from transformers_cfg._analysis.describe import shown_schema

from .custom_tools import as_function, split_tools
from .layout import NINE_CHARACTER_ID, Layout, Reasoning
from .message import Message
from .tool_definitions import Tool
from .tools import HERMES

Json = dict[str, Any]

_OPENING, _CLOSING = HERMES
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_LISTING = "You can call the tools below, each of which is described by a line of JSON."
_HOW_TO_CALL = (
    "To call one, write its name and its arguments like this:\n"
    f'{_OPENING}\n{{"name": "...", "arguments": {{...}}}}\n{_CLOSING}'
)


def definitions(tools: Sequence[Tool]) -> list[Json]:
    """Returns tools of any form in OpenAI's, with all the keys on which templates count."""
    found = []
    for tool, (name, schema) in zip(tools, split_tools(tools)[0].items(), strict=True):
        tool = as_function(tool)
        if callable(tool):
            description, schema = inspect.getdoc(tool), shown_schema(tool)
            function = {}
        else:
            description = tool.get("function", tool).get("description")
            function = tool.get("function", {})
        parameters = {"type": "object", **schema, "properties": schema.get("properties", {})}
        function = {**function, "name": name, "description": description or ""}
        found.append({"type": "function", "function": {**function, "parameters": parameters}})
    return found


def standard_messages(messages: Iterable[Mapping[str, Any] | Message]) -> list[Json]:
    """Returns messages in which each call has an id and a dict, and each result names its call."""
    standard, numbers = [], count(1)
    unanswered: dict[str, str] = {}  # the name of each call, by its id
    for index, given in enumerate(messages):
        message = _as_dict(given)
        # Some templates take any message with this key for a call.
        if calls := message.pop("tool_calls", None):
            place = f"messages[{index}]"
            message["tool_calls"] = calls = [_call(each, next(numbers), place) for each in calls]
            unanswered = {call["id"]: call["function"]["name"] for call in calls}
        elif message["role"] == "tool":
            id = message.get("tool_call_id") or next(iter(unanswered), None)
            if id in unanswered:
                name = unanswered.pop(id)
                message |= {"tool_call_id": id, "name": message.get("name") or name}
        standard.append(message)
    return standard


def in_layout(message: Json, layout: Layout) -> Json:
    """Returns a standard message with its reasoning, ids and arguments as a template wants them."""
    message = dict(message)
    if message["role"] == "assistant":
        _move_reasoning(message, layout.reasoning)
    if not (form := layout.calls):
        return message
    fitted = _nine_characters if form.id_pattern == NINE_CHARACTER_ID else str
    if "tool_call_id" in message:
        message["tool_call_id"] = fitted(message["tool_call_id"])
    if calls := message.get("tool_calls"):
        message["content"] = message.get("content") or form.empty_content
        message["tool_calls"] = [
            call | {"id": fitted(call["id"]), "function": dict(call["function"])} for call in calls
        ]
        for call in message["tool_calls"] if form.takes_arguments_as_text else ():
            call["function"]["arguments"] = _json(call["function"]["arguments"])
    return message


def in_text(messages: Iterable[Json]) -> list[Json]:
    """Returns standard messages with calls and results as text, for a template that has neither."""
    plain = []
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:  # many templates need the roles to alternate
            results = (f"<tool_response>\n{_text(each)}\n</tool_response>" for each in run)
            plain.append({"role": "user", "content": "\n".join(results)})
        else:
            plain += map(_with_calls_in_text, run)
    return plain


def instructions(tools: Sequence[Json], *, explains_calls: bool) -> str:
    """Returns the system prompt that lists the tools, for a template that does not."""
    listing = [_LISTING, "<tools>", *(_json(tool["function"]) for tool in tools), "</tools>"]
    return "\n".join([*listing, _HOW_TO_CALL] if explains_calls else listing)


def _as_dict(message: Mapping[str, Any] | Message) -> Json:
    if not isinstance(message, Message):
        return dict(message)
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    parts = {"reasoning_content": message.reasoning, "tool_calls": calls}
    return {"role": "assistant", "content": message.content} | {k: v for k, v in parts.items() if v}


def _call(call: Any, number: int, place: str) -> Json:
    function = call.get("function") or call if isinstance(call, Mapping) else None
    if isinstance(function, Mapping) and isinstance(custom := function.get("custom"), Mapping):
        function = {"name": custom.get("name"), "arguments": {"input": custom.get("input", "")}}
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise ValueError(
            f'{place}: write a call as {{"function": {{"name": ..., "arguments": ...}}}}'
        )
    name, arguments = function["name"], function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise ValueError(f"{place}: the arguments of the call of {name!r} are not JSON") from None
    # A made-up id is the same in each turn, so that the engine's prefix cache still holds.
    id = call.get("id") or f"call{number:05}"
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _move_reasoning(message: Json, reasoning: Reasoning | None) -> None:
    thoughts = [message.pop(name) for name in _REASONING_KEYS if name in message]
    thought = next(filter(None, thoughts), None)
    if not (reasoning and (key := reasoning.key)):
        return
    if thought and key == "content":
        text = [{"type": "text", "text": _text(message)}] if message.get("content") else []
        message["content"] = [{"type": "thinking", "thinking": thought}, *text]
    elif thought:
        message[key] = thought
    elif key == "reasoning_content" and reasoning.closing.strip() not in str(
        message.get("content")
    ):
        message[key] = ""  # some templates insist on it


def _nine_characters(id: Any) -> str:
    is_fit = re.fullmatch(NINE_CHARACTER_ID, str(id))
    return str(id) if is_fit else hashlib.sha256(ascii(id).encode()).hexdigest()[:9]


def _with_calls_in_text(message: Json) -> Json:
    message = dict(message)
    if calls := message.pop("tool_calls", None):
        texts = (f"{_OPENING}\n{_json(call['function'])}\n{_CLOSING}" for call in calls)
        message["content"] = "\n".join(filter(None, [_text(message), *texts]))
    return message


def _text(message: Json) -> str:
    """Returns the content of a message as one string. Data, such as a tool's result, is JSON."""
    content = message.get("content")
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, (list, tuple)) else [content]
    texts = [p.get("text") for p in parts if isinstance(p, Mapping) and p.get("type") == "text"]
    is_text = parts and len(texts) == len(parts) and all(isinstance(each, str) for each in texts)
    return "".join(map(str, texts)) if is_text else _json(content)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
