"""Turns each kind of prompt that a caller may give into tokens."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from transformers_cfg._errors import warn

from .backend import Backend, Messages, Prompt
from .messages import encode_messages

AnyPrompt = str | Messages | Sequence[int]


def is_batch(prompt: Any) -> bool:
    """Whether this is a list of prompts, and not one text, chat or list of token ids."""
    prompt = _plain(prompt)
    return not (isinstance(prompt, str) or (prompt and isinstance(prompt[0], (Mapping, Integral))))


def as_batch(prompt: Any) -> list[Any]:
    return list(_plain(prompt)) if is_batch(prompt) else [_plain(prompt)]


def _plain(prompt: Any) -> Any:
    prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(prompt, (str, list, tuple)):
        raise _bad_prompt(prompt)
    return prompt


def is_open(prompt: Any, variables: Mapping[str, Any]) -> bool:
    """Whether the answer continues the user's text. A chat's template begins a new one."""
    is_chat = isinstance(prompt[0], Mapping) if prompt else False
    return not is_chat or bool(variables.get("continue_final_message"))


def with_system(prompt: str | Messages, system: str) -> str | Messages:
    """The prompt after an instruction. A chat's own system message follows it."""
    if not system:
        return prompt
    if isinstance(prompt, str):
        return f"{system}\n\n{prompt}"
    first, *rest = prompt
    if first["role"] == "system" and isinstance(first.get("content"), str):
        return [{**first, "content": f"{system}\n\n{first['content']}"}, *rest]
    return [{"role": "system", "content": system}, *prompt]


def encode_prompt(backend: Backend, prompt: Any, variables: Mapping[str, Any]) -> Prompt:
    if isinstance(prompt, str):
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"the prompt is not Unicode text at character {error.start}") from None
        ids = backend.encode(prompt)
    elif not isinstance(prompt, (list, tuple)):
        raise _bad_prompt(prompt)
    elif all(isinstance(token, Integral) for token in prompt):
        ids = [int(token) for token in prompt]
        if not all(0 <= token < len(backend.vocabulary) for token in ids):
            raise ValueError(
                f"a prompt's token ids must be from 0 to {len(backend.vocabulary) - 1}"
            )
    elif all(isinstance(message, Mapping) and "role" in message for message in prompt):
        return _not_empty(encode_messages(backend, prompt, variables))
    else:
        raise _bad_prompt(prompt)
    if variables:
        warn("chat_template_kwargs has no effect on a prompt that is not a list of messages")
    return _not_empty(Prompt(ids))


def _not_empty(prompt: Prompt) -> Prompt:
    if not prompt.ids:
        raise ValueError("the prompt is empty, and this model has no token to begin with")
    return prompt


def _bad_prompt(prompt: Any) -> TypeError:
    return TypeError(
        "expected a prompt as a string, as token ids or as messages such as "
        f'[{{"role": "user", "content": "Hello"}}], or a list of prompts; not {prompt!r:.60}'
    )
