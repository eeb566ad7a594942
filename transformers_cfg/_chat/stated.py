"""Reads a chat format that a user states."""

import re
from dataclasses import replace
from typing import get_args

from transformers_cfg._errors import GrammarError
from transformers_cfg._readers.json_schema.notation import (
    EITHER_WORDS,
    GEMMA,
    JSON,
    PYTHON_OR_JSON,
    Keywords,
    Notation,
    Tags,
)

from .layout import ARGUMENTS, NAME, Calls, Layout, Reasoning, ReasoningState, split_call

_NOTATIONS: dict[str, Notation] = {"json": JSON, "python": Keywords(PYTHON_OR_JSON), "gemma": GEMMA}
_TAG = re.compile(r"(.*\S.*)\{key\}(.+)\{value\}(.*\S.*)", re.DOTALL)


def stated_layout(
    call: str | None,
    arguments: str,
    separator: str | None,
    calls: tuple[str, str],
    content: tuple[str, str],
    reasoning: tuple[str, str] | None,
    thinking: ReasoningState,
) -> Layout:
    """Returns the layout for the arguments of `ChatFormat`."""
    if thinking not in get_args(ReasoningState):
        raise ValueError(f"thinking must be 'optional', 'opened' or 'closed', not {thinking!r}")
    if reasoning and not all(text.strip() for text in _pair("reasoning", reasoning)):
        raise GrammarError("reasoning needs both an opening and a closing marker")
    layout = Layout(reasoning and Reasoning(*reasoning), thinking, _pair("content", content))
    if call is None:
        return layout
    stated = _calls(call, _pair("calls", calls), separator, arguments)
    if stated.has_marker:
        stated = replace(stated, after_content=content[1] + stated.opening)
    return replace(layout, calls=stated)


def _pair(name: str, texts: tuple[str, str]) -> tuple[str, str]:
    if not isinstance(texts, (tuple, list)) or list(map(type, texts)) != [str, str]:
        raise TypeError(f"{name} must be an opening and a closing str, not {texts!r}")
    return texts[0], texts[1]


def _calls(call: str, around: tuple[str, str], separator: str | None, arguments: str) -> Calls:
    if NAME not in call or call.count(ARGUMENTS) != 1:
        raise GrammarError(f"call must have {NAME}, and {ARGUMENTS} once, but it is {call!r}")
    start, fields, end = split_call(call)
    between = None if separator is None else end + separator + start
    return Calls(around[0] + start, fields, between, end + around[1], None, _notation(arguments))


def _notation(arguments: str) -> Notation:
    if arguments in _NOTATIONS:
        return _NOTATIONS[arguments]
    if tag := _TAG.fullmatch(arguments):
        return Tags(tag[1], tag[2], tag[3], words=EITHER_WORDS)
    raise GrammarError(
        "arguments must be 'json', 'python', 'gemma', or one argument's tag such as "
        f"'<arg name=\"{{key}}\">{{value}}</arg>', not {arguments!r}"
    )
