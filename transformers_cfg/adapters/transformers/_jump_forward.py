"""Jump-forward decoding for transformers: the model reads forced text in one forward pass."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from transformers.integrations.fsdp import is_fsdp_managed_module

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output

# The options that only change scores or end the text, and so mean the same in this loop.
_SUPPORTED_OPTIONS = {
    *("repetition_penalty", "no_repeat_ngram_size", "min_new_tokens", "min_length"),
    *("min_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "renormalize_logits"),
    *("bad_words_ids", "suppress_tokens", "sequence_bias", "stopping_criteria", "max_time"),
}
# Settings of a model's generation config that `generate` replaces, or that leave the loop alone.
_SUPPORTED_SETTINGS = _SUPPORTED_OPTIONS | {
    *("do_sample", "temperature", "top_k", "top_p", "top_h", "num_beams", "num_return_sequences"),
    *("max_length", "max_new_tokens", "early_stopping", "length_penalty", "low_memory"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id", "begin_suppress_tokens"),
    *("encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "remove_invalid_values"),
    *("output_scores", "output_logits", "output_attentions", "output_hidden_states"),
    *("return_dict_in_generate", "use_cache", "cache_implementation", "disable_compile"),
    *("num_beam_groups", "num_assistant_tokens", "num_assistant_tokens_schedule"),
    *("assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind"),
    *("transformers_version", "_from_model_config"),
}
# The methods through which a model changes what its own loop does at each step.
_LOOP_METHODS = (
    *("generate", "_sample", "_prefill", "prepare_inputs_for_generation"),
    *("_update_model_kwargs_for_generation", "_prepare_position_ids_for_generation"),
)
# These override one of them only for images, or for the long context that is ruled out below.
_MODELS_WITH_SAFE_OVERRIDES = tuple(
    f"transformers.models.{name}." for name in ("gemma3", "gemma4", "llava", "mistral3", "phi3")
)
# The PEFT methods that only change weights.
_WEIGHT_ADAPTERS = {"LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT", "BOFT", "VERA", "LN_TUNING"}
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_CACHE_NAMES = {"cache", "past_key_values"}  # transformers 5 renamed it


def why_not_jump_forward(model: Any, request: Request) -> str | None:
    """Why this loop is not known to compute what the model's own would, or None if it is."""
    if request.sampling.num_beams > 1:
        return "beam search compares its beams token by token"
    if any(output.inputs for output in request.outputs):
        return "a prompt with media needs the usual loop"
    if others := request.options.keys() - _SUPPORTED_OPTIONS:
        return f"{min(others)} needs the usual loop"
    return (
        _why_not_settings(model.generation_config)
        or _why_not_wrapper(model)
        or _why_not_model(_unwrapped(model))
    )


def _why_not_settings(settings: Any) -> str | None:
    if settings.cache_implementation not in (None, "dynamic", "hybrid"):
        return f"this model is set to a {settings.cache_implementation} cache"
    changed = {name for name, value in settings.to_diff_dict().items() if value}
    if others := (changed & vars(GenerationConfig()).keys()) - _SUPPORTED_SETTINGS:
        return f"this model is set to {min(others)}, which needs the usual loop"
    return None


def _why_not_wrapper(model: Any) -> str | None:
    if is_deepspeed_zero3_enabled() or is_fsdp_managed_module(_unwrapped(model)):
        return "the ranks of a sharded model must all make the same forward passes"
    if config := getattr(model, "active_peft_config", None):
        is_activated = getattr(config, "alora_invocation_tokens", None)
        if config.peft_type.value not in _WEIGHT_ADAPTERS or is_activated:
            return f"PEFT's {config.peft_type.value} adapter takes part in the usual loop"
    return None


