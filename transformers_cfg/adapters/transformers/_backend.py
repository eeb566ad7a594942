"""The backend through which `transformers_cfg.generate` runs a model of transformers."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoProcessor,
    AutoTokenizer,
    BatchFeature,
    LogitsProcessorList,
    ProcessorMixin,
    StoppingCriteria,
    StoppingCriteriaList,
)

from transformers_cfg._errors import warn
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._runtime.backend import Messages, Prompt, Request
from transformers_cfg._runtime.devices import check_device, seeded, thread_settings, watching
from transformers_cfg._runtime.outputs import Output, Streamer
from transformers_cfg._tokens.vocabulary import Vocabulary, end_tokens, token_ids
from transformers_cfg.adapters._shared import TokenizerBackend, loading

from ._jump_forward import JumpForwardLoop, rope_settings, why_not_jump_forward
from ._media import check_part, process
from ._processors import MaskingProcessor

_LOADED: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

_RESULTS = (
    *("output_scores", "output_logits", "output_attentions", "output_hidden_states"),
    "return_dict_in_generate",
)
_REFUSED = {
    **dict.fromkeys(_RESULTS, "it returns only texts, so use attach and model.generate"),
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
    has_beams = has_jump_forward = shows_logits = True
    refused_options = _REFUSED

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(
                f"a {type(model).__name__} cannot generate; load the model with "
                "AutoModelForCausalLM or AutoModelForSeq2SeqLM, or give a pipeline's .model"
            )
        self._model = model
        self._is_tokenizer_given = tokenizer is not None
        self._processor = tokenizer if isinstance(tokenizer, ProcessorMixin) else None
        if tokenizer is None:
            tokenizer = _loaded_beside(model, AutoTokenizer, "tokenizer")
        self.tokenizer = getattr(self._processor, "tokenizer", tokenizer)
        ends = end_tokens(self.tokenizer, model.generation_config.eos_token_id)
        self.vocabulary = Vocabulary.from_tokenizer(self.tokenizer, ends)

    @staticmethod
    def handles(model: Any) -> bool:
        return hasattr(model, "generate") and hasattr(model, "generation_config")

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        check_device(device)
        shared = {key: options[key] for key in _WHERE_FROM & options.keys()}
        with loading(name):
            has_encoder = AutoConfig.from_pretrained(name, **shared).is_encoder_decoder
            loader: Any = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
            tokenizer = AutoTokenizer.from_pretrained(name, **shared)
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

    def run(self, request: Request) -> None:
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
        if not any(output.inputs for output in request.outputs):
            self._write(request)
            return
        for group in request.groups:  # each model has its own way to put media into a batch
            self._write(replace(request, outputs=group))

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

    def _write(self, request: Request) -> None:
        options = dict(request.options)
        firsts = [group[0] for group in request.groups]
        inputs = self._inputs(firsts)
        start = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
        processors = LogitsProcessorList(options.pop("logits_processor", None) or ())
        processors.extend(watching(request.watch))
        rows = None
        if constraint := _constraint(firsts):
            budget = None if callable(constraint) else request.budget
            rows = RowMasks(constraint, self.vocabulary, prompt_length=start, max_new_tokens=budget)
            processors.append(MaskingProcessor(rows))  # last, so that nothing undoes its masks

        has_beams = request.sampling.num_beams > 1
        if self._skips(request):
            end = self.vocabulary.eos_token_ids[0]
            options["custom_generate"] = JumpForwardLoop(request.outputs, self.encode_text, end)
        elif not has_beams:
            options["streamer"] = listener = _Listener(request.outputs)
            criteria = options.get("stopping_criteria") or ()
            options["stopping_criteria"] = StoppingCriteriaList([*criteria, listener])
        options.update(self._settings(request), logits_processor=processors)
        with seeded(request.sampling, self._model.device, firsts[0].index):
            sequences = self._model.generate(**inputs, **options)
        if has_beams:
            beams, copies = sequences[:, start:].tolist(), request.sampling.num_return_sequences
            chosen = rows.replace_unfinished_beams(beams, copies) if rows else range(len(beams))
            for output, row in zip(request.outputs, chosen, strict=True):
                output.add(beams[row])

    def _skips(self, request: Request) -> bool:
        has_grammar = any(isinstance(output.constraint, Grammar) for output in request.outputs)
        if request.forced_text is False or request.watch or not has_grammar:
            return False
        reason = why_not_jump_forward(self._model, request)
        if reason and request.forced_text:
            raise ValueError(f"cannot skip forced text: {reason}; leave out forced_text")
        return reason is None

    def _settings(self, request: Request) -> dict[str, Any]:
        """All settings that our options decide, so that the model's own defaults do not count."""
        sampling = request.sampling
        return {
            "max_new_tokens": request.max_new_tokens,
            "max_length": None,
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


class _Listener(Streamer, StoppingCriteria):
    """A streamer that feeds the outputs, and a stopping criterion for those that are finished."""

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        return torch.tensor([output.finished for output in self.outputs], device=input_ids.device)


def _constraint(outputs: list[Output]) -> Any:
    """The outputs' constraints as `RowMasks` takes them, or None if all text is free."""
    constraints = [output.constraint for output in outputs]
    if callable(constraints[0]):
        return constraints[0]
    return constraints if any(constraints) else None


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
