"""The backend through which `transformers_cfg.generate` runs a model of ExLlamaV2."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import Any

import torch

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Stepper
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading

from ._filter import TokenFilter, vocabulary_of
from ._stepper import PAGE, ExLlamaV2Stepper, has_fused_attention, whole_pages

with importing("exllamav2", "exllamav2"):
    import exllamav2
    from exllamav2.generator import ExLlamaV2DynamicGenerator, ExLlamaV2DynamicJob, ExLlamaV2Sampler

_CONTEXT = 8192  # when we load a model; its whole context can take many gigabytes
_HEADROOM = 2**28  # bytes that a second cache must leave free on a GPU, for the forward pass


class _Backend(TokenizerBackend):
    """The backend for a dynamic generator, or a loaded model, which gets a cache for a call."""

    can_step = True
    batch_size = 64

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, (ExLlamaV2DynamicGenerator, exllamav2.ExLlamaV2))

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(
                "expected an ExLlamaV2DynamicGenerator or an ExLlamaV2, not a "
                f"{type(model).__name__}; give other generators a GrammarFilter"
            )
        self._generator = model if isinstance(model, ExLlamaV2DynamicGenerator) else None
        self._model = model.model if self._generator else model
        if tokenizer is None:
            tokenizer = model.tokenizer if self._generator else _own_tokenizer(model.config)
        self._own_tokenizer = tokenizer
        self.vocabulary = vocabulary_of(tokenizer)
        self.tokenizer = _chat_tokenizer(self._model.config.model_dir)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        if device not in ("auto", "cuda"):
            raise ValueError("ExLlamaV2 runs on every visible GPU; use CUDA_VISIBLE_DEVICES")
        with loading(name, "Give the folder of a model that ExLlamaV2 can load on a GPU."):
            config = exllamav2.ExLlamaV2Config(name)
            length = options.pop("max_seq_len", min(config.max_seq_len, _CONTEXT))
            model = exllamav2.ExLlamaV2(config)
            pages = exllamav2.ExLlamaV2Cache(model, max_seq_len=whole_pages(length), lazy=True)
            model.load_autosplit(pages)
            return _new_generator(model, pages, _own_tokenizer(config), **options), None

    def room_after(self, prompt_length: int) -> int:
        if not (generator := self._generator):
            return int(self._model.config.max_seq_len) - prompt_length
        length = min(generator.max_seq_len, generator.max_total_tokens)
        return int(length - generator.num_draft_tokens) - prompt_length

    def why_not_step(self, request: Request) -> str | None:
        config = self._model.config
        if self._model.tp_context:
            return "the cache of a tensor-parallel model is left to ExLlamaV2's generator"
        # Its own attention gives all tokens of a pass the window of the last one.
        slides = (config.arch.lm.swa or config.arch.lm.alternating_swa) and config.sliding_window
        if slides and config.sliding_window < _longest(request) and not has_fused_attention(config):
            return (
                f"beyond its sliding window of {config.sliding_window} tokens, this model needs "
                "flash-attn, or a lower max_new_tokens"
            )
        return super().why_not_step(request)

    def prefers_stepping(self, request: Request) -> bool:
        """Only where the generator would have no advantage, and no more memory can run out."""
        generator, config = self._generator, self._model.config
        is_batch = len(request.outputs) > 1 and (
            generator.paged if generator else _can_page(config)
        )
        is_lean = has_fused_attention(config) or config.no_sdpa  # else ours takes more memory
        if not request.may_jump or is_batch or not is_lean:
            return False
        if generator is None:
            return True
        # Its prefix cache can save no more than one quick pass for so short a prompt.
        is_short = all(len(output.prompt) <= PAGE for output in request.outputs)
        length = whole_pages(_longest(request))
        return is_short and not generator.num_draft_tokens and _has_room(generator.cache, length)

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        generator = self._generator
        kind = type(generator.cache) if generator else exllamav2.ExLlamaV2Cache
        loras = (generator and generator.current_loras) or None  # its layers fail on an empty list
        return ExLlamaV2Stepper(self._model, kind, loras, rows_each, _longest(request))

    def run(self, request: Request) -> None:
        generator = self._generator
        if generator is None:
            length = whole_pages(_longest(request))
            pages = exllamav2.ExLlamaV2Cache(self._model, max_seq_len=length)
            generator = _new_generator(self._model, pages, self._own_tokenizer)
        if generator.num_remaining_jobs():
            raise ValueError("this generator is busy; finish or close its other jobs first")
        jobs = {self._job(request, output, generator): output for output in request.outputs}
        try:
            generator.enqueue(list(jobs))
            while generator.num_remaining_jobs():
                for result in generator.iterate():
                    output = jobs[result["job"]]
                    for part in (result, result.get("held", {})):
                        if "token_ids" in part:
                            output.add(part["token_ids"][0].tolist())
                    if output.finished:
                        generator.cancel(result["job"])
        finally:
            for job in jobs:
                generator.cancel(job)

    def _job(self, request: Request, output: Output, generator: Any) -> Any:
        sampling, filters = request.sampling, []
        if output.constraint is not None:
            arguments = self._model, self._own_tokenizer, output.constraint
            filters.append(TokenFilter(*arguments, max_new_tokens=output.budget))
        settings = ExLlamaV2Sampler.Settings(
            **{"token_repetition_penalty": 1.0, **request.options},
            temperature=sampling.temperature,
            top_k=sampling.top_k if sampling.do_sample else 1,
            top_p=sampling.top_p,
        )
        return ExLlamaV2DynamicJob(
            torch.tensor([output.prompt]),
            # It stops early by the length of a draft.
            max_new_tokens=request.max_new_tokens + generator.num_draft_tokens,
            gen_settings=settings,
            seed=sampling.seed_for(output.index),
            stop_conditions=self.vocabulary.eos_token_ids,
            filters=filters,
        )


def _new_generator(model: Any, pages: Any, tokenizer: Any, **options: Any) -> Any:
    defaults = {} if _can_page(model.config) else {"paged": False, "max_batch_size": 1}
    return ExLlamaV2DynamicGenerator(model, pages, tokenizer, **defaults | options)


def _can_page(config: Any) -> bool:
    return bool(exllamav2.attn.has_flash_attn_with_paged and not config.no_flash_attn)


def _longest(request: Request) -> int:
    """The most tokens that a text can have with its prompt."""
    return (
        max((len(output.prompt) for output in request.outputs), default=0) + request.max_new_tokens
    )


def _has_room(cache: Any, length: int) -> bool:
    """Whether each GPU could easily hold another such cache, for `length` tokens."""
    sizes: Counter[torch.device] = Counter()
    for tensor in cache.all_tensors():
        sizes[tensor.device] += tensor.nbytes * length // cache.max_seq_len
    return all(2 * size + _HEADROOM <= _free_memory(gpu) for gpu, size in sizes.items())


def _free_memory(gpu: torch.device) -> int:
    """With what torch keeps for reuse, so that one call does not change the next one's loop."""
    kept = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + kept


@lru_cache(4)
def _own_tokenizer(config: Any) -> Any:
    return exllamav2.ExLlamaV2Tokenizer(config)


@lru_cache(4)
def _chat_tokenizer(folder: str) -> Any:
    """The model's transformers tokenizer. ExLlamaV2's own knows no chat template or BOS rule."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)