def _why_not_model(model: Any) -> str | None:
    for name in _LOOP_METHODS:
        if hasattr(GenerationMixin, name):
            own = inspect.unwrap(getattr(model, name))
            usual = inspect.unwrap(getattr(GenerationMixin, name))
            is_usual = getattr(own, "__func__", own) is usual
            if not (
                is_usual or getattr(own, "__module__", "").startswith(_MODELS_WITH_SAFE_OVERRIDES)
            ):
                return f"this model has its own {name}"
    layers = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if not model._supports_default_dynamic_cache() or not _ATTENTION.issuperset(layers):
        return "this model's recurrent state takes one token at a time"
    is_remote = type(model).__module__.startswith("transformers_modules")
    if is_remote or not _parameters(model) & _CACHE_NAMES:
        return "this model has its own way of caching"
    rope = rope_settings(model.config)
    if "longrope" in rope.values() or "mrope_section" in rope:
        return "this model counts positions in its own way"
    return None


def rope_settings(config: Any) -> Mapping[str, Any]:
    """The settings of rotary positions, under their name in transformers 4 or 5."""
    return getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}


class JumpForwardLoop:
    """A decoding loop for `generate(custom_generate=...)`, which resolves settings and processors.

    Each row has a queue of forced tokens. The model is asked only when some row's is empty, and
    then reads all the tokens that it has missed. So a row's text does not depend on its batch.
    """

    def __init__(self, outputs: list[Output], encode: Callable[[str], list[int]], pad: int) -> None:
        self._outputs, self._encode, self._pad = outputs, encode, pad
        self._queues: list[deque[int]] = [deque() for _ in outputs]

    def __call__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> torch.Tensor:
        next_logits = _Reader(model, model_kwargs)
        while not all(output.finished for output in self._outputs):
            known = [self._known_token(row) for row in range(len(self._outputs))]
            scores, chosen = None, [self._pad] * len(known)
            if None in known:
                scores = logits_processor(input_ids, next_logits(input_ids))
                if generation_config.do_sample:
                    chosen = torch.multinomial(scores.softmax(-1), 1)[:, 0].tolist()
                else:
                    chosen = scores.argmax(-1).tolist()
            tokens = [own if t is None else t for t, own in zip(known, chosen, strict=True)]
            input_ids = torch.cat([input_ids, input_ids.new_tensor(tokens)[:, None]], 1)
            stops = stopping_criteria(input_ids, scores).tolist()
            for output, token, stop in zip(self._outputs, tokens, stops, strict=True):
                output.add([token])
                if stop:
                    output.close()
        return input_ids

    def _known_token(self, row: int) -> int | None:
        output, queue = self._outputs[row], self._queues[row]
        if output.finished:
            return self._pad
        if not queue:
            queue.extend(output.forced_tokens(self._encode))
        return queue.popleft() if queue else None


class _Reader:
    """The model with its cache, which is run on the tokens that the cache does not have yet."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        self._model, self._arguments = model, arguments
        self._parameters = _parameters(model)
        self._cache_name = min(self._parameters & _CACHE_NAMES)
        self._cache = arguments.get(self._cache_name)
        self._read = 0

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        new, mask = ids[:, self._read :], self._arguments.get("attention_mask")
        if self._model.config.is_encoder_decoder:
            encoded = self._arguments["encoder_outputs"]
            inputs = {"decoder_input_ids": new, "encoder_outputs": encoded, "attention_mask": mask}
        else:
            mask = torch.ones_like(ids) if mask is None else mask
            mask = torch.nn.functional.pad(mask, (0, ids.shape[1] - mask.shape[1]), value=1)
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, self._read :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            inputs = {"input_ids": new, "attention_mask": mask}
            inputs |= {name: optional[name] for name in optional.keys() & self._parameters}
        inputs[self._cache_name] = self._cache
        result = self._model(**inputs, use_cache=True, return_dict=True)
        self._cache, self._read = result[self._cache_name], ids.shape[1]
        logits: torch.Tensor = result.logits[:, -1].to(ids.device, torch.float32)
        return logits


def _parameters(model: Any) -> set[str]:
    return set(inspect.signature(_unwrapped(model).forward).parameters)


def _unwrapped(model: Any) -> Any:
    """The model inside the wrappers of `torch.compile` and PEFT."""
    plain = getattr(model, "_orig_mod", model)
    return plain.get_base_model() if hasattr(plain, "get_base_model") else plain
