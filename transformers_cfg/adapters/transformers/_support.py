"""Which models and options the stepper is known to serve as `model.generate` would."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from transformers.integrations.fsdp import is_fsdp_managed_module

from transformers_cfg._runtime.backend import Request

# The options that only change scores or end the text, and so mean the same in our loops.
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
CACHE_NAMES = {"cache", "past_key_values"}  # transformers 5 renamed it


def why_not_step(model: Any, request: Request) -> str | None:
    """Why the stepper is not known to compute what the model's own loop would; None if it is."""
    if any(output.inputs for output in request.outputs):
        return "a prompt with media needs the model's own loop"
    if others := request.options.keys() - _SUPPORTED_OPTIONS:
        return f"{min(others)} needs the model's own loop"
    has_batch = len(request.outputs) > 1 and request.sampling.num_beams == 1
    is_asked_for = any(
        (
            request.forced_text,
            request.score_choices,
            request.is_healed,
            request.sampling.num_particles,
        )
    )
    if has_batch and request.options.get("stopping_criteria") and not is_asked_for:
        return "stopping_criteria may expect to see the whole batch at each step"
    return why_never_step(model)


def why_never_step(model: Any) -> str | None:
    """The same for any request to this model."""
    return (
        _why_not_settings(model.generation_config)
        or _why_not_wrapper(model)
        or _why_not_model(unwrapped(model))
    )


def _why_not_settings(settings: Any) -> str | None:
    if settings.cache_implementation not in (None, "dynamic", "hybrid"):
        return f"this model is set to a {settings.cache_implementation} cache"
    changed = {name for name, value in settings.to_diff_dict().items() if value}
    if others := (changed & vars(GenerationConfig()).keys()) - _SUPPORTED_SETTINGS:
        return f"this model is set to {min(others)}, which needs the model's own loop"
    return None


def _why_not_wrapper(model: Any) -> str | None:
    if is_deepspeed_zero3_enabled() or is_fsdp_managed_module(unwrapped(model)):
        return "the ranks of a sharded model must all make the same forward passes"
    if config := getattr(model, "active_peft_config", None):
        is_activated = getattr(config, "alora_invocation_tokens", None)
        if config.peft_type.value not in _WEIGHT_ADAPTERS or is_activated:
            return f"PEFT's {config.peft_type.value} adapter takes part in the model's own loop"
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
    if model.config.model_type == "fsmt":
        return "with a cache, this model's attention is causal only for one token at a time"
    is_remote = type(model).__module__.startswith("transformers_modules")
    if is_remote or not forward_parameters(model) & CACHE_NAMES:
        return "this model has its own way of caching"
    rope = rope_settings(model.config)
    if "longrope" in rope.values() or "mrope_section" in rope:
        return "this model counts positions in its own way"
    return None


def takes_any_mask(model: Any, length: int) -> bool:
    """Whether a mask of ours alone decides what each token sees, in a text of this length."""
    config = model.config.get_text_config()
    return bool(
        unwrapped(model).is_backend_compatible()
        and config._attn_implementation in ("sdpa", "eager")
        and length <= (getattr(config, "sliding_window", None) or length)
    )


def rope_settings(config: Any) -> Mapping[str, Any]:
    """The settings of rotary positions, under their name in transformers 4 or 5."""
    return getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}


def forward_parameters(model: Any) -> set[str]:
    return set(inspect.signature(unwrapped(model).forward).parameters)


def input_device(model: Any) -> torch.device:
    """Where a model's inputs go. `model.device` is "meta" if its first weight is offloaded."""
    device: torch.device = model.device
    if device.type != "meta":
        return device
    hooks = (getattr(module, "_hf_hook", None) for module in model.modules())  # accelerate's
    places = (getattr(hook, "execution_device", None) for hook in hooks)
    return torch.device(next((place for place in places if place is not None), device))


def unwrapped(model: Any) -> Any:
    """The model inside the wrappers of `torch.compile` and PEFT."""
    plain = getattr(model, "_orig_mod", model)
    return plain.get_base_model() if hasattr(plain, "get_base_model") else plain
