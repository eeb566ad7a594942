"""The backend through which `transformers_cfg.generate` runs a model of transformers."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoProcessor,
    AutoTokenizer,
    BatchFeature,
    ProcessorMixin,
)

from transformers_cfg._errors import warn
from transformers_cfg._runtime.backend import Messages, Prompt, Request
from transformers_cfg._runtime.devices import check_device, thread_settings
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Stepper
from transformers_cfg._tokens.vocabulary import Vocabulary, end_tokens, token_ids
from transformers_cfg.adapters._shared import TokenizerBackend, loading

from ._media import check_part, process
from ._own_loops import run_in_generate
from ._stepper import TransformersStepper
from ._support import rope_settings, why_not_step

_LOADED: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

_RESULTS = (
    *("output_scores", "output_logits", "output_attentions", "output_hidden_states"),
    "return_dict_in_generate",
)
_REFUSED = {
    **dict.fromkeys(_RESULTS, "give logprobs, or use attach and model.generate"),
    "assistant_tokenizer": "use an assistant with the model's own tokenizer",
    "custom_generate": "use transformers_cfg.attach",
    "eos_token_id": "set it in model.generation_config",
    "forced_bos_token_id": "set it in model.generation_config",
    "forced_eos_token_id": "the grammar decides where the text ends",
    "max_length": "use max_new_tokens",
    "stop_strings": "use stop",
    "streamer": "use transformers_cfg.stream",
}
# The options of a model's loader that its configuration and its tokenizer need too.
_WHERE_FROM = {
    "cache_dir",
    "local_files_only",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
}


class _Backend(TokenizerBackend):
    can_step = run_has_beams = run_has_scores = True
    batch_size = 32
    refused_options = _REFUSED

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not _Backend.handles(model):
            raise TypeError(
                f"a {type(model).__name__} cannot generate; load the model with "
                "AutoModelForCausalLM or AutoModelForSeq2SeqLM, or give a pipeline's .model"
            )
        self._model, self.has_encoder = model, model.config.is_encoder_decoder
        self._is_tokenizer_given = tokenizer is not None
        self._processor = tokenizer if isinstance(tokenizer, ProcessorMixin) else None
        if tokenizer is None:
            tokenizer = _loaded_beside(model, AutoTokenizer, "tokenizer")
        self.tokenizer = getattr(self._processor, "tokenizer", tokenizer)
        ends = end_tokens(self.tokenizer, model.generation_config.eos_token_id)
        self.vocabulary = Vocabulary.from_tokenizer(self.tokenizer, ends)

    def beam_defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        configs = self._model.generation_config, options.get("generation_config")
        return {k: v for each in configs if each for k, v in each.to_diff_dict().items()}

    @staticmethod
    def handles(model: Any) -> bool:
        return hasattr(model, "generate") and hasattr(model, "generation_config")

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        check_device(device)
        shared = {key: options[key] for key in _WHERE_FROM & options.keys()}
        with loading(name):
            loader, tokenizer_loader = _loaders_for(AutoConfig.from_pretrained(name, **shared))
            tokenizer = tokenizer_loader.from_pretrained(name, **shared)
            return loader.from_pretrained(name, **{"device_map": device, **options}), tokenizer

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(self._processor, "chat_template", None)) or super().has_chat_template

    def check_media(self, part: Mapping[str, Any], place: str) -> None:
        if self._processor is None and not self._is_tokenizer_given:
            self._processor = _loaded_beside(self._model, AutoProcessor, "processor")
        if not isinstance(self._processor, ProcessorMixin):
            raise ValueError(
                f"{place} has the type {part.get('type')!r}, which a tokenizer cannot read; if "
                "the model can, pass its processor as tokenizer="
            )
        check_part(self._processor, part, place)

    def encode_media(self, messages: Messages, variables: Mapping[str, Any]) -> Prompt:
        options = self._template_options(variables)
        options.setdefault("chat_template", self.tokenizer.chat_template)
        return process(self._processor, messages, options)

    def _template_options(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The chat template's options. A processor's template goes before its tokenizer's."""
        options = super()._template_options(variables)
        if template := getattr(self._processor, "chat_template", None):
            named = template if isinstance(template, Mapping) else {"default": template}
            wanted = options.get("chat_template") or "default"
            options["chat_template"] = named.get(wanted, wanted)
        return options

    def thread_settings(self) -> AbstractContextManager[Any]:
        return thread_settings(self._model.device)

    def room_after(self, prompt_length: int) -> int | None:
        peft_config = getattr(self._model, "active_peft_config", None)
        prompt_length += getattr(peft_config, "num_virtual_tokens", None) or 0
        config = self._model.config.get_text_config()
        positions = getattr(config, "max_position_embeddings", None)
        if not positions or positions < 0:
            return None
        if self._model.config.is_encoder_decoder:
            fits = prompt_length <= positions
            return int(positions - (len(self._decoder_prompt()) if fits else prompt_length - 1))
        rope = rope_settings(config)
        # Some configurations, such as Llama 3's, give the length that is stretched already.
        if (rope.get("original_max_position_embeddings") or positions) >= positions:
            positions *= rope.get("factor") or 1
        return int(positions) - prompt_length

    def why_not_step(self, request: Request) -> str | None:
        return why_not_step(self._model, request)

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        self._check(request)
        return TransformersStepper(self._model, *self._arguments(request), request)

    def run(self, request: Request) -> None:
        self._check(request)
        # Each model has its own way to put media into a batch.
        has_media = any(output.inputs for output in request.outputs)
        for outputs in request.groups if has_media else [request.outputs]:
            part = replace(request, outputs=outputs)
            run_in_generate(self._model, part, self.encode_text, *self._arguments(part))

    def _check(self, request: Request) -> None:
        if request.options.get("cache_implementation") == "paged":
            raise ValueError("the paged cache runs no logits processors; choose another")
        for config in (request.options.get("generation_config"), self._model.generation_config):
            for name in ("grammar", "prefix_allowed_tokens_cls"):
                if getattr(config, name, None) is not None:
                    raise ValueError(
                        f"generate does not read {name} from a generation config; take it out "
                        "there, and give it as the argument grammar"
                    )
        self._warn_of_overridden_settings(request)

    def _warn_of_overridden_settings(self, request: Request) -> None:
        config = request.options.get("generation_config")
        if config is None or config is self._model.generation_config:
            return
        given, settings = config.to_diff_dict(), self._settings(request)
        del settings["pad_token_id"], settings["eos_token_id"]
        if names := [name for name, value in settings.items() if given.get(name, value) != value]:
            warn(
                f"generate does not read {', '.join(names)} from generation_config; give them as "
                "options, or use attach and model.generate"
            )

    def _arguments(self, request: Request) -> tuple[Mapping[str, Any], dict[str, Any]]:
        """The inputs and the options for `model.generate`."""
        firsts = [group[0] for group in request.groups]
        return self._inputs(firsts), request.options | self._settings(request)

    def _settings(self, request: Request) -> dict[str, Any]:
        """All settings that our options decide, so that the model's own defaults do not count."""
        sampling = request.sampling
        of_beams = {
            "length_penalty": sampling.length_penalty,
            "early_stopping": sampling.early_stopping,
        }
        return {
            **(of_beams if sampling.num_beams > 1 else {}),
            "max_new_tokens": request.max_new_tokens,
            "max_length": None,
            **({"min_length": 0, "min_new_tokens": None} if request.only_scores else {}),
            "do_sample": sampling.do_sample,
            "temperature": sampling.temperature,
            "top_k": sampling.top_k or None,
            "top_p": sampling.top_p,
            "num_beams": sampling.num_beams,
            "num_return_sequences": sampling.num_return_sequences,
            "eos_token_id": list(self.vocabulary.eos_token_ids),
            "pad_token_id": self.vocabulary.eos_token_ids[0],
            "forced_bos_token_id": None,  # it is in the decoder's prompt
            "forced_eos_token_id": None,
            **dict.fromkeys(_RESULTS, False),
        }

    def _inputs(self, outputs: list[Output]) -> Mapping[str, Any]:
        prompts = [output.prompt for output in outputs]
        has_encoder = self._model.config.is_encoder_decoder
        width = max(map(len, prompts))
        ids = torch.full((len(prompts), width), self.vocabulary.eos_token_ids[0])
        attention = torch.zeros_like(ids)
        for row, prompt in enumerate(prompts):
            place = slice(len(prompt)) if has_encoder else slice(width - len(prompt), None)
            ids[row, place], attention[row, place] = torch.tensor(prompt), 1
        inputs = {**outputs[0].inputs, "input_ids": ids, "attention_mask": attention}
        if has_encoder:
            inputs["decoder_input_ids"] = torch.tensor([self._decoder_prompt()] * len(prompts))
        # This changes the type of floating-point tensors alone.
        return dict(BatchFeature(inputs).to(self._model.device, dtype=self._model.dtype))

    def _decoder_prompt(self) -> list[int]:
        config = self._model.generation_config
        start = token_ids(config.decoder_start_token_id) or token_ids(config.bos_token_id)
        return [*start[:1], *token_ids(config.forced_bos_token_id)]


def _loaders_for(config: Any) -> tuple[Any, Any]:
    """The classes that load a model, and its tokenizer or its processor."""
    if config.is_encoder_decoder:
        return AutoModelForSeq2SeqLM, AutoTokenizer
    # A model that loads either way goes without its processor, which needs more packages.
    kind = type(config)
    if kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and kind not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText, AutoProcessor
    return AutoModelForCausalLM, AutoTokenizer


def _loaded_beside(model: Any, loader: Any, what: str) -> Any:
    """The tokenizer or processor from where the model came from. It lives as long as the model."""
    loaded = _LOADED.setdefault(model, {})
    if loader not in loaded:
        name = getattr(model, "name_or_path", "")
        try:
            if not name:
                raise OSError("it was not loaded by name")
            loaded[loader] = loader.from_pretrained(name)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"cannot find this model's {what} ({reason}); pass it as tokenizer="
            ) from None
    return loaded[loader]
