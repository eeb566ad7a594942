"""transformers behind `transformers_cfg.generate`. Its processors are in the package itself."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
)

from transformers_cfg._devices import check_device, seeded, watching
from transformers_cfg._engines import Request, TokenizerEngine, loading
from transformers_cfg._grammar import Grammar
from transformers_cfg._outputs import Output, Streamer
from transformers_cfg._processors import MaskingProcessor
from transformers_cfg._row_masks import RowMasks
from transformers_cfg._vocabulary import Vocabulary, token_ids

from ._skipping import SkippingLoop, rope_settings, why_not_skip

_TOKENIZERS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

# Options of transformers that would bypass the constraint or `generate`, and what to do instead.
_REFUSED = {
    "assistant_tokenizer": "use an assistant with the model's own tokenizer",
    "custom_generate": "use transformers_cfg.attach",
    "eos_token_id": "set it in model.generation_config",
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


class _Engine(TokenizerEngine):
    has_beams = skips_forced_text = shows_logits = True

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not (hasattr(model, "generate") and hasattr(model, "generation_config")):
            raise TypeError(
                f"a {type(model).__name__} cannot generate; load the model with "
                "AutoModelForCausalLM or AutoModelForSeq2SeqLM, or give a pipeline's .model"
            )
        self._model = model
        self.tokenizer = _tokenizer_of(model) if tokenizer is None else tokenizer
        ends = token_ids(model.generation_config.eos_token_id)
        self.vocabulary = Vocabulary.from_tokenizer(self.tokenizer, ends or None)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        check_device(device)
        shared = {key: options[key] for key in _WHERE_FROM & options.keys()}
        with loading(name):
            has_encoder = AutoConfig.from_pretrained(name, **shared).is_encoder_decoder
            loader: Any = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
            tokenizer = AutoTokenizer.from_pretrained(name, **shared)
            return loader.from_pretrained(name, **{"device_map": device, **options}), tokenizer

    def room_after(self, prompt_length: int) -> int | None:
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
        options = dict(request.options)
        for name in _REFUSED.keys() & options.keys():
            raise ValueError(f"generate cannot take {name}; {_REFUSED[name]}")
        if options.get("cache_implementation") == "paged":
            raise ValueError("the paged cache runs no logits processors; choose another")

        firsts = [group[0] for group in request.groups]
        inputs = self._inputs([output.prompt for output in firsts])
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
            options["custom_generate"] = SkippingLoop(request.outputs, self._encode_plainly, end)
        elif not has_beams:
            options["streamer"] = listener = _Listener(request.outputs)
            criteria = options.get("stopping_criteria") or ()
            options["stopping_criteria"] = StoppingCriteriaList([*criteria, listener])
        options.update(self._settings(request), logits_processor=processors)
        with seeded(request.sampling, self._model.device):
            sequences = self._model.generate(**inputs, **options)
        if has_beams:
            beams, copies = sequences[:, start:].tolist(), request.sampling.num_return_sequences
            chosen = rows.stand_ins(beams, copies) if rows else range(len(beams))
            for output, row in zip(request.outputs, chosen, strict=True):
                output.add(beams[row])

    def _skips(self, request: Request) -> bool:
        has_grammar = any(isinstance(output.constraint, Grammar) for output in request.outputs)
        if request.forced_text is False or request.watch or not has_grammar:
            return False
        reason = why_not_skip(self._model, request.options, request.sampling.num_beams)
        if reason and request.forced_text:
            raise ValueError(f"cannot skip forced text: {reason}; leave out forced_text")
        return reason is None

    def _encode_plainly(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def _settings(self, request: Request) -> dict[str, Any]:
        """Each is given, so that the model's own defaults cannot change what an option means."""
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
            "return_dict_in_generate": False,
        }

    def _inputs(self, prompts: list[list[int]]) -> dict[str, torch.Tensor]:
        has_encoder = self._model.config.is_encoder_decoder
        width = max(map(len, prompts))
        ids = torch.full((len(prompts), width), self.vocabulary.eos_token_ids[0])
        attention = torch.zeros_like(ids)
        for row, prompt in enumerate(prompts):
            place = slice(len(prompt)) if has_encoder else slice(width - len(prompt), None)
            ids[row, place], attention[row, place] = torch.tensor(prompt), 1
        inputs = {"input_ids": ids, "attention_mask": attention}
        if has_encoder:
            inputs["decoder_input_ids"] = torch.tensor([self._decoder_prompt()] * len(prompts))
        return {name: tensor.to(self._model.device) for name, tensor in inputs.items()}

    def _decoder_prompt(self) -> list[int]:
        config = self._model.generation_config
        start = token_ids(config.decoder_start_token_id) or token_ids(config.bos_token_id)
        return [*start[:1], *token_ids(config.forced_bos_token_id)]


class _Listener(Streamer, StoppingCriteria):
    """Hands tokens to the outputs, and ends the rows whose outputs are finished."""

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        return torch.tensor([output.finished for output in self.outputs], device=input_ids.device)


def _constraint(outputs: list[Output]) -> Any:
    """As `RowMasks` takes it, or None if all text is free."""
    constraints = [output.constraint for output in outputs]
    if callable(constraints[0]):
        return constraints[0]
    return constraints if any(constraints) else None


def _tokenizer_of(model: Any) -> Any:
    if model not in _TOKENIZERS:
        name = getattr(model, "name_or_path", "")
        try:
            if not name:
                raise OSError("it was not loaded by name")
            _TOKENIZERS[model] = AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"cannot find this model's tokenizer ({reason}); pass it as tokenizer="
            ) from None
    return _TOKENIZERS[model]
