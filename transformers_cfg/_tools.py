"""Tool calls in free text: the grammar that makes them valid, and the way back to Python values."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from ._errors import GrammarError, did_you_mean
from ._expression import Text, Tokens
from ._grammar import Grammar
from ._thinking import Delimiters, pair

Tool = Mapping[str, Any] | Callable[..., Any]

HERMES = ("<tool_call>", "</tool_call>")
# Keywords by which a schema can have more keys than its `properties`.
_MORE_KEYS = {
    *("additionalProperties", "unevaluatedProperties", "dependentSchemas"),
    *("$ref", "allOf", "anyOf", "oneOf", "if"),
}
_BLANKS = re.compile(r"\s*")


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def tool_grammar(
    tools: Iterable[Tool],
    *,
    tool_choice: str | Mapping[str, Any] = "auto",
    parallel_tool_calls: bool = True,
    delimiters: Delimiters = HERMES,
    arguments_key: str = "arguments",
    **schema_options: Any,
) -> Grammar:
    """Calls of these tools: OpenAI-style definitions, or functions with type hints.

    A call is `{"name": ..., "arguments": {...}}` between the delimiters. `tool_choice` is "auto"
    (text with any number of calls), "none" (text alone), "required" (calls alone, at least one),
    or the tool to call once. Other keywords go to `Grammar.from_json_schema`.
    """
    opening, closing = pair(delimiters)
    schemas = _schemas(tools)
    chosen = _chosen(tool_choice, schemas)
    if tool_choice == "none" or (tool_choice == "auto" and not schemas):
        return Grammar.free_text(without=opening)

    blanks = Grammar.from_regex(r"[ \t\r\n]{0,8}")
    gap = "" if schema_options.get("whitespace") == "compact" else blanks
    rests = (
        f"{_quoted(name)},"
        + gap
        + f"{_quoted(arguments_key)}:"
        + gap
        + _arguments(name, schemas[name], schema_options)
        for name in (schemas if chosen is None else [chosen])
    )
    call = blanks + "{" + gap + '"name":' + gap + reduce(or_, rests) + gap + "}" + blanks + closing

    if tool_choice == "auto":
        with_call, text = Grammar.until(opening) + call, Grammar.free_text(without=opening)
        return with_call.repeat(0, None if parallel_tool_calls else 1) + text
    most = None if parallel_tool_calls and chosen is None else 1
    return (blanks + opening + call).repeat(1, most)


def parse_tool_calls(text: str, *, delimiters: Delimiters = HERMES) -> tuple[str, list[ToolCall]]:
    """The text outside the calls, stripped, and the calls, from an output of `tool_grammar`."""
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
    node = delimiter._expression if isinstance(delimiter, Grammar) else Text(delimiter)
    if isinstance(node, Text):
        return node.value
    if isinstance(node, Tokens) and isinstance(node.which, str):
        return node.which
    raise TypeError("give each delimiter as the str that stands for it in the decoded text")


def _schemas(tools: Iterable[Tool]) -> dict[str, Any]:
    """What describes each tool's arguments, by name: a schema, or the function itself."""
    if isinstance(tools, (Mapping, str)) or not isinstance(tools, Iterable):
        raise GrammarError("expected a list of tools; put a single tool in a list")
    schemas = {}
    for index, tool in enumerate(tools):
        name, schema = _of_function(tool) if callable(tool) else _of_definition(tool, index)
        if name in schemas:
            raise GrammarError(f"two tools are named {name!r}; rename one")
        schemas[name] = schema
    return schemas


def _of_definition(tool: Any, index: int) -> tuple[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(name, str) or not name or not isinstance(function, Mapping):
        raise GrammarError(
            f"tools[{index}] has no name; expected a Python function, or "
            '{"type": "function", "function": {"name": ..., "parameters": {...}}}'
        )
    # The other keys are those of Anthropic's API and of the Model Context Protocol.
    given = (function.get(key) for key in ("parameters", "input_schema", "inputSchema"))
    schema = next((schema for schema in given if schema is not None), None) or {"properties": {}}
    if not isinstance(schema, Mapping) or not _allows_objects(schema.get("type", "object")):
        raise GrammarError(f'the parameters of the tool {name!r} must have the type "object"')
    return name, {**schema, "type": "object"}


def _allows_objects(types: Any) -> bool:
    return "object" in (types if isinstance(types, list) else [types])


def _of_function(function: Callable[..., Any]) -> tuple[str, Any]:
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise GrammarError(f"{function!r} has no name to be called by; define it with def")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise GrammarError(
                f"the tool {name!r} takes {parameter.name!r} by position only, but a call names "
                "its arguments; make it an ordinary parameter"
            )
    return name, function


def _chosen(tool_choice: Any, schemas: dict[str, Any]) -> str | None:
    """The one tool that must be called, if there is one."""
    if tool_choice == "required" and not schemas:
        raise GrammarError("tool_choice is 'required', but there are no tools")
    if tool_choice in ("auto", "none", "required"):
        return None
    name = tool_choice
    if isinstance(name, Mapping):
        function = name.get("function", name)
        name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(name, str) or name not in schemas:
        cure = did_you_mean(str(name), [*schemas, "auto", "none", "required"])
        message = f"tool_choice must be 'auto', 'none', 'required' or a tool, not {tool_choice!r}"
        raise GrammarError(message + cure)
    return name


def _arguments(name: str, schema: Any, options: dict[str, Any]) -> Grammar:
    if options.get("additional_properties") is None:
        schema = _closed(schema)
    try:
        return Grammar.from_json_schema(schema, **options)
    except GrammarError as error:
        raise GrammarError(f"the parameters of the tool {name!r}: {error}") from None


def _closed(schema: Any) -> Any:
    """Forbids the keys that a schema does not name: a function fails on such an argument."""
    listed = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(listed, Mapping) or not _MORE_KEYS.isdisjoint(schema):
        return schema
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    unlisted = {name: True for name in map(str, required) if name not in listed}
    return {**schema, "properties": {**listed, **unlisted}, "additionalProperties": False}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
