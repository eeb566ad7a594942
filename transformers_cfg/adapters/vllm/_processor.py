"""vLLM: a logits processor for both of its interfaces, which reads a grammar from each request.

Register `GrammarLogitsProcessor` when the engine starts. It keeps no state that a request's own
tokens do not determine, so all workers agree, and a preempted request goes on where it was.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import torch

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import Bitmask, word_count
from transformers_cfg._masks.logits import mask_or_overrule
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.call_stack import caller_variables
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._tokens.vocabulary import Vocabulary, end_tokens, variant
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading

from ._request_masks import RequestMasks
from ._requests import grammar_args, ours_among, read_request

with importing("vllm", "vllm"):
    import vllm
    from vllm.sampling_params import RequestOutputKind, SamplingParams
    from vllm.tokenizers import cached_tokenizer_from_config

    from ._reasoning import after_reasoning

_OLD, _NEW = "vllm.v1.sample.logits_processor", "vllm.v1.worker.gpu.sample.logits_processor"

# These choose tokens after us, or mask to another grammar that may leave none.
_CONFLICTS = ("structured_outputs", "thinking_token_budget", "trace_decode_token_ids")

_VOCABULARIES: dict[tuple[int, str], tuple[Vocabulary, Any]] = {}


def _interfaces() -> Iterable[Any]:
    """vLLM's base classes: the old one up to 0.30, the new one from 0.34, and both between."""
    for module in (_OLD, _NEW):
        with suppress(ModuleNotFoundError, AttributeError):
            yield import_module(module).LogitsProcessor


class GrammarLogitsProcessor(*_interfaces()):  # type: ignore[misc]
    """A processor for the requests that have a grammar in `extra_args` or `vllm_xargs`.

    Give the class to `LLM(logits_processors=[...])`, or to `vllm serve --logits-processors`. A bad
    grammar raises a `GrammarError` when its request is admitted. docs/engines.md has an example.
    """

    def __init__(self, vllm_config: Any, states_or_device: Any, is_pin_memory: bool = False):
        self._config = vllm_config.model_config
        _refuse_diffusion(self._config)
        self._vocabulary = _vocabulary_of(self._config)
        self._states = states_or_device
        # By slot in the new interface. In the old one, by row and with the live output list.
        self._slots: dict[int, RequestMasks] = {}
        self._rows: dict[int, tuple[RequestMasks, list[int]]] = {}

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        """Raises a `GrammarError`, which the server turns into HTTP 400."""
        grammar, uses_budget = read_request(sampling_params.extra_args)
        if grammar is None:
            return
        for name in _CONFLICTS:
            if getattr(sampling_params, name, None) is not None:
                raise GrammarError(f"a request cannot have both a grammar and {name}")
        if (config := _callers_model_config()) is not None:
            _refuse_diffusion(config)
            vocabulary = _for_request(_vocabulary_of(config), sampling_params)
            whole = after_reasoning(grammar, vocabulary)
            Matcher(
                whole,
                vocabulary,
                max_new_tokens=sampling_params.max_tokens if uses_budget else None,
            )
            if whole is not grammar:
                _replace_grammar(sampling_params, whole, uses_budget)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        def start(params: SamplingParams, prompt: list[int] | None, output: list[int]) -> Any:
            masks = self._start(params, len(prompt or ()))
            return masks and (masks, output)

        import_module(_OLD).process_dict_updates(self._rows, batch_update, start)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self._slots.pop(req_idx, None)  # slots are recycled with no notice
        masks = self._start(sampling_params, int(self._states.prompt_len.np[req_idx]))
        if masks:
            self._slots[req_idx] = masks
        return bool(masks)

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        masks = np.empty((len(logits), word_count(logits.shape[1])), np.int32)
        rows = self._fill_by_row(masks) if ctx is None else self._fill_by_slot(masks, ctx)
        if len(rows) == len(logits):
            return mask_or_overrule(logits, masks)
        if rows:
            logits[rows] = mask_or_overrule(logits[rows], masks[rows])
        return logits

    def _start(self, params: SamplingParams, prompt_length: int) -> RequestMasks | None:
        if not ours_among(params.extra_args):
            return None
        room = self._config.max_model_len - prompt_length
        vocabulary = _for_request(self._vocabulary, params)
        return RequestMasks(params.extra_args, vocabulary, min(params.max_tokens or room, room))

    def _fill_by_row(self, masks: Bitmask) -> list[int]:
        rows = sorted(row for row in self._rows if row < len(masks))
        for row in rows:
            request, output = self._rows[row]
            request.read(output[request.resume_at(len(output)) :])
            request.fill(masks[row : row + 1])
        return rows

    def _fill_by_slot(self, masks: Bitmask, ctx: Any) -> list[int]:
        if self._slots.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return []  # with no wait for the device
        rows_of: dict[int, list[int]] = {}  # one row, and one more for each draft token
        for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
            if slot in self._slots:
                rows_of.setdefault(slot, []).append(row)
        inputs = ctx.input_ids.tolist()
        for (slot, rows), tokens in zip(rows_of.items(), self._new_tokens(rows_of), strict=True):
            self._slots[slot].read(tokens)
            drafts = [inputs[row] for row in rows[1:]]
            self._slots[slot].fill(masks[rows[0] : rows[-1] + 1], drafts)
        return [row for rows in rows_of.values() for row in rows]

    def _new_tokens(self, slots: Iterable[int]) -> list[list[int]]:
        """What each slot has gained, fetched from the device all at once."""
        totals = self._states.total_len.gpu.tolist()
        parts = []
        for slot in slots:
            prompt = int(self._states.prompt_len.np[slot])
            start = prompt + self._slots[slot].resume_at(max(0, totals[slot] - prompt))
            parts.append(self._states.all_token_ids.gpu[slot, start : totals[slot]])
        return [part.tolist() for part in torch.cat(parts).cpu().split(list(map(len, parts)))]


