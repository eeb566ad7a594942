"""The parser of a turn in a chat format, which takes the text piece by piece.

It is a state machine, in which each state is a method that reads from a buffer. While the buffer is
only a partial match of a pattern, the parser waits, so the result does not depend on the pieces.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import regex  # type: ignore[import-untyped]

from transformers_cfg._readers.json_schema.notation import BLANKS, NestedTags, Tags

from . import patterns
from .layout import NINE_CHARACTER_ID, Calls, Layout
from .markers import after, trigger, trimmed
from .message import Delta, Message, ToolCall
from .patterns import END, GAP
from .tool_arguments import argument_types
from .values import ArgumentsReader

_SHORT_BUFFER = 256  # characters


class _Waiting(Exception):
    """The current state needs more text. It will run again from its start."""


class TurnParser:
    """An incremental parser of one turn. `message` holds what it has read so far.

    `schemas` has the schema of each tool, or is None if the tools are not known. With
    `has_response`, the content is a response: it is kept as it is, and no call follows it.
    """

    # These are set for each call.
    _calls: Calls
    _arguments: ArgumentsReader

    def __init__(
        self,
        layout: Layout,
        schemas: Mapping[str, Any] | None,
        schema_options: dict[str, Any],
        has_response: bool = False,
    ) -> None:
        if has_response and not schemas:  # then a response may look like a call
            layout = replace(layout, calls=None)
        self.message = Message()
        self._layout, self._schemas, self._has_response = layout, schemas, has_response
        self._schema_options = schema_options
        self._state: Callable[[], None] | None = self._read_start
        self._is_finished = False
        self._buffer = ""
        self._length_to_resume = 0
        self._deltas: list[Delta] = []
        self._blanks = ""  # held back, since they are dropped if no more text follows
        self._gap = ""  # the blanks that the template writes after the last marker
        self._fields: dict[str, str] = {}  # of the current call
        self._held_arguments = ""  # until the call's name is known

    def feed(self, text: str) -> list[Delta]:
        """Reads the next piece of the text. A malformed call raises a `ValueError`."""
        if self._is_finished:
            raise ValueError("this parser has finished; make a new one for the next turn")
        return self._run(text.replace(END, "\ufffd"))

    def finish(self) -> list[Delta]:
        """Returns what was held back. A call that is cut short raises a `ValueError`."""
        self._is_finished = True
        return self._run(END)

    def new_id(self) -> str:
        """Returns an id that the template takes back, for a call whose delta has none."""
        is_short = self._calls.id_pattern == NINE_CHARACTER_ID
        return secrets.token_hex(5)[:9] if is_short else f"call_{secrets.token_hex(12)}"

    def _run(self, text: str) -> list[Delta]:
        self._buffer += text
        if len(self._buffer) < self._length_to_resume and not self._is_finished:
            return []
        with suppress(_Waiting):
            while self._state:
                self._state()
        # A state rereads the buffer, so a long one must grow by a share to keep the time linear.
        held = len(self._buffer)
        self._length_to_resume = held + held // 8 if held > _SHORT_BUFFER else 0
        deltas, self._deltas = self._deltas, []
        return deltas

    def _read_start(self) -> None:
        reasoning, state = self._layout.reasoning, self._layout.state
        if reasoning and not (state == "closed" and self._has_response):
            if self._take_literal(reasoning.opening) or state == "opened":
                self._state = self._read_reasoning
                return
            self._take_literal(reasoning.closing)
        self._state = self._read_body

    def _read_reasoning(self) -> None:
        assert self._layout.reasoning
        closing = trimmed(self._layout.reasoning.closing)
        is_closed = self._read_text("reasoning", "", closing)
        self._buffer = self._buffer.removeprefix(closing)
        self._gap = _gap_after(self._layout.reasoning.closing)
        self._state = self._read_body if is_closed else None

    def _read_body(self) -> None:
        opening, calls = self._layout.content[0], self._layout.calls
        # Calls may begin as content does, since some templates write empty content before them.
        if calls and after(opening, calls.opening) is not None and self._take_call(calls):
            return
        if not self._take_literal(opening) and calls:
            if any(map(self._take_call, (calls, *self._layout.variants))):
                return
            marker = trigger(calls.opening) if calls.has_marker else ""
            if marker and self._match(GAP + regex.escape(marker)) and not self._is_at_end():
                raise self._malformed()
        self._state = self._read_gap

    def _read_gap(self) -> None:
        if self._layout.has_exact_gap and self._gap:
            self._take(regex.escape(self._gap))
        self._state = self._read_content

    def _take_call(self, calls: Calls) -> bool:
        pattern = patterns.head(calls, calls.opening)
        head = self._match(pattern)
        if not head:
            return False
        # With no marker, only the name of a tool and its arguments tell a call from content.
        if not calls.has_marker and not (
            self._is_tool(head.groupdict().get("name"))
            and self._match(pattern + patterns.start_of_arguments(calls))
        ):
            return False
        self._begin_call(calls, head)
        return True

    def _read_content(self) -> None:
        calls = None if self._has_response else self._layout.calls
        marker = trigger(calls.after_content or "") if calls else ""
        has_call = self._read_text("content", self._layout.content[1], marker)
        self._state = self._read_call_after_content if has_call else None

    def _read_call_after_content(self) -> None:
        calls = self._layout.calls
        assert calls and calls.after_content
        marker = trigger(calls.after_content)
        if head := self._match(patterns.head(calls, calls.after_content)):
            self._begin_call(calls, head)
        elif self._is_at_end():
            self._state = None
        elif self._match("." + regex.escape(marker)):
            # A marker such as ">>>" overlaps itself after content that ends with ">".
            self._report("content", self._buffer[0])
            self._buffer, self._state = self._buffer[1:], self._read_content
        else:
            raise self._malformed()

    def _begin_call(self, calls: Calls, head: regex.Match[str]) -> None:
        self._calls = calls
        self._buffer, self._fields = self._buffer[head.end() :], head.groupdict()
        types = None
        if "name" in self._fields:
            self._announce_call()
            if self._schemas is not None and isinstance(calls.notation, (Tags, NestedTags)):
                types = argument_types(self._schemas[self._fields["name"]], self._schema_options)
        self._arguments = ArgumentsReader(calls.notation, types)
        self._state = self._read_arguments

    def _read_arguments(self) -> None:
        reader, text, self._buffer = self._arguments, self._buffer.removesuffix(END), ""
        try:
            json_text = reader.feed(text)
            if self._is_finished and not reader.is_done:
                json_text += reader.finish()
        except ValueError as error:
            raise ValueError(f"a tool call is cut short or malformed: {error}") from None
        if "name" not in self._fields:
            self._held_arguments += json_text
        elif json_text:
            self._deltas.append(Delta("arguments", json_text))
        if not reader.is_done:
            raise _Waiting
        self._buffer, self._state = reader.rest + END * self._is_finished, self._read_tail

    def _read_tail(self) -> None:
        tail = self._take(patterns.tail(self._calls, self._fields))
        if not tail:
            raise self._malformed()
        self._fields |= tail.groupdict()
        if self._held_arguments:
            self._announce_call()
            self._deltas.append(Delta("arguments", self._held_arguments))
            self._held_arguments = ""
        name, id = self._fields["name"], self._fields.get("id")
        self.message.tool_calls.append(ToolCall(name, self._arguments.arguments, id))
        self._state = self._read_after_call

    def _read_after_call(self) -> None:
        calls = self._calls
        separator = calls.separator
        if separator is not None and (head := self._match(patterns.head(calls, separator))):
            self._begin_call(calls, head)
        elif self._take(patterns.closing(calls)):
            self._state = self._read_content
        else:
            raise self._malformed()

    def _announce_call(self) -> None:
        name = self._fields["name"]
        if not self._is_tool(name):
            raise ValueError(f"the text calls {name!r}, which is not one of the tools")
        self._deltas.append(Delta("call", name, self._fields.get("id")))

    def _read_text(self, kind: Literal["reasoning", "content"], closing: str, marker: str) -> bool:
        """Reports free text up to the marker or the turn's end, and says if it was the marker."""
        exits = [patterns.ending(closing, self._layout.ends), regex.escape(marker)]
        pattern = "|".join(filter(None, exits))
        found = regex.search(pattern, self._buffer, partial=not self._is_finished)
        start = found.start() if found else len(self._buffer)
        self._report(kind, self._buffer[:start])
        self._buffer = self._buffer[start:]
        if not found or found.partial:
            raise _Waiting
        return found["end"] is None

    def _report(self, kind: Literal["reasoning", "content"], text: str) -> None:
        so_far = getattr(self.message, kind)
        is_verbatim = self._has_response and kind == "content" and not self.message.tool_calls
        if not is_verbatim and not text.strip(BLANKS):
            self._blanks += text
            return
        text = self._blanks + text if so_far else text
        if not so_far and (self._layout.may_begin_with_blanks or not is_verbatim):
            text = text.lstrip(BLANKS)
        kept = text if is_verbatim else text.rstrip(BLANKS)
        self._blanks = text[len(kept) :]
        if kept:
            setattr(self.message, kind, so_far + kept)
            self._deltas.append(Delta(kind, kept))

    def _match(self, pattern: str) -> regex.Match[str] | None:
        found = regex.match(pattern, self._buffer, partial=not self._is_finished)
        # Even a whole match, such as a name, could still grow if it reaches the buffer's end.
        if found and not self._is_finished and found.end() == len(self._buffer):
            raise _Waiting
        return found

    def _take(self, pattern: str) -> regex.Match[str] | None:
        if found := self._match(pattern):
            self._buffer = self._buffer[found.end() :]
        return found

    def _take_literal(self, text: str) -> bool:
        is_there = bool(text.strip() and self._take(GAP + regex.escape(trimmed(text))))
        if is_there:
            self._gap = _gap_after(text)
        return is_there

    def _is_at_end(self) -> bool:
        """Whether only the turn's end is left, which may begin with the same marker as a call."""
        return bool(self._match(GAP + patterns.ending(self._layout.content[1], self._layout.ends)))

    def _is_tool(self, name: str | None) -> bool:
        return name is None or self._schemas is None or name in self._schemas

    def _malformed(self) -> ValueError:
        text = self._buffer.removesuffix(END)
        return ValueError(f"a tool call is cut short or malformed at {text[:60]!r}")


def _gap_after(marker: str) -> str:
    return marker.lstrip().removeprefix(trimmed(marker))
