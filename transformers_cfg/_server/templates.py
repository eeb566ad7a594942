"""The variables that a request may give to the model's chat template."""

from contextlib import suppress
from typing import Any

from transformers_cfg._chat.format import ChatFormat, format_of, layout_in
from transformers_cfg._chat.template import variables_of
from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.escaping import Escaper

from .errors import ApiError
from .requests import ChatRequest

# We or the engine set these, as we do the names of tokens, such as `bos_token`.
_OURS = {
    *("messages", "conversation", "tools", "functions", "documents", "chat_template"),
    *("add_generation_prompt", "continue_final_message", "tool_choice", "function_call"),
    *("tokenize", "padding", "truncation", "max_length"),
}
_SWITCHES = ("enable_thinking", "thinking")  # templates have either name for it


def template_variables(request: ChatRequest, backend: Backend) -> dict[str, Any]:
    """The variables from `chat_template_kwargs` and `reasoning_effort`.

    An engine takes its own options in the same keywords, so only what the template reads may pass.
    """
    effort, given = request.reasoning_effort, request.chat_template_kwargs
    if not (effort or given):
        return {}
    known, variables = _settable(backend), {}
    if effort:
        wanted = {"reasoning_effort": effort, **dict.fromkeys(_SWITCHES, effort != "none")}
        variables = {name: value for name, value in wanted.items() if name in known}
        if not variables and (effort != "none" or reasoning_format(backend, {})):
            message = "this model's chat template has no setting for reasoning_effort; leave it out"
            raise _refusal("reasoning_effort", message)
    for name, value in given.items():
        if name in known:
            _check_value(backend, name, value)
            if variables.setdefault(name, value) != value:
                message = f"{name!r} contradicts reasoning_effort; give only one of them"
                raise _refusal("chat_template_kwargs", f"chat_template_kwargs: {message}")
        # A model that never reasons does as this asks.
        elif not (name in _SWITCHES and value is False and not reasoning_format(backend, {})):
            hint = did_you_mean(name, known) or "; leave it out"
            message = f"this model's chat template takes no {name!r:.100} from a request{hint}"
            raise _refusal("chat_template_kwargs", f"chat_template_kwargs: {message}")
    return variables


def reasoning_format(backend: Backend, variables: dict[str, Any]) -> ChatFormat | None:
    """The format of the model's turn, if that has reasoning."""
    with suppress(GrammarError):  # if it is a fault in the template, encoding reports it
        if template := backend.chat_template(variables):
            format = format_of(*template, backend.vocabulary)
            return format if layout_in(format).reasoning else None
    return None


def _settable(backend: Backend) -> set[str]:
    source, preset = backend.chat_template({}) or (None, {})
    names = variables_of(source) if isinstance(source, str) else frozenset()
    return {name for name in names - _OURS - preset.keys() if not name.endswith("_token")}


def _check_value(backend: Backend, name: str, value: Any) -> None:
    if not isinstance(value, str | bool | int | float | None):
        message = f"chat_template_kwargs.{name} must be a string, a number or a boolean"
        raise _refusal("chat_template_kwargs", message)
    # A template may compare the text as well as print it, so it cannot be escaped as a message is.
    as_message = [{"role": "user", "content": value}]
    if isinstance(value, str) and Escaper(backend, {}).escape(as_message, {})[0] != as_message:
        message = f"chat_template_kwargs.{name} has the name of a special token; take that out"
        raise _refusal("chat_template_kwargs", message)


def _refusal(param: str, message: str) -> ApiError:
    return ApiError(400, message, param=param, code="unsupported_parameter")
