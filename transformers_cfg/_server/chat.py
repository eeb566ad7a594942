"""Puts a conversation and its tools into the form that a model's chat template takes."""

import json
from contextlib import suppress
from itertools import groupby
from typing import Any

from transformers_cfg._chat.tools import HERMES
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._tokens.text import text_or_name

from .errors import ApiError
from .requests import Call, ChatRequest, Message

OPENING, CLOSING = HERMES

_INSTRUCTIONS = f"""You can call the tools below, each of which is described by a line of JSON.
<tools>
{{tools}}
</tools>
To call one, write its name and its arguments like this:
{OPENING}
{{{{"name": "...", "arguments": {{{{...}}}}}}}}
{CLOSING}"""


def knows_our_tool_calls(backend: Backend) -> bool:
    """Whether the chat template writes calls in the form that our grammar enforces."""
    function = {"name": "probe", "description": "", "parameters": {"properties": {}}}
    call = {"type": "function", "function": {"name": "probe", "arguments": {}}}
    messages: list[dict[str, Any]] = [
        {"role": "user", "content": "?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    with suppress(Exception):  # a template may raise anything
        tokens = backend.encode_chat(messages, {"tools": [{**call, "function": function}]})
        text = "".join(text_or_name(backend.vocabulary, token) for token in tokens)
        return OPENING + '{"name":"probe","arguments":' in "".join(text.split())
    return False


def conversation(request: ChatRequest, native: bool) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The messages and the template's variables. Unless `native`, tools are put into the text."""
    tools = [tool.model_dump() for tool in request.offered_tools]
    if native:
        return list(map(_with_fields, request.messages)), {"tools": tools} if tools else {}
    messages: list[dict[str, Any]] = []
    for is_result, run in groupby(request.messages, lambda message: message.role == "tool"):
        turns = list(map(_as_text, run))
        if is_result:  # many templates need the roles to alternate
            turns = [{**turns[0], "content": "\n".join(turn["content"] for turn in turns)}]
        messages += turns
    if tools:
        instructions = _INSTRUCTIONS.format(tools="\n".join(_json(t["function"]) for t in tools))
        if messages[0]["role"] == "system":
            instructions = messages.pop(0)["content"] + "\n\n" + instructions
        messages.insert(0, {"role": "system", "content": instructions})
    return messages, {}


def _plain(message: Message) -> dict[str, Any]:
    role = "system" if message.role == "developer" else message.role
    labels = message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    return {"role": role, "content": message.text, **labels}


def _with_fields(message: Message) -> dict[str, Any]:
    calls = [{"id": c.id, "type": "function", "function": _function(c)} for c in message.tool_calls]
    return _plain(message) | ({"tool_calls": calls} if calls else {})


def _as_text(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "user", "content": f"<tool_response>\n{message.text}\n</tool_response>"}
    calls = [f"{OPENING}\n{_json(_function(call))}\n{CLOSING}" for call in message.tool_calls]
    return _plain(message) | {"content": "\n".join(filter(None, [message.text, *calls]))}


def _function(call: Call) -> dict[str, Any]:
    name = call.function.name
    try:
        return {"name": name, "arguments": json.loads(call.function.arguments or "{}")}
    except (ValueError, RecursionError):
        message = f"the arguments of an earlier call of {name!r} are not JSON"
        raise ApiError(400, message, param="messages") from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
