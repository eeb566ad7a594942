"""Turns the pieces of `stream` into a response of `/v1/responses`, whole or as events."""

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from transformers_cfg._chat.message import Delta
from transformers_cfg._runtime.outputs import Completion

from .answers import Answer, GrowingCall, Json
from .errors import ApiError
from .logprobs import split_at
from .response_requests import NAMES

# For each type of item: the start of its id, and the name of its text in events.
_KINDS = {
    "reasoning": ("rs", "reasoning_text"),
    "message": ("msg", "output_text"),
    "function_call": ("fc", "function_call_arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input"),
}


@dataclass
class _Item:
    """One item of a response's output."""

    type: str
    call: GrowingCall | None = None
    text: str = ""
    logprobs: list[Json] = field(default_factory=list)
    status: str = "in_progress"

    def __post_init__(self) -> None:
        prefix, self.text_name = _KINDS[self.type]
        self.id = f"{prefix}_{secrets.token_hex(12)}"

    def part(self) -> Json:
        marks = {"annotations": [], "logprobs": list(self.logprobs)}
        return {"type": self.text_name, "text": self.text} | (
            marks if self.type == "message" else {}
        )

    def as_dict(self) -> Json:
        head = {"id": self.id, "type": self.type, "status": self.status}
        if self.call:
            return {**head, "call_id": self.call.id, "name": self.call.name, **self.call.body()}
        own: Json = {"role": "assistant"} if self.type == "message" else {"summary": []}
        return {**head, **own, "content": [] if self.status == "in_progress" else [self.part()]}


class ResponseAnswer:
    """The response to one request. `chat` is the answer to its chat request, and judges the end."""

    def __init__(self, chat: Answer, model: str, echo: Json) -> None:
        self.request, self._chat = chat.request, chat
        self._items: list[_Item] = []
        self._scores: list[Json] = []  # of the tokens whose text no delta has had yet
        self._numbers = count()
        self._has_begun = False
        self._reasoning_tokens = 0
        self._response = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            "store": False,
            **echo,
        }

    def add(self, piece: Completion, deltas: list[Delta]) -> list[Json]:
        """Takes a piece and what it adds to the turn, and returns its events."""
        [chunk] = self._chat.add(piece, deltas)
        [choice], events = chunk["choices"], []
        if choice["logprobs"]:
            self._scores += choice["logprobs"]["content"]
        if not self._has_begun:
            self._has_begun = True
            events = [self._event(s, response=self.whole()) for s in ("created", "in_progress")]
        for delta in deltas:
            events += self._take(delta)
        if piece.finish_reason:
            events += self._finish(choice)
        return events

    def whole(self) -> Json:
        return {**self._response, "output": [item.as_dict() for item in self._items]}

    def frame(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def last_frames(self, error: ApiError | None) -> list[str]:
        if not error:
            return []
        # The protocol has the fields at the top, and OpenAI's client raises only for "error".
        event = {**error.body["error"], **error.body, "type": "error"}
        return [self.frame({**event, "sequence_number": next(self._numbers)})]

    def in_own_terms(self, error: ApiError) -> ApiError:
        return error.renamed(NAMES)

    def _take(self, delta: Delta) -> Iterator[Json]:
        if delta.kind == "call":
            call = GrowingCall.begun_by(delta, self._chat.custom_tools)
            kind = "function_call" if call.type == "function" else "custom_tool_call"
            yield from self._open(_Item(kind, call))
            return
        kind = "reasoning" if delta.kind == "reasoning" else "message"
        if delta.kind != "arguments" and not (self._items and self._items[-1].type == kind):
            yield from self._open(_Item(kind))
        item, text = self._items[-1], delta.text
        if item.call:
            [text] = item.call.add(text).values()
        elif kind == "reasoning":
            self._reasoning_tokens = self._chat.usage()["completion_tokens"]
        scores, self._scores = split_at(delta.text, self._scores)
        item.text += text
        item.logprobs += scores
        if text:
            yield self._text_event("delta", scores, delta=text)

    def _open(self, item: _Item) -> Iterator[Json]:
        if self._items:
            yield from self._close("completed")
        self._items.append(item)
        index = len(self._items) - 1
        yield self._event("output_item.added", output_index=index, item=item.as_dict())
        if not item.call:
            yield self._item_event("content_part.added", part=item.part())

    def _close(self, status: str) -> Iterator[Json]:
        item, index = self._items[-1], len(self._items) - 1
        item.status = status
        if item.call:
            yield self._text_event("done", [], name=item.call.name, **item.call.body())
        else:
            yield self._text_event("done", item.logprobs, text=item.text)
            yield self._item_event("content_part.done", part=item.part())
        yield self._event("output_item.done", output_index=index, item=item.as_dict())

    def _finish(self, choice: Json) -> Iterator[Json]:
        status = "incomplete" if choice["finish_reason"] == "length" else "completed"
        if not self._items:  # an empty text is an answer too
            yield from self._open(_Item("message"))
        yield from self._close(status)
        marks = choice.keys() & {"steered", "overruled_at", "overruled_fields"}
        self._response |= {"status": status, "usage": self._usage()}
        self._response |= {name: choice[name] for name in marks}
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(status, response=self.whole())

    def _usage(self) -> Json:
        usage = self._chat.usage()
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": usage["total_tokens"],
        }

    def _text_event(self, step: str, logprobs: list[Json], **fields: object) -> Json:
        item = self._items[-1]
        scores: Json = {"logprobs": logprobs} if item.type == "message" else {}
        return self._item_event(f"{item.text_name}.{step}", **fields, **scores)

    def _item_event(self, kind: str, /, **fields: object) -> Json:
        item, index = self._items[-1], len(self._items) - 1
        place = {} if item.call else {"content_index": 0}
        return self._event(kind, item_id=item.id, output_index=index, **place, **fields)

    def _event(self, kind: str, /, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
