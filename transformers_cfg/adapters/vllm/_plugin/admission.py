"""What the front end does with a request that has `structured_outputs`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from vllm.exceptions import VLLMValidationError

from transformers_cfg._errors import GrammarError
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._runtime.call_stack import caller_variables
from transformers_cfg._runtime.clients import for_a_client

from .._model_config import for_request, vocabulary_of
from .grammars import JSON_OPTIONS, grammar_for

# An engine that was started without the plugin does not know this name, and so fails the request.
BACKEND = "transformers_cfg"


def validating(original: Callable[..., None]) -> Callable[..., None]:
    """vLLM's own checks of a request's fields, without those of its backends.

    A server leaves the grammar to the engine, which reads it once and off the HTTP loop. An `LLM`
    raises nothing for the engine's errors, so there it is read at once.
    """

    def validate(params: Any, model_config: Any, settings: Any, tokenizer: Any) -> None:
        fields = params.structured_outputs
        if settings is None or fields is None:
            return
        fields._backend = None
        original(params, model_config, SimpleNamespace(backend="xgrammar"), tokenizer)
        fields._backend = BACKEND
        if any(caller_variables("vllm.v1.engine.llm_engine", "add_request")):
            whole = vocabulary_of(model_config)
            vocabulary = for_request(whole, params.stop_token_ids, params.detokenize)
            try:
                grammar = grammar_for(fields, settings, whole)
                Matcher(grammar, vocabulary, max_new_tokens=limit_of(params))
            except GrammarError as error:
                raise VLLMValidationError(for_a_client(error)) from None

    return validate


def refusing_lost_options(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A parser's conversion of `structured_outputs`, or of a request with them, to a part of its
    own grammar. The conversion drops the options.
    """

    def convert(source: Any) -> Any:
        fields = getattr(source, "structured_outputs", source)
        for name in (*JSON_OPTIONS, "whitespace_pattern"):
            if getattr(fields, name, None) not in (None, False):
                raise VLLMValidationError(
                    f"{name} cannot be enforced here, since vLLM puts the grammar into one of its "
                    "own, for the tools or the model's chat format; leave it out"
                )
        return original(source)

    return convert


def refusing_streamed_input(original: Callable[[Any], None]) -> Any:
    """vLLM's check of a prompt that comes in chunks, whose answers would share one state."""

    def validate(params: Any) -> None:
        original(params)
        if params.structured_outputs is not None:
            raise VLLMValidationError(
                "structured_outputs cannot go with streaming input, since vLLM does not start the "
                "grammar again for each chunk; make a request for each answer"
            )

    return staticmethod(validate)


def limit_of(params: Any) -> int | None:
    """A request's `max_tokens`, or None if it only does the prefill for another engine."""
    transfer = (params.extra_args or {}).get("kv_transfer_params")
    is_prefill = isinstance(transfer, dict) and transfer.get("do_remote_decode")
    return None if is_prefill else params.max_tokens
