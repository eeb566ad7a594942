"""What several adapters have in common."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from transformers_cfg._chat.sources import template_of
from transformers_cfg._runtime.backend import Backend, Messages

_HUB_OR_FOLDER = "Give the name of a text-generation model on the Hugging Face Hub, or its folder."


class TokenizerBackend(Backend):
    """A backend whose model has a Hugging Face tokenizer."""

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

    def chat_template(self, variables: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return template_of(self.tokenizer, self.vocabulary, self._template_options(variables))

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
        """Whether this is mistral-common, which encodes messages by code and has no template."""
        return hasattr(getattr(self.tokenizer, "tokenizer", None), "instruct_tokenizer")


@contextmanager
def importing(package: str, distribution: str) -> Iterator[None]:
    """A block for an adapter's imports, which says how to install a missing engine."""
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
    """A block for loading a model, which turns each of its many errors into one `ValueError`."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load the model {name}: {reason}\n{hint}") from error
