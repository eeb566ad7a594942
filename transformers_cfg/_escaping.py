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
from functools import cached_property
from itertools import groupby
from typing import Any

from ._engines import Engine, Prompt
from ._token_text import name_of, spelling_of, text_of

Names = dict[str, list[str]]  # by their first character

_MARKER = re.compile(r"[<\[].+[>\]]")  # not every tokenizer flags its turn markers as special
_TEXT_VARIABLES = ("tools", "documents")


class Escaper:
    """Escapes the messages of one prompt, and restores their text in its tokens."""

    def __init__(self, engine: Engine, variables: Mapping[str, Any]) -> None:
        self._engine, self._vocabulary = engine, engine.vocabulary
        self._template = {key: variables[key] for key in {"chat_template"} & variables.keys()}
        self._separator = f"x{secrets.token_hex(4)}x"
        self._room = engine.room_after(0)
        self._count = 0  # of separators

    def in_message(self, message: Mapping[str, Any]) -> Mapping[str, Any]:
        """The system and the assistant may use markers like `<tool_call>`, but not end a turn."""
        is_trusted = message["role"] in ("system", "developer", "assistant")
        names = self._turn_markers if is_trusted else self._all_markers
        escaped: Mapping[str, Any] = self._escape(message, names)
        return escaped

    def in_variables(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        texts = {key: variables[key] for key in variables.keys() & _TEXT_VARIABLES}
        return {**variables, **self._escape(texts, self._all_markers)}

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
            return self._kept_apart([self._escape(item, names) for item in value], names)
        return value

    def _kept_apart(self, parts: list[Any], names: Names) -> list[Any]:
        """A template may join text parts, of which each holds a piece of a name."""
        texts = {
            index: part["text"]
            for index, part in enumerate(parts)
            if isinstance(part, Mapping) and isinstance(part.get("text"), str)
        }
        if _names_in("".join(map(str.strip, texts.values())), names):
            self._add_separators(len(texts))
            for index, text in texts.items():
                parts[index] = {**parts[index], "text": text + self._separator}
        return parts

    def _add_separators(self, count: int) -> None:
        """Each costs a call of the tokenizer, which is wasted on a prompt that cannot fit."""
        self._count += count
        if self._room is not None and self._count > self._room:
            raise ValueError(f"they do not fit in the model's context of {self._room} tokens")

    def _encode(self, text: str) -> list[int]:
        tokens = self._engine.encode_text(text)
        if text_of(self._vocabulary, tokens) != text:  # SentencePiece puts a space before a text
            start = len(self._engine.encode_text("\n"))
            tokens = self._engine.encode_text("\n" + text)[start:]
        return tokens

    @cached_property
    def _turn_markers(self) -> Names:
        ends = (name_of(self._vocabulary, end) for end in self._vocabulary.eos_token_ids)
        return _by_first_character([*ends, *self._markers_around_a_message(opens_answer=False)])

    @cached_property
    def _all_markers(self) -> Names:
        around = self._markers_around_a_message(opens_answer=True)
        return _by_first_character([*self._vocabulary._special_tokens, *around])

    def _markers_around_a_message(self, opens_answer: bool) -> list[str]:
        tokens: list[int] = []
        with suppress(Exception):  # a template may insist on more than one user's message
            variables = {**self._template, "add_generation_prompt": opens_answer}
            tokens = self._engine.encode_chat([{"role": "user", "content": "?"}], variables)
        names = (
            text_of(self._vocabulary, [t]) or name_of(self._vocabulary, t) for t in set(tokens)
        )
        special = self._vocabulary._special_tokens
        return [name for name in names if name in special or _MARKER.fullmatch(name)]


def _by_first_character(names: list[str]) -> Names:
    """Most texts have none of these few characters, and so need no search for each name."""
    ordered = sorted({name for name in names if len(name) > 1})
    return {first: list(group) for first, group in groupby(ordered, lambda name: name[0])}


def _names_in(text: str, names: Names) -> list[str]:
    return [name for first in names if first in text for name in names[first] if name in text]
