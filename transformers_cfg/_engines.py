"""What `generate` needs from an engine, and how it finds the adapter for a model.

An adapter is a module of `transformers_cfg.adapters` that is named after its engine's package and
has a subclass of `Engine` called `_Engine`. Nothing else lists the engines.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the command line lists the engines, and must start quickly
    from ._outputs import Output
    from ._sampling import Sampling
    from ._vocabulary import Vocabulary

Messages = Sequence[Mapping[str, Any]]

_ADAPTERS = "transformers_cfg.adapters"
_HUB_OR_FOLDER = "Give the name of a text-generation model on the Hugging Face Hub, or its folder."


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


class Engine(ABC):
    """A model as `generate` sees it, for the length of one call."""

    vocabulary: Vocabulary
    has_beams = False
    skips_forced_text = False
    shows_logits = False

    @abstractmethod
    def __init__(self, model: Any, tokenizer: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        """The model of this name or path, and the `tokenizer` to give `generate`."""

    @property
    @abstractmethod
    def has_chat_template(self) -> bool: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """A prompt, with the special tokens that the model expects around it."""

    @abstractmethod
    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """Messages through the chat template, up to where the assistant's answer begins."""

    @abstractmethod
    def room_after(self, prompt_length: int) -> int | None:
        """How many new tokens the context can hold; None for any number."""

    @abstractmethod
    def run(self, request: Request) -> None:
        """Adds tokens to each output until it is finished. Adding may raise, to end the run."""


class TokenizerEngine(Engine):
    """An engine that has a Hugging Face tokenizer."""

    tokenizer: Any

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(self.tokenizer, "chat_template", None))

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text)
        start = self.tokenizer.bos_token_id
        return ids if ids or start is None else [start]

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        opens_answer = not variables.get("continue_final_message")
        options = {"add_generation_prompt": opens_answer, **variables}
        encoded = self.tokenizer.apply_chat_template(list(messages), return_dict=True, **options)
        return list(encoded["input_ids"])


def engine_names() -> list[str]:
    """As the command line has them. No engine is imported."""
    modules = pkgutil.iter_modules(import_module(_ADAPTERS).__path__)
    return sorted({each.name.replace("_", ".") for each in modules if each.name[0] != "_"})


def engine_class(name: str) -> type[Engine]:
    cls: type[Engine] = import_module(f"{_ADAPTERS}.{name.replace('.', '_')}")._Engine
    return cls


def engine_for(model: Any, tokenizer: Any = None) -> Engine:
    """The adapter that is named after the package of the model's class, or of a base class."""
    plain = getattr(model, "_orig_mod", model)  # what `torch.compile` wrapped
    names = engine_names()
    for cls in type(plain).__mro__:
        package = cls.__module__.partition(".")[0]
        for name in (package.replace("_", "."), package.partition("_")[0]):
            if name in names and package != __package__:
                return engine_class(name)(model, tokenizer)
    raise TypeError(
        f"expected a loaded model of one of these engines: {', '.join(names)}; "
        f"not a {type(model).__name__}"
    )


def as_prompt(model: Any, tokenizer: Any, text: str) -> str | Messages:
    """A user's message if the model has a chat template, and else the text itself."""
    is_chat = engine_for(model, tokenizer).has_chat_template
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
def loading(name: str, cure: str = _HUB_OR_FOLDER) -> Iterator[None]:
    """The Hub, the weights and the configuration each fail in their own way; this is one way."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load the model {name}: {reason}\n{cure}") from error