async def refuse_beam_search(request: Any, call_next: Callable[[Any], Any]) -> Any:
    """A middleware for `vllm serve` that refuses beam search, which would drop a grammar."""
    from starlette.responses import JSONResponse

    if "json" in request.headers.get("content-type", "json").lower():
        with suppress(ValueError, AttributeError, RecursionError):  # vLLM reports a bad body
            body = json.loads(await request.body())
            if body.get("use_beam_search") and ours_among(body.get("vllm_xargs")):
                message = "vLLM's beam search cannot follow a grammar; leave out use_beam_search"
                error = {"message": message, "type": "BadRequestError", "code": 400}
                return JSONResponse({"error": error}, 400)
    return await call_next(request)


def _callers_model_config() -> Any:
    """The model's configuration, which vLLM keeps from `validate_params` but its caller has.

    Without it, a grammar that the tokenizer cannot write, or that `max_tokens` cannot hold, would
    be found out only in a worker, which has no way to fail one request.
    """
    owners = (variables.get("self") for variables in caller_variables("vllm."))
    return next(filter(None, (getattr(owner, "model_config", None) for owner in owners)), None)


def _refuse_diffusion(config: Any) -> None:
    if getattr(config, "is_diffusion", False):
        raise GrammarError(
            f"{config.model} is a diffusion model, for which vLLM runs no logits processors, so it "
            "cannot follow a grammar; use a model that writes from left to right"
        )


def _replace_grammar(params: SamplingParams, grammar: Grammar, budget: bool) -> None:
    ours = ours_among(params.extra_args)
    others = {name: value for name, value in params.extra_args.items() if name not in ours}
    params.extra_args = others | grammar_args(grammar, budget=budget)
    read_request(params.extra_args)  # a worker could not refuse one that is too large


def _vocabulary_of(config: Any) -> Vocabulary:
    tokenizer = cached_tokenizer_from_config(config)
    if tokenizer is None:
        raise ValueError("a grammar needs the model's tokenizer; leave out skip_tokenizer_init")
    key = id(tokenizer), config.model  # the entry keeps the tokenizer, and so its id
    if key not in _VOCABULARIES:
        more = config.try_get_generation_config().get("eos_token_id")
        whole = Vocabulary.from_tokenizer(tokenizer, sorted(end_tokens(tokenizer, more)))
        _VOCABULARIES[key] = variant(whole, width=config.get_vocab_size()), tokenizer
    return _VOCABULARIES[key][0]


def _for_request(vocabulary: Vocabulary, params: SamplingParams) -> Vocabulary:
    """The vocabulary for one request, whose stop tokens are end tokens too.

    vLLM's detokenizer goes on from the prompt, and so keeps the first token's leading space.
    """
    own = {token for token in params.stop_token_ids or () if 0 <= token < len(vocabulary)}
    ends = tuple(sorted(own.union(vocabulary.eos_token_ids)))
    return variant(vocabulary, ends=ends, leading_space=params.detokenize)


class _Backend(TokenizerBackend):
    refused_options = dict.fromkeys(
        ("logprobs", "logprob_token_ids", "prompt_logprobs", "prompt_logprob_token_ids"),
        "it returns only texts, so use LLM.generate with grammar_args",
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
        tokenizer = model.get_tokenizer() if tokenizer is None else tokenizer
        self.tokenizer = getattr(tokenizer, "transformers_tokenizer", tokenizer)  # in Mistral's
        self.vocabulary = _vocabulary_of(self._config)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        if device != "auto":
            raise ValueError("vLLM chooses its own device; use CUDA_VISIBLE_DEVICES, not --device")
        with loading(name):
            return vllm.LLM(name, logits_processors=[GrammarLogitsProcessor], **options), None

    def room_after(self, prompt_length: int) -> int:
        return int(self._config.max_model_len) - prompt_length

    def run(self, request: Request) -> None:
        self._check(request)
        options = dict(request.options)
        lora = options.pop("lora_request", None)
        running = {uuid.uuid4().hex: output for output in request.outputs}
        try:
            for name, output in running.items():
                [prompt] = self._engine.renderer.render_cmpl([{"prompt_token_ids": output.prompt}])
                params = _sampling_params(request, output, options)
                self._engine.add_request(name, prompt, params, lora_request=lora)
            while running:
                for result in self._engine.step():
                    if (found := running.get(result.request_id)) is None:
                        continue
                    found.add(result.outputs[0].token_ids)
                    if found.finished or result.finished:
                        self._engine.abort_request([result.request_id])
                        del running[result.request_id]
        finally:
            self._engine.abort_request(list(running))

    def _check(self, request: Request) -> None:
        constraints = [output.constraint for output in request.outputs]
        if any(map(callable, constraints)):
            raise ValueError(
                "vLLM samples in other processes, where a TokenConstraint class cannot go; give "
                "a Grammar, or use another engine"
            )
        if any(constraints):
            _refuse_diffusion(self._config)
        names = (GrammarLogitsProcessor, f"{__package__}:{GrammarLogitsProcessor.__name__}")
        if any(constraints) and set(names).isdisjoint(self._config.logits_processors or ()):
            raise ValueError(
                "this LLM would ignore the grammar; make it with "
                f'LLM(..., logits_processors=["{names[1]}"])'
            )
        if self._engine.has_unfinished_requests():
            raise ValueError("this LLM is busy; finish or close its other stream first")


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
