"""Images, audio and video in messages, which go through a processor of transformers."""

from collections.abc import Mapping
from typing import Any

import transformers

from transformers_cfg._runtime.backend import Messages, Prompt

# For each type of part, the attributes of a processor that can read it.
_READERS = {
    "image": ("image_processor",),
    "audio": ("feature_extractor", "audio_processor"),
    "video": ("video_processor",),
}


def check_part(processor: Any, part: Mapping[str, Any], place: str) -> None:
    """Raises for a part that the processor would skip."""
    part = _standard(part)
    kind = part.get("type")
    if kind not in _READERS:
        raise ValueError(
            f"{place} has the type {kind!r}; give text, image, audio or video, as in "
            '{"type": "image", "image": image}'
        )
    if all(getattr(processor, name, None) is None for name in _READERS[kind]):
        raise ValueError(f"{place} is {kind}, which this model's processor cannot read")
    if all(part.get(key) is None for key in (kind, "url", "path", "base64")):
        raise ValueError(f'{place} holds no {kind}; give it as "{kind}", "url" or "path"')


def process(processor: Any, messages: Messages, options: Mapping[str, Any]) -> Prompt:
    """The token ids of the messages, and the tensors of their media."""
    conversation = [_with_standard_parts(message) for message in messages]
    inputs = dict(
        processor.apply_chat_template(
            conversation, tokenize=True, return_dict=True, return_tensors="pt", **options
        )
    )
    inputs.pop("attention_mask", None)
    return Prompt(inputs.pop("input_ids")[0].tolist(), inputs)


def _with_standard_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    content = message.get("content")
    if isinstance(content, str) and transformers.__version__.startswith("4."):
        content = [{"type": "text", "text": content}]  # it looks for media in a string, and fails
    if not isinstance(content, (list, tuple)):
        return message
    return {**message, "content": list(map(_standard, content))}


def _standard(part: Any) -> Any:
    """The part in transformers' form, if it is an image in OpenAI's."""
    if not isinstance(part, Mapping) or part.get("type") != "image_url":
        return part
    url = part.get("image_url")
    return {"type": "image", "url": url.get("url") if isinstance(url, Mapping) else url}
