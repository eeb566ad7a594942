"""Reads `tool_choice`, in the forms of OpenAI's two APIs."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from transformers_cfg._errors import GrammarError, did_you_mean

ToolChoice = str | Mapping[str, Any]

_MODES = ("auto", "none", "required")


class Choice(NamedTuple):
    """The tools that a turn may call, whether it must, and whether it may make several calls."""

    names: list[str]
    is_required: bool
    is_parallel: bool


def read_tool_choice(tool_choice: ToolChoice, names: Collection[str], is_parallel: bool) -> Choice:
    if tool_choice in _MODES:
        mode, allowed = tool_choice, [] if tool_choice == "none" else list(names)
    elif isinstance(tool_choice, Mapping) and tool_choice.get("type") == "allowed_tools":
        mode, allowed = _read_subset(tool_choice, names)
    else:
        return Choice([_name_in(tool_choice, names)], is_required=True, is_parallel=False)
    if mode == "required" and not allowed:
        raise GrammarError("tool_choice is 'required', but there are no tools")
    return Choice(allowed, mode == "required", is_parallel)


def _read_subset(tool_choice: Mapping[str, Any], names: Collection[str]) -> tuple[str, list[str]]:
    subset = tool_choice.get("allowed_tools", tool_choice)
    if isinstance(subset, Mapping):
        mode, tools = subset.get("mode", "auto"), subset.get("tools")
        if mode in ("auto", "required") and isinstance(tools, (list, tuple)):
            return mode, list(dict.fromkeys(_name_in(tool, names) for tool in tools))
    raise GrammarError(
        "the allowed tools of tool_choice must be given as "
        '{"mode": "auto" or "required", "tools": [...]}'
    )


def _name_in(reference: Any, names: Collection[str]) -> str:
    name = reference
    if isinstance(reference, Mapping):
        tool = reference.get("function") or reference.get("custom") or reference
        name = tool.get("name") if isinstance(tool, Mapping) else None
    if not isinstance(name, str) or name not in names:
        hint = did_you_mean(str(name), [*names, *_MODES])
        message = f"tool_choice must be 'auto', 'none', 'required' or a tool, not {reference!r}"
        raise GrammarError(message + hint)
    return name
