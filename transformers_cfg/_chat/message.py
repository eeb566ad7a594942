"""What a model's turn is parsed into."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class _NameAndArguments(NamedTuple):
    name: str
    arguments: dict[str, Any]


class ToolCall(_NameAndArguments):
    """One call of a tool: the pair of the tool's `name` and its `arguments`.

    `id` is the id that the model wrote for the call, or None if its format has none. It is not a
    part of the pair.

    >>> name, arguments = ToolCall("add", {"a": 1})
    """

    id: str | None = None

    def __new__(cls, name: str, arguments: dict[str, Any], id: str | None = None) -> ToolCall:
        call = super().__new__(cls, name, arguments)
        call.id = id
        return call

    def _replace(self, /, **changes: Any) -> ToolCall:
        id = changes.pop("id", self.id)
        return ToolCall(*super()._replace(**changes), id=id)

    __replace__ = _replace  # for `copy.replace`


@dataclass
class Message:
    """A turn of the assistant: its `reasoning`, its `content` and a list of its `tool_calls`.

    A part that the turn lacks is empty.

    >>> ChatFormat(reasoning=("<think>", "</think>")).parse("<think>Hm.</think> Yes.")
    Message(reasoning='Hm.', content='Yes.', tool_calls=[])
    """

    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


class Delta(NamedTuple):
    """The next piece of a turn that is parsed as it comes.

    For a "call", `text` is the tool's name, and `id` is the call's id if that precedes the
    arguments. The "arguments" that follow it add up to the JSON text of that call's arguments.
    """

    kind: Literal["reasoning", "content", "call", "arguments"]
    text: str
    id: str | None = None
