"""Reads a tool's name and the description of its arguments, from a definition or a function."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._readers.json_schema.document.dialects import is_unset, standard_types
from transformers_cfg._readers.json_schema.document.drafts import KEYWORDS, UNSTATED

Tool = Mapping[str, Any] | Callable[..., Any]

_FORM = '{"type": "function", "function": {"name": ..., "parameters": {...}}}'
# Those of OpenAI's API, of Anthropic's, and of the Model Context Protocol.
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
# These keys of a definition can hold objects or lists, but do not describe the arguments.
_METADATA = {
    *("_meta", "allowed_callers", "annotations", "cache_control", "description", "examples"),
    *("execution", "icons", "input_examples", "meta", "metadata", "name", "output_schema"),
    *("outputSchema", "response", "return", "returns", "tags"),
}


def schemas_by_name(tools: Iterable[Tool]) -> dict[str, Any]:
    """Returns what describes each tool's arguments: a schema, or the function itself."""
    if isinstance(tools, (Mapping, str)) or not isinstance(tools, Iterable):
        raise GrammarError("expected a list of tools; put a single tool in a list")
    schemas = {}
    for index, tool in enumerate(tools):
        name, schema = _of_function(tool) if callable(tool) else _of_definition(tool, index)
        if name in schemas:
            raise GrammarError(f"two tools are named {name!r}; rename one")
        schemas[name] = schema
    return schemas


def _check_type(tool: Mapping[str, Any], place: str) -> None:
    """Refuses a tool that is not a function, since its calls have no JSON arguments."""
    kind = tool.get("type")
    # Anthropic's API says "custom" for a function, and OpenAI's for a tool that takes free text.
    if kind not in (None, "function") and not (kind == "custom" and "input_schema" in tool):
        raise GrammarError(
            f"{place} has the type {kind!r:.60}, but only function tools can be enforced. "
            f"Leave it out, or define it as {_FORM}"
        )


def _of_definition(tool: Any, index: int) -> tuple[str, Any]:
    place, function = f"tools[{index}]", None
    if isinstance(tool, Mapping):
        _check_type(tool, place)
        function = tool.get("function", tool)
    name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(name, str) or not name or not isinstance(function, Mapping):
        raise GrammarError(f"{place} has no name; expected a Python function, or {_FORM}")

    schemas = [function[key] for key in _SCHEMA_KEYS if function.get(key) is not None]
    if any(schema != schemas[0] for schema in schemas):
        raise GrammarError(f'the tool {name!r} has two schemas; keep only "parameters"')
    if not any(schemas):
        _check_nothing_unread(name, function, _SCHEMA_KEYS)
        if function is not tool:
            _check_nothing_unread(name, tool, ["function"])
    return name, _checked(name, schemas[0] if schemas else {})


def _check_nothing_unread(name: str, part: Mapping[str, Any], read: Container[str]) -> None:
    """Refuses a schema under an unknown key, since the tool would be called with no arguments."""
    for key, value in part.items():
        if key not in read and key not in _METADATA and _may_be_schema(value):
            raise GrammarError(
                f"the tool {name!r} has no parameters, and its {key!r:.60} is not read. Give the "
                f"JSON Schema of its arguments as in {_FORM}, or leave that key out"
            )


def _may_be_schema(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith("{")
    return bool(value) and not isinstance(value, (int, float))


def _checked(name: str, schema: Any) -> dict[str, Any]:
    place = f"the parameters of the tool {name!r}"
    if isinstance(schema, Mapping):
        given = dict(schema)
        schema = {key: value for key, value in given.items() if not is_unset(given, key)}
    if not isinstance(schema, dict) or not _allows_objects(schema.get("type", "object")):
        raise GrammarError(
            f'{place} must have the type "object". Give a JSON Schema as a dict, such as '
            '{"type": "object", "properties": {...}}, or leave it out if there are no arguments'
        )
    keywords = KEYWORDS[UNSTATED]
    if not (keywords & schema.keys()) - {"type", "required"}:
        for key, value in schema.items():
            is_known = key in ("$defs", "definitions", "default") or str(key).startswith("x-")
            if isinstance(value, Mapping) and not is_known:
                hint = did_you_mean(str(key), keywords) or '; list arguments under "properties"'
                raise GrammarError(f"{place}: {key!r:.60} is not a keyword of JSON Schema{hint}")
    return schema or {"properties": {}}


def _allows_objects(types: Any) -> bool:
    return "object" in (standard_types(types) or ())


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
