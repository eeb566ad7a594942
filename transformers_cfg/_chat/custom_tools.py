"""OpenAI's custom tools, which take one text in a grammar of their own.

Chat templates know only functions, so such a tool is a function with the one argument "input".
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

from transformers_cfg._errors import GrammarError, reworded
from transformers_cfg._expression.nodes import Expression, Text, choice, sequence
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._readers.json_schema.emit.literals import WHITESPACE
from transformers_cfg._readers.json_schema.emit.markers import marked
from transformers_cfg._readers.json_schema.notation import (
    Keywords,
    NestedTags,
    Notation,
    Quote,
    Tags,
)

from .embedding import escaped, without_marker
from .tool_definitions import Tool, schemas_by_name

_KEY = "input"
_SCHEMA = {"type": "object", "properties": {_KEY: {"type": "string"}}, "required": [_KEY]}
_READERS: dict[str, Callable[[str], Grammar]] = {
    "lark": Grammar.from_lark,
    "regex": Grammar.from_regex,
    "gbnf": Grammar.from_gbnf,
}


def as_function(tool: Tool) -> Tool:
    """Returns the function that stands for a custom tool, or any other tool as it is."""
    if not _is_custom(tool):
        return tool
    fields = _fields(tool)
    function = {"name": fields.get("name"), "description": fields.get("description", "")}
    return {"type": "function", "function": {**function, "parameters": _SCHEMA}}


def split_tools(tools: Iterable[Tool]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the schema of each tool, and the "format" of each custom tool that has a grammar."""
    if isinstance(tools, (Mapping, str)) or not isinstance(tools, Iterable):
        return schemas_by_name(tools), {}  # which says what is wrong
    tools = list(tools)
    schemas = schemas_by_name(map(as_function, tools))
    custom = (_fields(tool) for tool in tools if _is_custom(tool))
    formats = {fields["name"]: fields.get("format") for fields in custom}
    return schemas, {name: f for name, f in formats.items() if f not in (None, {"type": "text"})}


def custom_arguments(
    name: str, format: Any, notation: Notation, tokens: frozenset[str]
) -> Expression:
    """Returns the arguments of a custom tool, in which the string is a sentence of its grammar."""
    try:
        return _arguments(definition_of(_read_grammar(format)).expression, notation, tokens)
    except GrammarError as error:
        raise reworded(error, f"the grammar of the tool {name!r}: {error}") from None


def _is_custom(tool: Tool) -> TypeGuard[Mapping[str, Any]]:
    # Anthropic's API says "custom" for a function.
    return isinstance(tool, Mapping) and tool.get("type") == "custom" and "input_schema" not in tool


def _fields(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a tool's name and format, which one of OpenAI's APIs nests and the other does not."""
    return tool["custom"] if isinstance(tool.get("custom"), Mapping) else tool


def _read_grammar(format: Any) -> Grammar:
    if isinstance(format, Grammar):
        return format
    fields = format.get("grammar", format) if isinstance(format, Mapping) else None
    read = _READERS.get(str(fields.get("syntax"))) if isinstance(fields, Mapping) else None
    if read and fields and isinstance(fields.get("definition"), str):
        return read(fields["definition"])
    raise GrammarError(
        'its "format" must be a Grammar, {"type": "text"}, or '
        '{"type": "grammar", "syntax": "lark", "regex" or "gbnf", "definition": ...}'
    )


def _arguments(text: Expression, notation: Notation, tokens: frozenset[str]) -> Expression:
    def between(start: str, string: Expression, end: str) -> Expression:
        return sequence(marked(start, tokens), string, marked(end, tokens))

    def quoted(quote: Quote) -> Expression:
        string = (escaped if quote.escapes else without_marker)(text, quote.closing)
        return between(quote.opening, string, quote.closing)

    if isinstance(notation, Tags):
        start, end = (
            notation.before_key + _KEY + notation.before_value("string"),
            notation.after_value,
        )
        return between(start, without_marker(text, end.strip() or end), end)
    if isinstance(notation, NestedTags):
        string = without_marker(text, notation.before_end_key)
        return between(notation.start_tag(_KEY), string, notation.end_tag(_KEY))
    if isinstance(notation, Keywords):
        string = choice(*map(quoted, notation.quotes or notation.values.quotes))
        return between(notation.opening + _KEY + notation.after_key, string, notation.closing)
    string = choice(*map(quoted, notation.quotes))
    if notation.bare_keys:
        return between(f"{{{_KEY}:", string, "}")
    key = choice(*(Text(quote.opening + _KEY + quote.closing) for quote in notation.quotes))
    space = WHITESPACE["bounded"]
    return between("{", sequence(space, key, Text(":"), space, string, space), "}")
