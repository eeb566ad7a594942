"""What `generate` needs from an engine, and how it finds the adapter for a model.

An adapter is a module of `transformers_cfg.adapters` that is named after its engine's package and
has a subclass of `Backend` called `_Backend`.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from transformers_cfg._tokens.text import spelling_of, text_of

if TYPE_CHECKING:  # the command line lists the engines, and must start quickly
    from transformers_cfg._tokens.vocabulary import Vocabulary

    from .outputs import Output
    from .sampling import Sampling

Messages = Sequence[Mapping[str, Any]]

_ADAPTERS = "transformers_cfg.adapters"
_PACKAGES = {"mamba": "mamba_ssm"}  # where an adapter's name is shorter than its engine's
_HUB_OR_FOLDER = "Give the name of a text-generation model on the Hugging Face Hub, or its folder."


@dataclass(frozen=True)
class Prompt:
    """What the model reads before it generates."""

    ids: list[int]
    inputs: Mapping[str, Any] = field(default_factory=dict)  # tensors of images and audio


@dataclass(frozen=True)
class Request:
    outputs: list[Output]  # `sampling.num_return_sequences` in a row for each prompt
    sampling: Sampling
    max_new_tokens: int  # fits the context after every prompt
    budget: int | None  # the same, or None if grammars are not to plan for it
    forced_text: bool | None  # whether to skip the model there; None for "if possible"
    watch: Callable[[Any], None] | None  # sees the first row of logits before each mask
    options: dict[str, Any]  # the engine's own; it must raise for one that it does not know

    @property
    def groups(self) -> list[list[Output]]:
        """The outputs of each prompt."""
        size = self.sampling.num_return_sequences
        return [self.outputs[start : start + size] for start in range(0, len(self.outputs), size)]


class Backend(ABC):
    """A model as `generate` sees it, for the length of one call."""

    vocabulary: Vocabulary
    has_beams = False
    has_jump_forward = False
    shows_logits = False
    # The engine's own options that `generate` cannot honour, and what to do instead.
    refused_options: Mapping[str, str] = {}

    @staticmethod
    def handles(model: Any) -> bool:
        """Whether this is a model of the engine."""
        return True

    @abstractmethod
    def __init__(self, model: Any, tokenizer: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        """The model of this name or path, and the `tokenizer` to give `generate`."""

    @property
    def keeps_text_apart(self) -> bool:
        """Whether `encode_chat` itself never reads a message's text as a special token."""
        return False

    @property
    @abstractmethod
    def has_chat_template(self) -> bool: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """A prompt, with the special tokens that the model expects around it."""

    @abstractmethod
    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """Messages through the chat template, up to where the assistant's answer begins."""

    def render_chat(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """The text of the tokens that `encode_chat` gives."""
        return text_of(self.vocabulary, self.encode_chat(messages, variables))

    def encode_text(self, text: str) -> list[int]:
        """A piece of text, with no special tokens around it."""
        return [token for token in self.encode(text) if spelling_of(self.vocabulary, token)]

    def check_media(self, part: Mapping[str, Any], place: str) -> None:
        """Raises unless `encode_media` can take this part of a message."""
        raise ValueError(
            f"{place} has the type {part.get('type')!r}, but generate passes only text to this "
            "engine; leave the part out, or use transformers"
        )

    def encode_media(self, messages: Messages, variables: Mapping[str, Any]) -> Prompt:
        """Like `encode_chat`, for messages with parts that `check_media` accepts."""
        raise NotImplementedError

    def thread_settings(self) -> AbstractContextManager[Any]:
        """A context that gives another thread the settings that this one has for the engine."""
        return nullcontext()

    @abstractmethod
    def room_after(self, prompt_length: int) -> int | None:
        """How many new tokens the context can hold; None for any number."""

    @abstractmethod
    def run(self, request: Request) -> None:
        """Adds tokens to each output until it is finished. Adding may raise, to end the run."""


class TokenizerBackend(Backend):
    """An engine that has a Hugging Face tokenizer."""

    tokenizer: Any

    @property
    def has_chat_template(self) -> bool:
        return self._is_mistral or bool(getattr(self.tokenizer, "chat_template", None))

    @property
    def keeps_text_apart(self) -> bool:
        return self._is_mistral

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text)
        start = self.tokenizer.bos_token_id
        return ids if ids or start is None else [start]

    def encode_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        options = self._template_options(variables)
        encoded = self.tokenizer.apply_chat_template(list(messages), return_dict=True, **options)
        return list(encoded["input_ids"])

    def render_chat(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        if self._is_mistral:
            return super().render_chat(messages, variables)
        options = self._template_options(variables) | {"tokenize": False}
        return str(self.tokenizer.apply_chat_template(list(messages), **options))

    def _template_options(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        options = {
            "add_generation_prompt": not variables.get("continue_final_message"),
            **variables,
        }
        if self._is_mistral:
            del options["add_generation_prompt"]  # it writes nothing, and transformers 4 refuses it
        return options

    @property
    def _is_mistral(self) -> bool:
        """mistral-common turns messages into tokens with code of its own, and has no template."""
        return hasattr(getattr(self.tokenizer, "tokenizer", None), "instruct_tokenizer")


def engine_names() -> list[str]:
    """As the command line has them. No engine is imported."""
    modules = pkgutil.iter_modules(import_module(_ADAPTERS).__path__)
    return sorted({each.name.replace("_", ".") for each in modules if each.name[0] != "_"})


def backend_class(name: str) -> type[Backend]:
    cls: type[Backend] = import_module(f"{_ADAPTERS}.{name.replace('.', '_')}")._Backend
    return cls


def backend_for(model: Any, tokenizer: Any = None) -> Backend:
    """The engine of the first adapter that handles the model.

    Only those are asked whose engine defines a base class of it, so no other engine is imported.
    """
    plain = getattr(model, "_orig_mod", model)  # what `torch.compile` wrapped
    names = {_PACKAGES.get(name, name.replace(".", "_")): name for name in engine_names()}
    packages = dict.fromkeys(cls.__module__.partition(".")[0] for cls in type(plain).__mro__)
    asked = [backend_class(names[package]) for package in packages if package in names]
    if not asked:
        raise TypeError(
            f"expected a loaded model of one of these engines: {', '.join(names.values())}; "
            f"not a {type(model).__name__}"
        )
    # If none handles it, the first one's constructor says what it expected.
    return next((cls for cls in asked if cls.handles(model)), asked[0])(model, tokenizer)


def as_prompt(model: Any, tokenizer: Any, text: str) -> str | Messages:
    """A user's message if the model has a chat template, and else the text itself."""
    is_chat = backend_for(model, tokenizer).has_chat_template
    return [{"role": "user", "content": text}] if is_chat else text


@contextmanager
def importing(package: str, distribution: str) -> Iterator[None]:
    """Around an adapter's imports: if its engine is missing, says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"{distribution} is not installed; install it with: pip install {distribution}",
            name=package,
        ) from None


@contextmanager
def loading(name: str, hint: str = _HUB_OR_FOLDER) -> Iterator[None]:
    """The Hub, the weights and the configuration each fail in their own way; this is one way."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load the model {name}: {reason}\n{hint}") from error
