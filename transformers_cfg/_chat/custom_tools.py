"""OpenAI's custom tools, which take one text in a grammar of their own.

Chat templates know only functions, so such a tool is a function with the one argument "input".
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from transformers_cfg._errors import GrammarError, reworded
from transformers_cfg._expression.nodes import Expression, Text, sequence
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._readers.json_schema.emit.literals import WHITESPACE
from transformers_cfg._readers.json_schema.emit.markers import marked
from transformers_cfg._readers.json_schema.notation import (
    Keywords,
    NestedTags,
    Notation,
    Tags,
)

from .embedding import escaped, without_marker
from .tool_definitions import Tool, schemas_by_name

_KEY = "input"
_SCHEMA = {"type": "object", "properties": {_KEY: {"type": "string"}}, "required": [_KEY]}
_READERS = {"lark": Grammar.from_lark, "regex": Grammar.from_regex, "gbnf": Grammar.from_gbnf}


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
    opening, marker, closing = _around_string(notation, tokens)
    try:
        text = definition_of(_read_grammar(format)).expression
        text = escaped(text) if marker is None else without_marker(text, marker.strip() or marker)
    except GrammarError as error:
        raise reworded(error, f"the grammar of the tool {name!r}: {error}") from None
    return sequence(opening, text, closing)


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
    if isinstance(fields, Mapping) and isinstance(fields.get("definition"), str):
        if read := _READERS.get(str(fields.get("syntax"))):
            return read(fields["definition"])
    raise GrammarError(
        'its "format" must be a Grammar, {"type": "text"}, or '
        '{"type": "grammar", "syntax": "lark", "regex" or "gbnf", "definition": ...}'
    )


def _around_string(
    notation: Notation, tokens: frozenset[str]
) -> tuple[Expression, str | None, Expression]:
    """Returns what precedes the argument's string, its closing marker if it is raw, and the rest."""
    if isinstance(notation, Tags):
        start = notation.before_key + _KEY + notation.before_value("string")
        return marked(start, tokens), notation.after_value, marked(notation.after_value, tokens)
    if isinstance(notation, NestedTags):
        start, end = notation.start_tag(_KEY), notation.end_tag(_KEY)
        return marked(start, tokens), notation.before_end_key, marked(end, tokens)

    quotes = notation.quotes
    if isinstance(notation, Keywords) and not quotes:
        quotes = notation.values.quotes
    quote = next((each for each in quotes if each.opening == '"'), quotes[0])
    opening, closing = marked(quote.opening, tokens), marked(quote.closing, tokens)
    before: Expression
    after: Expression
    if isinstance(notation, Keywords):
        before, after = Text(notation.opening + _KEY + notation.after_key), Text(notation.closing)
    elif notation.bare_keys:
        before, after = Text(f"{{{_KEY}:"), Text("}")
    else:
        space = WHITESPACE["bounded"]
        before = sequence(Text("{"), space, Text(f'"{_KEY}":'), space)
        after = sequence(space, Text("}"))
    marker = None if quote.escapes else quote.closing
    return sequence(before, opening), marker, sequence(closing, after)
