"""Turns the pieces of `stream` into OpenAI's objects, whole or as chunks."""

import json
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from transformers_cfg._chat.message import Delta, Message
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.parsing import offset_in_content
from transformers_cfg._tokens.vocabulary import Vocabulary

from .errors import ApiError
from .logprobs import Logprobs
from .requests import ChatRequest, CompletionRequest, OverruledAs

Json = dict[str, Any]

_KEYS = {"reasoning": "reasoning_content", "content": "content"}


@dataclass
class GrowingCall:
    """A call of a function, or of a custom tool, whose only argument is its input."""

    id: str | None
    type: str
    name: str
    arguments: str = ""

    @classmethod
    def begun_by(cls, delta: Delta, custom_tools: set[str]) -> "GrowingCall":
        return cls(delta.id, "custom" if delta.text in custom_tools else "function", delta.text)

    def body(self) -> dict[str, str]:
        """The arguments so far, as OpenAI has them for this type."""
        if self.type == "function":
            return {"arguments": self.arguments}
        known = from_json(self.arguments or "{}", allow_partial="trailing-strings")
        return {"input": known.get("input", "")}

    def add(self, arguments: str) -> dict[str, str]:
        """Takes more of the arguments, and returns what is new in the body."""
        before = self.body()
        self.arguments += arguments
        return {key: text[len(before[key]) :] for key, text in self.body().items()}

    def as_dict(self) -> Json:
        return {"id": self.id, "type": self.type, self.type: {"name": self.name, **self.body()}}


@dataclass
class _Choice:
    custom_tools: set[str]
    logprobs: Logprobs | None
    text: str = ""
    message: Message = field(default_factory=Message)
    calls: list[GrowingCall] = field(default_factory=list)  # the last may be unfinished
    ending: Json = field(default_factory=lambda: {"finish_reason": None})

    def add(self, deltas: list[Delta]) -> Json:
        """Takes what is new in the turn, and returns it as OpenAI's delta."""
        new: Json = {}
        calls: dict[int, Json] = {}
        for delta in deltas:
            kind, text, _ = delta
            if kind == "call":
                call = GrowingCall.begun_by(delta, self.custom_tools)
                calls[len(self.calls)] = call.as_dict()
                self.calls.append(call)
            elif kind == "arguments":
                call = self.calls[-1]
                body = calls.setdefault(len(self.calls) - 1, {call.type: {}})[call.type]
                body |= {key: body.get(key, "") + more for key, more in call.add(text).items()}
            else:
                new[_KEYS[kind]] = new.get(_KEYS[kind], "") + text
        if calls:
            new["tool_calls"] = [{"index": index, **call} for index, call in calls.items()]
        return new


class Answer:
    """The answer to one request, which grows with each piece of the generated texts."""

    def __init__(
        self,
        request: ChatRequest | CompletionRequest,
        model: str,
        vocabulary: Vocabulary,
        overruled_as: OverruledAs,
    ) -> None:
        self.request = request
        self._is_chat = isinstance(request, ChatRequest)
        self._overruled_as = request.overruled_as or overruled_as
        tools = request.tools if isinstance(request, ChatRequest) else []
        self.custom_tools = {tool.custom.name for tool in tools if tool.custom}

        def new_choice() -> _Choice:
            scores = Logprobs(vocabulary, self._is_chat, request.has_format)
            return _Choice(self.custom_tools, None if request.likeliest is None else scores)

        self._choices: defaultdict[int, _Choice] = defaultdict(new_choice)
        self._prompt_lengths: dict[int, int] = {}
        self._tokens = 0
        self._head = {
            "id": ("chatcmpl-" if self._is_chat else "cmpl-") + secrets.token_hex(12),
            "created": int(time.time()),
            "model": model,
        }

    def add(self, piece: Completion, deltas: list[Delta]) -> list[Json]:
        """Takes a piece and what it adds to a chat's turn, and returns its events: one chunk."""
        self._prompt_lengths[piece.index // self.request.n] = piece.prompt_length
        self._tokens += len(piece.token_ids)
        delta: Json = {} if piece.index in self._choices else {"role": "assistant"}
        choice = self._choices[piece.index]
        choice.text += piece.text
        choice.message = piece.message or choice.message
        delta |= choice.add(deltas)
        if piece.finish_reason:
            choice.ending = self._ending(choice, piece)
            if (offset := piece.overruled_at) is not None:
                if piece.message:
                    offset = offset_in_content(offset, choice.text, piece.message)
                choice.ending["overruled_at"] = offset
                choice.ending["overruled_fields"] = list(piece.overruled_fields)
        body = {"delta": delta} if self._is_chat else {"text": piece.text}
        scores = choice.logprobs and choice.logprobs.add(piece)
        return [self._chunk([{"index": piece.index, **body, "logprobs": scores, **choice.ending}])]

    def frame(self, event: Json) -> str:
        return f"data: {json.dumps(event)}\n\n"

    def last_frames(self, error: ApiError | None) -> list[str]:
        if error:
            return [self.frame(error.body)]
        has_usage = self.request.stream_options.include_usage
        usage = [self.frame({**self._chunk([]), "usage": self.usage()})] if has_usage else []
        return [*usage, "data: [DONE]\n\n"]

    def in_own_terms(self, error: ApiError) -> ApiError:
        """The error with this route's names for the parameters."""
        return error

    def whole(self) -> Json:
        choices = []
        for index, choice in sorted(self._choices.items()):
            body = {**self._body(choice), "logprobs": choice.logprobs and choice.logprobs.since(0)}
            choices.append({"index": index, **body, **choice.ending})
        kind = "chat.completion" if self._is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices, "usage": self.usage()}

    def _ending(self, choice: _Choice, last: Completion) -> Json:
        if last.finish_reason == "length":
            return {"finish_reason": "length"}
        finish = "tool_calls" if choice.calls else "stop"
        if last.finish_reason == "stop":
            return {"finish_reason": finish}
        # Free text may end anywhere, so it is whole only if the model has ended it.
        is_whole = choice.calls or self.request.has_format
        is_cut = last.overruled_at is not None and (self._overruled_as == "length" or not is_whole)
        return {"finish_reason": "length" if is_cut else finish, "steered": True}

    def _body(self, choice: _Choice) -> Json:
        if not self._is_chat:
            return {"text": choice.text}
        turn = choice.message
        message: Json = {"role": "assistant", "content": turn.content, "refusal": None}
        if turn.reasoning:
            message["reasoning_content"] = turn.reasoning
        if len(choice.calls) > len(turn.tool_calls):  # a call that is cut short stays text
            message["content"] = choice.text.strip()
        elif choice.calls:
            calls = [call.as_dict() for call in choice.calls]
            message.update(content=turn.content or None, tool_calls=calls)
        return {"message": message}

    def _chunk(self, choices: list[Json]) -> Json:
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def usage(self) -> Json:
        prompt = sum(self._prompt_lengths.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._tokens,
            "total_tokens": prompt + self._tokens,
        }
