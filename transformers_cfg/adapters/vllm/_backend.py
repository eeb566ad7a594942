"""The backend through which `transformers_cfg.generate` runs a `vllm.LLM`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from transformers_cfg._errors import warn
from transformers_cfg._grammar import Grammar
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Stepper
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading

from ._batch import run_batch
from ._requests import grammar_args

with importing("vllm", "vllm"):
    import vllm
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    from ._model_config import refuse_diffusion, vocabulary_of
    from ._processor import GrammarLogitsProcessor
    from ._stepper import VllmStepper

_PROCESSOR_NAME = f"{__package__}:{GrammarLogitsProcessor.__name__}"
_OURS = (GrammarLogitsProcessor, _PROCESSOR_NAME)


class _Backend(TokenizerBackend):
    can_step = True
    batch_size = 1024  # its scheduler decides how many of them run at one time
    refused_options = dict.fromkeys(
        ("logprob_token_ids", "prompt_logprobs", "prompt_logprob_token_ids"),
        "give logprobs, or use LLM.generate with grammar_args",
    )

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, vllm.LLM)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(
                f"expected a vllm.LLM, not {type(model).__name__}; with an asynchronous engine, "
                "use SamplingParams(extra_args=grammar_args(grammar))"
            )
        self._engine = model.llm_engine
        self._config = self._engine.model_config
        self._processors = self._config.logits_processors or ()
        tokenizer = model.get_tokenizer() if tokenizer is None else tokenizer
        self.tokenizer = getattr(tokenizer, "transformers_tokenizer", tokenizer)  # in Mistral's
        self.vocabulary = vocabulary_of(self._config)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        if device != "auto":
            raise ValueError("vLLM chooses its own device; use CUDA_VISIBLE_DEVICES, not --device")
        with loading(name):
            return vllm.LLM(name, logits_processors=[GrammarLogitsProcessor], **options), None

    def room_after(self, prompt_length: int) -> int:
        return int(self._config.max_model_len) - prompt_length

    def why_not_step(self, request: Request) -> str | None:
        config = self._engine.vllm_config
        others = [each for each in (*self._processors, *_plugins()) if each not in _OURS]
        if self._config.is_diffusion:
            return "a diffusion model does not write from left to right (use one that does)"
        if others:
            name = getattr(others[0], "__name__", others[0])
            return f"the logits processor {name} needs vLLM's own loop (make an LLM without it)"
        if config.watermark_config and request.sampling.do_sample:
            return "only vLLM's own loop watermarks a sample (make an LLM without watermark_config)"
        if config.parallel_config.enable_batch_sharded_sampling:
            return "vLLM gives too few logprobs (make an LLM without enable_batch_sharded_sampling)"
        return super().why_not_step(replace(request, options=_sampling_options(request)))

    def prefers_stepping(self, request: Request) -> bool:
        return _has_constraint_class(request)  # for all else, vLLM's own loop is faster

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        if not self._engine.vllm_config.cache_config.enable_prefix_caching:
            warn(
                "this LLM will read the whole text again for each token; if the model allows it, "
                "make it with enable_prefix_caching=True"
            )
        return VllmStepper(self._engine, request.options.get("lora_request"))

    def run(self, request: Request) -> None:
        self._check(request)
        outputs, options = request.outputs, _sampling_options(request)

        def take(number: int, result: Any) -> bool:
            outputs[number].add(result.token_ids)
            return outputs[number].finished

        requests = ((each.prompt, _sampling_params(request, each, options)) for each in outputs)
        run_batch(self._engine, requests, request.options.get("lora_request"), take)

    def _check(self, request: Request) -> None:
        if _has_constraint_class(request):
            raise ValueError(
                "vLLM's own loop samples in other processes, where a TokenConstraint class cannot "
                f"go, and {self.why_not_step(request)}; give a Grammar"
            )
        if any(output.constraint for output in request.outputs):
            refuse_diffusion(self._config)
            if not any(each in _OURS for each in self._processors):
                raise ValueError(
                    "this LLM would ignore the grammar; make it with "
                    f'LLM(..., logits_processors=["{_PROCESSOR_NAME}"])'
                )


@cache
def _plugins() -> list[str]:
    """The logits processors that installed packages add to every engine."""
    return [plugin.value for plugin in entry_points(group="vllm.logits_processors")]


def _has_constraint_class(request: Request) -> bool:
    return any(callable(output.constraint) for output in request.outputs)


def _sampling_options(request: Request) -> dict[str, Any]:
    return {name: value for name, value in request.options.items() if name != "lora_request"}


def _sampling_params(request: Request, output: Output, options: Mapping[str, Any]) -> Any:
    sampling, extra_args = request.sampling, dict(options.get("extra_args") or {})
    if isinstance(output.constraint, Grammar):
        extra_args |= grammar_args(output.constraint, budget=request.budget is not None)
    return SamplingParams(
        **{name: value for name, value in options.items() if name != "extra_args"},
        n=1,
        max_tokens=request.max_new_tokens,
        temperature=sampling.temperature if sampling.do_sample else 0.0,
        top_k=sampling.top_k,
        top_p=sampling.top_p,
        seed=None if sampling.seed is None else sampling.seed_for(output.index),
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
        extra_args=extra_args,
    )
