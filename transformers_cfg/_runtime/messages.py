"""Chat messages on their way through a template: every part arrives, and text stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from transformers_cfg._errors import warn

from .backend import Backend, Messages, Prompt
from .escaping import TEXT_VARIABLES, Escaper, is_text

_MEDIA_TYPE = re.compile(r"(input_)?(image|audio|video|file)(_url|_pil|_embeds)?")
_PAYLOAD_KEYS = ("url", "path", "base64", "data", "source")
# Other clients put media under these keys of a message, where no chat template looks.
_MEDIA_KEYS = ("image", "images", "audio", "video", "videos")
# A label of `_lost`, such as zq7qz, and the quote that follows it if a list was printed.
_LABEL = re.compile(r"""zq(\d+)qz(['"](?:\}|, ['"]))?""", re.IGNORECASE)


def encode_messages(backend: Backend, messages: Messages, variables: Mapping[str, Any]) -> Prompt:
    """The prompt for these messages. It raises or warns if one would not reach the model."""
    media = list(_media(messages))
    for place, part in media:
        backend.check_media(part, place)
    if not (backend.has_chat_template or variables.get("chat_template")):
        raise ValueError("this model has no chat template; give the prompt as a string")
    messages = _readable_form(backend, messages, variables)
    escaper = Escaper(backend, variables)
    try:
        escaped, variables = escaper.escape(messages, variables)
        if media:
            prompt = backend.encode_media(escaped, variables)
        else:
            prompt = Prompt(backend.encode_chat(escaped, variables))
    except Exception as error:  # a template is a program, and raises what it likes
        raise ValueError(f"the chat template cannot take these messages: {error}") from error
    _warn_of_unread_variables(backend, escaped, variables)
    return escaper.restore(prompt)


def _media(messages: Messages) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each image, audio, video or file, with its place."""
    for index, message in enumerate(messages):
        for key in _MEDIA_KEYS:
            value = message.get(key)
            if value is not None and not (isinstance(value, (str, list)) and not value):
                raise ValueError(
                    f"no chat template reads messages[{index}][{key!r}]; put it into the content, "
                    'as a part such as {"type": "image", "image": image}'
                )
        content = message.get("content")
        for number, part in enumerate(content if isinstance(content, (list, tuple)) else ()):
            if _is_media(part, message["role"]):
                yield f'messages[{index}]["content"][{number}]', part


def _is_media(part: Any, role: str) -> bool:
    if not (isinstance(part, Mapping) and _MEDIA_TYPE.fullmatch(str(part.get("type")))):
        return False
    # A tool's result may be rows of data, which only happen to have such a type.
    return role != "tool" or any(key in part for key in (part["type"], *_PAYLOAD_KEYS))


def _readable_form(backend: Backend, messages: Messages, variables: Mapping[str, Any]) -> Messages:
    """The messages in the form of which the template loses the least.

    Some templates read only strings and others only lists of parts, and skip the other form.
    """
    tried: list[tuple[list[int], Messages]] = []
    for convert in (dict, _with_string_content, _with_content_in_parts):
        with suppress(Exception):  # if no form renders, the caller reports why
            form = [convert(message) for message in messages]
            tried.append((_lost(backend, form, variables), form))
            if not tried[-1][0]:
                break
    lost, best = min(tried, key=lambda each: len(each[0]), default=([], messages))
    for index in lost:
        role = messages[index]["role"]
        fault = f"the chat template leaves out messages[{index}], or a part of it"
        hint = "give it as text in a user's message, or give the whole prompt as a string"
        if role == "user" or (role != "assistant" and index == len(messages) - 1):
            raise ValueError(f"{fault}; {hint}")
        if role != "assistant":  # templates rightly leave out its earlier reasoning
            warn(f"{fault}; {hint}")
    return best


def _with_string_content(message: Mapping[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    parts: Any = content if isinstance(content, (list, tuple)) else [content]
    if parts and all(map(is_text, parts)):
        return {**message, "content": "".join(part["text"] for part in parts)}
    is_data = isinstance(content, (Mapping, list, tuple)) and message["role"] == "tool"
    if is_data and not any(_is_media(part, "tool") for part in parts):
        return {**message, "content": json.dumps(content, ensure_ascii=False)}
    return dict(message)


def _with_content_in_parts(message: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(message.get("content"), str):
        return dict(message)
    return {**message, "content": [{"type": "text", "text": message["content"]}]}


def _lost(backend: Backend, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
    """The messages of which the template loses a part. Each part gets a label to look for."""
    # For each label: its message, and whether it is in a list that must not be printed whole.
    labels: list[tuple[int, bool]] = []

    def labelled(part: Any, index: int, is_listed: bool) -> Any:
        role, label = messages[index]["role"], f"zq{len(labels)}qz"
        if is_text(part):
            labels.append((index, is_listed))
            return {**part, "text": part["text"] + label}
        changed = part if _is_media(part, role) else _suffixed(part, label)
        if changed is not part and changed != part:
            labels.append((index, is_listed and role != "tool"))
        return changed

    probe = [dict(message) for message in messages]
    for index, message in enumerate(probe):
        if isinstance(content := message.get("content"), (list, tuple)):
            message["content"] = [labelled(part, index, True) for part in content]
        elif content:
            message["content"] = labelled(content, index, False)
    if variables.get("continue_final_message"):  # which would cut the text off at the last label
        variables = {**variables, "continue_final_message": False, "add_generation_prompt": False}
    text = backend.render_chat(probe, variables)
    found = {int(number): quote for number, quote in _LABEL.findall(text)}
    # A template that expects a string prints a list as Python does, with a quote after the label.
    return sorted(
        {
            index
            for number, (index, is_listed) in enumerate(labels)
            if number not in found or (is_listed and found[number])
        }
    )


def _suffixed(value: Any, suffix: str) -> Any:
    """A copy in which each string ends with the suffix, except for the names of types."""
    if isinstance(value, Mapping):
        return {k: v if k == "type" else _suffixed(v, suffix) for k, v in value.items()}
    if isinstance(value, list):
        return [_suffixed(item, suffix) for item in value]
    return value + suffix if isinstance(value, str) else value


def _warn_of_unread_variables(
    backend: Backend, messages: Messages, variables: Mapping[str, Any]
) -> None:
    for name in filter(variables.get, TEXT_VARIABLES):
        others = {key: value for key, value in variables.items() if key != name}
        try:
            texts = [backend.render_chat(messages, each) for each in (variables, others)]
        except Exception:  # then the template insists on them
            continue
        if texts[0] == texts[1]:
            warn(f"the chat template does not read {name}; describe them in a message")
