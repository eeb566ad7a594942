"""Chat messages on their way through a template: every part arrives, and text stays text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ._engines import Engine, Messages, Prompt
from ._escaping import Escaper

# Other clients put media under these keys of a message, where no chat template looks.
_MEDIA_KEYS = ("image", "images", "audio", "video", "videos")


def encode_messages(engine: Engine, messages: Messages, variables: Mapping[str, Any]) -> Prompt:
    """The prompt for these messages. It raises if any of them would not reach the model."""
    has_media = False
    for place, part in _media(messages):
        engine.check_media(part, place)
        has_media = True
    if not (engine.has_chat_template or variables.get("chat_template")):
        raise ValueError("this model has no chat template; give the prompt as a string")
    escaper = Escaper(engine, variables)
    try:
        messages, lost = _in_the_form_that_the_template_reads(engine, messages, variables)
        escaped = [escaper.in_message(message) for message in messages]
        variables = escaper.in_variables(variables)
        if has_media:
            prompt = engine.encode_media(escaped, variables)
        else:
            prompt = Prompt(engine.encode_chat(escaped, variables))
    except Exception as error:  # a template is a program, and raises what it likes
        raise ValueError(f"the chat template cannot take these messages: {error}") from error
    if lost is not None:
        raise ValueError(
            f"the chat template leaves out messages[{lost}], which has the role "
            f"{messages[lost]['role']!r}; put its text into a user's message"
        )
    return escaper.restore(prompt)


def _media(messages: Messages) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each part that is not text, with its place."""
    for index, message in enumerate(messages):
        for key in _MEDIA_KEYS:
            if message.get(key) is not None and not _is_empty_list(message[key]):
                raise ValueError(
                    f"no chat template reads messages[{index}][{key!r}]; put it into the content, "
                    'as a part such as {"type": "image", "image": image}'
                )
        for number, part in enumerate(_parts(message)):
            if not _is_text(part):
                yield f'messages[{index}]["content"][{number}]', part


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not value


def _parts(message: Mapping[str, Any]) -> list[Any]:
    """The content as a list of parts. It is empty for structured data, such as a tool's result."""
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, (list, tuple)):
        return []
    is_typed = any(isinstance(part, Mapping) and "type" in part for part in content)
    if message["role"] == "tool" and not (is_typed and all(map(_is_a_known_part, content))):
        return []
    return [
        part if isinstance(part, Mapping) else {"type": "text", "text": part} for part in content
    ]


def _is_a_known_part(part: Any) -> bool:
    kind = str(part.get("type")) if isinstance(part, Mapping) else ""
    return any(word in kind for word in ("text", "image", "audio", "video"))


def _is_text(part: Mapping[str, Any]) -> bool:
    return isinstance(part.get("text"), str) and part.get("type", "text").endswith("text")


def _in_the_form_that_the_template_reads(
    engine: Engine, messages: Messages, variables: Mapping[str, Any]
) -> tuple[Messages, int | None]:
    """Some templates read only strings and others only lists of parts, and skip the other form.

    Returns the messages in the first form that loses none; or else the index of one that is lost.
    """
    forms = [messages, [_as_string(m) for m in messages], [_as_parts(m) for m in messages]]
    for form in forms:
        with suppress(Exception):
            if _first_lost(engine, form, variables) is None:
                return form, None
    return messages, _first_lost(engine, messages, variables)


def _as_string(message: Mapping[str, Any]) -> Mapping[str, Any]:
    parts = _parts(message)
    if not parts or not all(map(_is_text, parts)):
        return message
    return {**message, "content": "".join(part["text"] for part in parts)}


def _as_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**message, "content": parts} if (parts := _parts(message)) else message


def _first_lost(engine: Engine, messages: Messages, variables: Mapping[str, Any]) -> int | None:
    """Renders the messages with a label in place of each text, and looks for the labels."""
    labels: dict[str, int] = {}

    def labelled(value: Any, index: int) -> Any:
        if isinstance(value, (list, tuple)):
            return [labelled(part, index) for part in value]
        if isinstance(value, Mapping):
            return {**value, "text": labelled(value["text"], index)} if _is_text(value) else value
        if not isinstance(value, str) or not value.strip():
            return value
        label = f"label{len(labels)}label"
        labels[label] = index
        return label

    # Templates rightly shorten the assistant's earlier turns, by leaving out its reasoning.
    probe = [
        {**message, "content": labelled(message["content"], index)}
        if message["role"] != "assistant" and _parts(message)
        else message
        for index, message in enumerate(messages)
    ]
    text = engine.render_chat(probe, variables)
    # A template that expects a string prints a list as Python does, which puts the label in quotes.
    return next(
        (i for label, i in labels.items() if label not in text or f"'{label}'" in text), None
    )
