"""Keeps the name of a special token in a message from becoming that token.

A template's output is tokenized as a whole, so `<|im_end|>` in a user's text would end the turn.
A random separator is put inside each such name before the template runs. Afterwards, the text
around each separator is tokenized again without it, in pieces that cannot make the special token.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

from transformers_cfg._threads import cached_property
from transformers_cfg._tokens.text import name_of, spelling_of, text_of, text_or_name
from transformers_cfg._tokens.vocabulary import table_of

from .backend import Backend, Messages, Prompt

Names = dict[str, list[str]]  # by their first character

# Not every tokenizer flags its markers as special.
_MARKER = re.compile(r"[<\[].*[A-Za-z].*[>\]]")
TEXT_VARIABLES = ("tools", "documents")

# The messages with which a template is probed for its markers.
_SYSTEM, _USER = ({"role": role, "content": "?"} for role in ("system", "user"))
_FUNCTION = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
_CALL = {"role": "assistant", "content": "", "tool_calls": [_FUNCTION]}
_RESULT = {"role": "tool", "content": "?", "name": "f", "tool_call_id": _FUNCTION["id"]}


class Escaper:
    """The escaping of one prompt's messages, which also restores their text in its tokens."""

    def __init__(self, backend: Backend, variables: Mapping[str, Any]) -> None:
        self._backend, self._vocabulary = backend, backend.vocabulary
        self._template = {key: variables[key] for key in {"chat_template"} & variables.keys()}
        self._separator = f"x{secrets.token_hex(4)}x"
        self._room = backend.room_after(0)
        self._count = 0  # of separators

    def escape(
        self, messages: Messages, variables: Mapping[str, Any]
    ) -> tuple[Messages, Mapping[str, Any]]:
        """The messages and the template's variables, with a separator in each special name."""
        if self._backend.keeps_text_apart:
            return messages, variables
        escaped = []
        for message in messages:
            # The system and the assistant keep markers such as `<tool_call>`.
            is_trusted = message["role"] in ("system", "developer", "assistant")
            names = self._turn_markers if is_trusted else self._all_markers
            escaped.append(self._escape(message, names))
        texts = {key: variables[key] for key in variables.keys() & TEXT_VARIABLES}
        return escaped, {**variables, **self._escape(texts, self._all_markers)}

    def restore(self, prompt: Prompt) -> Prompt:
        """Takes the separators out of a prompt's tokens."""
        if not self._count:
            return prompt
        ids: list[int] = []
        sources: list[int] = []  # for each token, the place of the one that it stands for
        is_special = [spelling_of(self._vocabulary, token) is None for token in prompt.ids]
        for _, run in groupby(range(len(prompt.ids)), is_special.__getitem__):
            places = list(run)
            tokens = [prompt.ids[place] for place in places]
            if self._separator in (text := text_of(self._vocabulary, tokens)):
                tokens = [t for piece in text.split(self._separator) for t in self._encode(piece)]
                places = places[:1] * len(tokens)
            ids += tokens
            sources += places
        aligned = (1, len(prompt.ids))  # such as the token types beside an image
        inputs = {
            name: value[:, sources] if getattr(value, "shape", None) == aligned else value
            for name, value in prompt.inputs.items()
        }
        return Prompt(ids, inputs)

    def _escape(self, value: Any, names: Names) -> Any:
        if isinstance(value, str):
            for name in _names_in(value, names):
                while count := value.count(name):  # again only if the name overlaps itself
                    value = value.replace(name, name[0] + self._separator + name[1:])
                    self._add_separators(count)
            return value
        if isinstance(value, Mapping):
            return {self._escape(k, names): self._escape(v, names) for k, v in value.items()}
        if isinstance(value, (list, tuple)):
            return self._separate_parts([self._escape(item, names) for item in value], names)
        return value

    def _separate_parts(self, parts: list[Any], names: Names) -> list[Any]:
        """Puts a separator after each text part, if joining the parts would make a name."""
        texts = {index: part["text"] for index, part in enumerate(parts) if is_text(part)}
        if _names_in("".join(map(str.strip, texts.values())), names):
            self._add_separators(len(texts))
            for index, text in texts.items():
                parts[index] = {**parts[index], "text": text + self._separator}
        return parts

    def _add_separators(self, count: int) -> None:
        """Counts separators, and raises once the prompt cannot fit: each costs a tokenizer call."""
        self._count += count
        if self._room is not None and self._count > self._room:
            raise ValueError(f"they do not fit in the model's context of {self._room} tokens")

    def _encode(self, text: str) -> list[int]:
        tokens = self._backend.encode_text(text)
        if text_of(self._vocabulary, tokens) != text:  # SentencePiece puts a space before a text
            start = len(self._backend.encode_text("\n"))
            tokens = self._backend.encode_text("\n" + text)[start:]
        return tokens

    @cached_property
    def _turn_markers(self) -> Names:
        """The tokens that open or end the turn of any role."""
        ends = [name_of(self._vocabulary, end) for end in self._vocabulary.eos_token_ids]
        around = self._markers_of([_SYSTEM, _USER]) or self._markers_of([_USER])
        start = len(self._markers_of([_USER]))
        opening = self._markers_of([_USER], opens_answer=True)[start : start + 1]
        # Templates look for reasoning in the assistant's text, so its markers have to stay.
        return _by_first_character([n for n in (*ends, *around, *opening) if "think" not in n])

    @cached_property
    def _all_markers(self) -> Names:
        turns = [name for names in self._turn_markers.values() for name in names]
        tools = self._markers_of([_USER, _CALL, _RESULT])
        return _by_first_character([*table_of(self._vocabulary).special_tokens, *turns, *tools])

    def _markers_of(self, messages: Messages, opens_answer: bool = False) -> list[str]:
        """The markers that the template writes around these messages, in order."""
        tokens: list[int] = []
        with suppress(Exception):  # a template need not know every role
            variables = {**self._template, "add_generation_prompt": opens_answer}
            tokens = self._backend.encode_chat(messages, variables)
        names = (text_or_name(self._vocabulary, token) for token in tokens)
        special = table_of(self._vocabulary).special_tokens
        return [name for name in names if name in special or _MARKER.fullmatch(name)]


def is_text(part: Any) -> bool:
    """Whether this part of a message's content is text."""
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _by_first_character(names: list[str]) -> Names:
    """The names by their first character, so that most texts need no search for each name."""
    ordered = sorted({name for name in names if len(name) > 1})
    return {first: list(group) for first, group in groupby(ordered, lambda name: name[0])}


def _names_in(text: str, names: Names) -> list[str]:
    return [name for first in names if first in text for name in names[first] if name in text]
