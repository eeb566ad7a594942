"""Tool calls in free text: the grammar that makes them valid, and the way back to Python values."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from transformers_cfg._definition import Definition
from transformers_cfg._expression.nodes import Text, Tokens, choice
from transformers_cfg._grammar import Grammar, definition_of, grammar_of
from transformers_cfg._work_meter import TOOL, WorkMeter, shared_allowance

from .message import ToolCall as ToolCall
from .thinking import Delimiters, pair
from .tool_arguments import arguments_grammar
from .tool_choice import read_tool_choice
from .tool_definitions import Tool, schemas_by_name

HERMES = ("<tool_call>", "</tool_call>")
_BLANKS = re.compile(r"\s*")


def tool_grammar(
    tools: Iterable[Tool],
    *,
    tool_choice: str | Mapping[str, Any] = "auto",
    parallel_tool_calls: bool = True,
    delimiters: Delimiters = HERMES,
    arguments_key: str = "arguments",
    **schema_options: Any,
) -> Grammar:
    """A grammar of calls of these `tools`: OpenAI-style definitions, or functions with type hints.

    A call is `{"name": ..., "arguments": {...}}` between the `delimiters`, and `arguments_key`
    renames its second key. `tool_choice` is "auto" (text with any number of calls), "none" (text
    alone), "required" (calls alone, at least one), or the tool to call once. Without
    `parallel_tool_calls` there is one call at most. `schema_options` go to
    `Grammar.from_json_schema`.

    A tool that cannot be enforced raises a `GrammarError`. The limit `expansion` is for all the
    tools together.

    >>> def add(a: int, b: int): ...
    >>> call = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
    >>> tool_grammar([add]).accepts(call)
    True
    """
    opening, closing = pair(delimiters)
    schemas = schemas_by_name(tools)
    chosen = read_tool_choice(tool_choice, schemas, parallel_tool_calls)
    if not chosen.names:
        return Grammar.free_text(without=opening)

    blanks = Grammar.from_regex(r"[ \t\r\n]{0,8}")
    gap = "" if schema_options.get("whitespace") == "compact" else blanks
    rests: list[Grammar] = []
    with shared_allowance():
        meter = WorkMeter("the list of tools")
        for name in chosen.names:
            arguments = arguments_grammar(name, schemas[name], schema_options)
            meter.spend(TOOL, "is too long")
            rests.append(f"{_quoted(name)}," + gap + f"{_quoted(arguments_key)}:" + gap + arguments)
    alternatives = choice(*(definition_of(rest).expression for rest in rests))
    any_rest = grammar_of(Definition(alternatives), lazy=True)
    call = blanks + "{" + gap + '"name":' + gap + any_rest + gap + "}" + blanks + closing

    most = None if chosen.is_parallel else 1
    if not chosen.is_required:
        with_call, text = Grammar.until(opening) + call, Grammar.free_text(without=opening)
        return with_call.repeat(0, most) + text
    return (blanks + opening + call).repeat(1, most)


def parse_tool_calls(text: str, *, delimiters: Delimiters = HERMES) -> tuple[str, list[ToolCall]]:
    """The text outside the calls, stripped, and the calls, from a `text` of `tool_grammar`.

    `delimiters` are those of the grammar. A call that is cut short raises a `ValueError`.

    >>> parse_tool_calls('Sure. <tool_call>{"name": "now", "arguments": {}}</tool_call>')
    ('Sure.', [ToolCall(name='now', arguments={})])
    """
    opening, closing = map(_spelling, pair(delimiters))
    outside, calls = [], []
    position, end = 0, len(text if opening else text.rstrip())
    while 0 <= (start := text.find(opening, position)) < end:
        outside.append(text[position:start])
        try:
            call, position = _read_call(text, start + len(opening), closing)
        except (ValueError, RecursionError) as error:
            message = f"the tool call at offset {start} is cut short or malformed: {error}"
            raise ValueError(message) from None
        calls.append(call)
    return "".join([*outside, text[position:]]).strip(), calls


def _read_call(text: str, position: int, closing: str) -> tuple[ToolCall, int]:
    # The JSON says where it ends, so a delimiter inside one of its strings does no harm.
    call, position = json.JSONDecoder().raw_decode(text, _after_blanks(text, position))
    name = call.pop("name", None) if isinstance(call, dict) else None
    if not isinstance(name, str) or [type(value) for value in call.values()] != [dict]:
        raise ValueError("expected a name and an object of arguments")
    found = text.find(closing, position, _after_blanks(text, position) + len(closing))
    if found < 0:
        raise ValueError(f"expected {closing!r} after it")
    return ToolCall(name, *call.values()), found + len(closing)


def _after_blanks(text: str, position: int) -> int:
    match = _BLANKS.match(text, position)
    return match.end() if match else position


def _spelling(delimiter: Grammar | str) -> str:
    node = (
        definition_of(delimiter).expression if isinstance(delimiter, Grammar) else Text(delimiter)
    )
    if isinstance(node, Text):
        return node.value
    if isinstance(node, Tokens) and isinstance(node.which, str):
        return node.which
    raise TypeError("give each delimiter as the str that stands for it in the decoded text")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
