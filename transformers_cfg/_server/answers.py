"""Turns the pieces of `stream` into OpenAI's objects, whole or as chunks."""

import json
import re
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from transformers_cfg._chat.tools import ToolCall, parse_tool_calls
from transformers_cfg._runtime.outputs import Completion

from .chat import OPENING
from .requests import ChatRequest, Request

Json = dict[str, Any]

_STRING_OR_INFINITY = re.compile(r'("(?:[^"\\]|\\.)*")|Infinity')


@dataclass
class _Choice:
    text: str = ""
    content: str = ""  # what the client has of the text, which leaves out the tool calls
    calls: list[Json] = field(default_factory=list)
    ending: Json = field(default_factory=lambda: {"finish_reason": None})


class Answer:
    """The answer to one request, which grows with each piece of the generated texts."""

    def __init__(self, request: Request, model: str) -> None:
        self.request = request
        self._is_chat = isinstance(request, ChatRequest)
        self._has_tools = isinstance(request, ChatRequest) and bool(request.offered_tools)
        self._has_format = bool(request.grammar) or request.response_format.type != "text"
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)
        self._prompt_lengths: dict[int, int] = {}
        self._tokens = 0
        self._head = {
            "id": ("chatcmpl-" if self._is_chat else "cmpl-") + secrets.token_hex(12),
            "created": int(time.time()),
            "model": model,
        }

    def add(self, piece: Completion) -> Json:
        """Takes a piece, and returns its chunk."""
        self._prompt_lengths[piece.index // self.request.n] = piece.prompt_length
        self._tokens += len(piece.token_ids)
        delta: Json = {} if piece.index in self._choices else {"role": "assistant"}
        choice = self._choices[piece.index]
        choice.text += piece.text
        sent = len(choice.content)
        self._separate_calls(choice, is_finished=piece.finish_reason is not None)
        if piece.finish_reason:
            choice.ending = self._ending(choice, piece.finish_reason)
            if piece.overruled_at is not None:
                choice.ending["overruled_at"] = piece.overruled_at
                choice.ending["overruled_fields"] = list(piece.overruled_fields)
        if new := choice.content[sent:]:
            delta["content"] = new
        if choice.calls:
            delta["tool_calls"] = [{"index": i, **call} for i, call in enumerate(choice.calls)]
        body = {"delta": delta} if self._is_chat else {"text": new}
        return self._chunk([{"index": piece.index, **body, "logprobs": None, **choice.ending}])

    def usage_chunk(self) -> Json:
        return {**self._chunk([]), "usage": self._usage()}

    def whole(self) -> Json:
        choices = [
            {"index": index, **self._body(choice), "logprobs": None, **choice.ending}
            for index, choice in sorted(self._choices.items())
        ]
        kind = "chat.completion" if self._is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices, "usage": self._usage()}

    def _separate_calls(self, choice: _Choice, is_finished: bool) -> None:
        """Divides the text into content and calls. Under a format, calls come first or never."""
        start = choice.text.lstrip()[: len(OPENING)]
        may_call = self._has_tools and (not self._has_format or OPENING.startswith(start))
        if not may_call:
            choice.content = choice.text
        elif not is_finished:
            choice.content = _before_calls(choice.text).strip()
        else:
            choice.content = choice.text if self._has_format else choice.text.strip()
            with suppress(ValueError):  # a call that is cut short stays text
                outside, calls = parse_tool_calls(choice.text)
                if calls:
                    choice.content, choice.calls = outside, list(map(_call, calls))

    def _ending(self, choice: _Choice, reason: str) -> Json:
        if reason == "length":
            return {"finish_reason": "length"}
        finish = "tool_calls" if choice.calls else "stop"
        if reason == "stop":
            return {"finish_reason": finish}
        # Text that was steered to its end is whole, unless it was free to end anywhere.
        is_whole = choice.calls or self._has_format
        return {"finish_reason": finish if is_whole else "length", "steered": True}

    def _body(self, choice: _Choice) -> Json:
        if not self._is_chat:
            return {"text": choice.content}
        message: Json = {"role": "assistant", "content": choice.content, "refusal": None}
        if choice.calls:
            message.update(content=choice.content or None, tool_calls=choice.calls)
        return {"message": message}

    def _chunk(self, choices: list[Json]) -> Json:
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _usage(self) -> Json:
        prompt = sum(self._prompt_lengths.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._tokens,
            "total_tokens": prompt + self._tokens,
        }


def _before_calls(text: str) -> str:
    """The text before the first tool call, or before what may be the start of one."""
    before, opening, _ = text.partition(OPENING)
    head, bracket, rest = before.rpartition(OPENING[0])
    return head if not opening and bracket and OPENING.startswith(bracket + rest) else before


def _call(call: ToolCall) -> Json:
    written = json.dumps(call.arguments, ensure_ascii=False)
    # A number too large for a float has become Infinity, which is not JSON.
    arguments = _STRING_OR_INFINITY.sub(lambda match: match[1] or "1e999", written)
    return {
        "id": "call_" + secrets.token_hex(12),
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }
