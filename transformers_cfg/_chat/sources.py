"""Gets the layout of a template or of a tokenizer, and keeps the last few."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from transformers_cfg._errors import GrammarError
from transformers_cfg._tokens.text import text_or_name
from transformers_cfg._tokens.vocabulary import Vocabulary

from .derivation import derive
from .layout import Layout
from .template import Render, renderer

# The probes set these themselves, or do without them.
_IGNORED = {"tools", "documents", "add_generation_prompt", "continue_final_message"}
_DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>"}


@dataclass(frozen=True)
class _Variables:
    """A template's variables as a key of the cache. They need not be hashable themselves."""

    printed: str
    values: Mapping[str, Any] = field(compare=False)


def layout_of(
    template: str | Render, variables: Mapping[str, Any], ends: Sequence[str] = ()
) -> Layout:
    """Returns the layout of a template's text, or of a function that renders messages.

    `ends` are the names of the model's end tokens.
    """
    values = {name: variables[name] for name in sorted(variables.keys() - _IGNORED)}
    if isinstance(template, str):
        values = {**_DEFAULTS, **values}
        ends = [*ends, values["eos_token"]]
    return _derived(template, _Variables(repr(values), values), tuple(filter(None, ends)))


@lru_cache(maxsize=64)
def _derived(template: str | Render, variables: _Variables, ends: tuple[str, ...]) -> Layout:
    if isinstance(template, str):
        return derive(renderer(template), template, variables.values, ends)
    return derive(template, "", variables.values, ends)


def template_of(
    tokenizer: Any, vocabulary: Vocabulary, variables: Mapping[str, Any]
) -> tuple[str | Render, dict[str, Any]]:
    """Returns the template of a tokenizer or processor of transformers, and its variables."""
    variables = dict(variables)
    chosen = variables.pop("chat_template", None)
    templates = getattr(tokenizer, "chat_template", None)
    if isinstance(templates, Mapping):  # transformers takes "tool_use" when there are tools
        template = templates.get(chosen, chosen) or templates.get(
            "tool_use", templates.get("default")
        )
    else:
        template = chosen or templates
    inner = getattr(tokenizer, "tokenizer", None)
    if isinstance(template, str):
        names = getattr(tokenizer, "special_tokens_map", None)
        return template, {**(names or getattr(inner, "special_tokens_map", {})), **variables}
    if hasattr(inner, "instruct_tokenizer"):
        return _MistralTemplate(tokenizer, vocabulary), variables
    raise GrammarError(
        "this tokenizer has no chat template; give one as chat_template=, or state the format"
    )


@dataclass(frozen=True)
class _MistralTemplate:
    """The renderer of mistral-common, which has code in place of a template."""

    tokenizer: Any
    vocabulary: Vocabulary

    def __call__(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        options = {name: variables[name] for name in variables.keys() - {"add_generation_prompt"}}
        encoded = self.tokenizer.apply_chat_template(list(messages), return_dict=True, **options)
        return "".join(text_or_name(self.vocabulary, token) for token in encoded["input_ids"])
