"""The description of a chat format, from which both its grammar and its parser are made.

The assistant's turn has optional reasoning, and then content, tool calls or both:

    turn      = [reasoning.opening TEXT reasoning.closing] body [end]
    body      = content[0] TEXT content[1]
              | calls.opening CALLS
              | content[0] TEXT calls.after_content CALLS
    CALLS     = calls.call {calls.separator calls.call} calls.closing [TEXT]
"""

import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

from transformers_cfg._errors import GrammarError
from transformers_cfg._readers.json_schema.notation import JSON, NestedTags, Notation, Tags

from .markers import MARKER

NAME, ARGUMENTS, ID, INDEX = "{name}", "{arguments}", "{id}", "{index}"
FIELD = re.compile(r"(\{(?:name|arguments|id|index)\})")
_RUN_TOGETHER = re.compile(
    r"\{name\}([\w-]*\{id\}|\d*\{index\})|(\{id\}[\w-]*|\{index\}\d*)\{name\}"
)

ANY_ID = "[A-Za-z0-9_-]{1,64}"
NINE_CHARACTER_ID = "[A-Za-z0-9]{9}"

# How the prompt leaves the reasoning: already begun, over or switched off, or up to the model.
ReasoningState = Literal["opened", "closed", "optional"]


@dataclass(frozen=True)
class Reasoning:
    """The texts around the model's reasoning."""

    opening: str
    closing: str
    closes_alone: bool = False  # whether a turn with no reasoning begins with `closing`
    key: str | None = None  # under which the template reads a message's reasoning, if it does


@dataclass(frozen=True)
class Calls:
    """The texts around tool calls. Only `call` has fields, and it begins and ends with one."""

    opening: str
    call: str
    separator: str | None  # None if a turn has one call at most
    closing: str
    after_content: str | None = None  # replaces `opening`; None if content cannot come first
    notation: Notation = JSON
    precede_content: bool = False  # whether content may also follow the closing
    id_pattern: str = ANY_ID
    first_index: int = 0
    counts_earlier_calls: bool = False  # whether the index runs on from turn to turn
    takes_arguments_as_text: bool = False  # whether the template wants them as JSON text
    empty_content: str | None = ""  # what it wants as the content of a turn that has only calls

    def __post_init__(self) -> None:
        # A parser needs the tool's schema to tell the types of the values in tags.
        if isinstance(self.notation, (Tags, NestedTags)) and NAME not in self.head:
            raise GrammarError("a tool's name must come before the tags of its arguments")
        if _RUN_TOGETHER.search(self.call):
            raise GrammarError(f"a name cannot be told from the id or index in {self.call!r}")

    @property
    def head(self) -> str:
        """The part of `call` that precedes the arguments."""
        return self.call.partition(ARGUMENTS)[0]

    @property
    def has_marker(self) -> bool:
        """Whether the opening is distinctive, unlike a bracket with which content may begin."""
        opening = self.opening.strip()
        return bool(MARKER.search(opening)) or opening[:1] not in "{[("  # also if it is empty

    @property
    def name_pattern(self) -> str:
        """The names that a parser can tell from the text around them."""
        text = self.opening + self.call + self.closing
        is_quoted = text.count(f'"{NAME}"') == text.count(NAME)
        return r'[^"\\\x00-\x1f]+' if is_quoted else r"[\w.:/-]+"


@dataclass(frozen=True)
class Layout:
    """A whole turn. Without `calls`, `why_no_calls` is the message for those who give tools."""

    reasoning: Reasoning | None = None
    state: ReasoningState = "closed"
    content: tuple[str, str] = ("", "")
    calls: Calls | None = None
    variants: tuple[Calls, ...] = ()  # other ways to write calls that do not follow content
    ends: tuple[str, ...] = ()  # the markers that end a turn
    why_no_calls: str = "this format has no tool calls"
    lacks_calls: bool = False  # whether the template has calls that could not be derived
    # Whether the content may begin with blanks of its own, so that only the template's precede it.
    has_exact_gap: bool = False

    def __post_init__(self) -> None:
        if self.calls and not (self.calls.opening.strip() or self.content[0].strip()):
            raise GrammarError("a tool call needs some text before it, to tell it from content")

    @property
    def may_begin_with_blanks(self) -> bool:
        """Whether any whitespace before the content is layout, and not a part of a response."""
        return bool(self.reasoning or self.content[0]) and not self.has_exact_gap


def literals_of(layout: Layout) -> Iterator[str]:
    """Yields each text in a layout, also in the notation of its arguments."""
    waiting = list(astuple(layout))
    for value in waiting:  # the loop appends to this list
        if isinstance(value, tuple):
            waiting += value
        elif isinstance(value, str):
            yield value


def split_call(text: str) -> tuple[str, str, str]:
    """Splits a text into what precedes its first field, the fields, and what follows the last."""
    opening, *fields, closing = FIELD.split(text)
    return opening, "".join(fields), closing
