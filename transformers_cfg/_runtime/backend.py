"""The interface between `generate` and an inference engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from transformers_cfg._tokens.text import spelling_of, text_of

if TYPE_CHECKING:  # the command line lists the engines, and must start quickly
    from transformers_cfg._tokens.vocabulary import Vocabulary

    from .outputs import Output
    from .sampling import Sampling
    from .stepper import Stepper

Messages = Sequence[Mapping[str, Any]]
Check = Callable[[str, bool], float]  # takes a text and whether it is final, and gives a weight


@dataclass(frozen=True)
class Prompt:
    """What the model reads before it generates."""

    ids: list[int]
    inputs: Mapping[str, Any] = field(default_factory=dict)  # tensors of images and audio
    # With token healing, the end of the prompt that `ids` lacks, and that the model writes again.
    healed: str | None = None


@dataclass(frozen=True)
class Request:
    """One batch of a call of `generate`, with its options checked."""

    outputs: list[Output]  # `sampling.num_return_sequences` in a row for each prompt
    sampling: Sampling
    max_new_tokens: int  # fits the context after every prompt
    budget: int | None = None  # the same number, or None if the token budget is off
    forced_text: bool | None = None  # whether to use jump-forward decoding; None for "if possible"
    logprobs: int | None = None  # how many of the likeliest tokens to report; None for no scores
    on_step: Callable[[], None] = lambda: None  # a search calls it at each step; it may raise
    # The engine's own options. It must raise for one that it does not know.
    options: dict[str, Any] = field(default_factory=dict)
    only_scores: bool = False  # whether a stepper only scores given text, and generates none
    score_choices: bool = False
    check: Check | None = None  # the user's judge of each particle

    @property
    def is_healed(self) -> bool:
        return any(output.is_healed for output in self.outputs)

    @property
    def may_jump(self) -> bool:
        """Whether there is a grammar whose forced text may be skipped."""
        constraints = (output.constraint for output in self.outputs)
        return self.forced_text is not False and any(c and not callable(c) for c in constraints)

    @property
    def groups(self) -> list[list[Output]]:
        """The outputs of each prompt."""
        size = self.sampling.num_return_sequences
        return [self.outputs[start : start + size] for start in range(0, len(self.outputs), size)]


class Backend(ABC):
    """An engine's `model` and `tokenizer` as `generate` sees them, for the length of one call.

    To add an engine, implement the four abstract methods and call `register_backend`. `run` must
    honour `request.sampling`, and raise a `ValueError` for what it cannot do and for any of
    `request.options` that it does not know. Under a grammar, each token is checked on its way
    out, and a forbidden one raises a `RuntimeError`.

    >>> class Lowest:
    ...     "A model that always takes the lowest token that it may."
    >>> @register_backend
    ... class LowestBackend(Backend):
    ...     @staticmethod
    ...     def handles(model):
    ...         return isinstance(model, Lowest)
    ...     def __init__(self, model, tokenizer):
    ...         self.vocabulary = Vocabulary([bytes([n]) for n in range(256)] + [None], 256)
    ...     def encode(self, text):
    ...         return list(text.encode())
    ...     def run(self, request):
    ...         for output in request.outputs:
    ...             state = output.start()
    ...             while not output.finished:
    ...                 token = min(state.allowed_tokens())
    ...                 state.advance(token)
    ...                 output.add([token])
    >>> generate(Lowest(), "Go.", Grammar.from_regex("[a-z][5-9]"))[0].text
    'a5'
    """

    vocabulary: Vocabulary
    can_step = False  # whether it has a `stepper`
    has_encoder = False  # whether a prompt goes to an encoder, apart from the text after it
    batch_size: int | None = None  # the default for how many prompts a request has; None for all
    run_has_beams = False
    run_has_scores = False  # whether `run` calls `output.observe` before each token
    # The engine's own options that `generate` cannot honour, and what to do instead.
    refused_options: Mapping[str, str] = {}

    @staticmethod
    @abstractmethod
    def handles(model: Any) -> bool:
        """Whether this is a model of the engine."""

    @abstractmethod
    def __init__(self, model: Any, tokenizer: Any) -> None:
        """Sets `vocabulary`. `tokenizer` is what the caller gave, or None."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The tokens of a prompt, with the special tokens that the model expects around it."""

    @abstractmethod
    def run(self, request: Request) -> None:
        """Adds tokens to each output until it is finished. Adding may raise, to end the run."""

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        """The model for the shared decoding loops. A prompt may grow into `rows_each` rows."""
        raise NotImplementedError

    def why_not_step(self, request: Request) -> str | None:
        """Why `stepper` cannot serve a request, which then goes to `run`; None if it can."""
        if not self.can_step:
            return "this engine does not give its logits"
        if request.options:
            return f"the option {min(request.options)} needs the engine's own loop"
        return None

    def prefers_stepping(self, request: Request) -> bool:
        """Whether to use `stepper` for a request that `run` could serve too."""
        return request.may_jump

    def beam_defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """The model's own `length_penalty` and `early_stopping`, if it has them."""
        return {}

    def room_after(self, prompt_length: int) -> int | None:
        """How many new tokens the context can hold; None for any number."""
        return None

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        """The model of this name or path and its `tokenizer`, for the command line."""
        raise ValueError("this engine cannot load a model by name; give its Backend a load method")

    @property
    def has_chat_template(self) -> bool:
        """Whether `encode_chat` is implemented for this model."""
        return False

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """The tokens of messages in the chat template, up to where the answer begins."""
        raise NotImplementedError

    def chat_template(self, variables: Mapping[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        """The template that `encode_chat` uses and all its variables, to derive the format from."""
        return None

    @property
    def keeps_text_apart(self) -> bool:
        """Whether `encode_chat` itself never reads a message's text as a special token."""
        return False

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
