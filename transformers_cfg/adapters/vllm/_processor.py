"""vLLM: a logits processor for both of its interfaces, which reads a grammar from each request.

Register `GrammarLogitsProcessor` when the engine starts. It keeps no state that a request's own
tokens do not determine, so all workers agree, and a preempted request goes on where it was.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import Any

import numpy as np
import torch

from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import Bitmask, word_count
from transformers_cfg._masks.logits import mask_or_overrule_in_place
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._runtime.call_stack import caller_variables
from transformers_cfg._tokens.vocabulary import Vocabulary
from transformers_cfg.adapters._shared import importing

from ._request_masks import RequestMasks
from ._requests import grammar_args, ours_among, read_request

with importing("vllm", "vllm"):
    from vllm.sampling_params import SamplingParams

    from ._model_config import for_request, refuse_diffusion, vocabulary_of
    from ._reasoning import after_reasoning

_OLD, _NEW = "vllm.v1.sample.logits_processor", "vllm.v1.worker.gpu.sample.logits_processor"

# These choose tokens after us, or mask to another grammar that may leave none.
_CONFLICTS = ("structured_outputs", "thinking_token_budget", "trace_decode_token_ids")

_NO_CONFIG = (
    "the model's configuration was not found, so a request's grammar is not checked against the "
    "tokenizer or max_tokens, and leaves no room for reasoning. A grammar that the model cannot "
    "write will give unfinished text. Use a release of vLLM that docs/engines.md lists"
)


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
        refuse_diffusion(self._config)
        self._vocabulary = vocabulary_of(self._config)
        self._states = states_or_device
        # The most tokens that one step adds to a request.
        self._step_tokens = 1 + getattr(vllm_config.speculative_config, "num_speculative_tokens", 0)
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
        if (config := _callers_model_config()) is None:
            warn(_NO_CONFIG)
            return
        refuse_diffusion(config)
        vocabulary = _for_request(vocabulary_of(config), sampling_params)
        whole = after_reasoning(grammar, vocabulary)
        budget = sampling_params.max_tokens if uses_budget else None
        Matcher(whole, vocabulary, max_new_tokens=budget)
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
        masks = self._start(sampling_params, self._prompt_length(req_idx))
        if masks:
            self._slots[req_idx] = masks
        return bool(masks)

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        masks = np.empty((len(logits), word_count(logits.shape[1])), np.int32)
        rows = self._fill_by_row(masks) if ctx is None else self._fill_by_slot(masks, ctx)
        if rows:
            # A slice is a view, whereas a list of rows would be one more transfer and a copy.
            span = slice(rows[0], rows[-1] + 1)
            masks[sorted({*range(span.start, span.stop)}.difference(rows))] = -1
            mask_or_overrule_in_place(logits[span], masks[span])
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
        slots = [slot for slot in ctx.idx_mapping_np.tolist() if slot in self._slots]
        if not slots:
            return []  # with no wait for the device
        starts = [self._prompt_length(slot) + self._slots[slot].length for slot in slots]
        history = self._states.all_token_ids.gpu
        windows = [
            history[slot, start : start + self._step_tokens]
            for slot, start in zip(slots, starts, strict=True)
        ]
        owners, inputs, totals, *unread = _fetch(
            ctx.expanded_idx_mapping, ctx.input_ids, self._states.total_len.gpu, *windows
        )
        rows_of: dict[int, list[int]] = {}  # one row, and one more for each draft token
        for row, slot in enumerate(owners):
            rows_of.setdefault(slot, []).append(row)
        for slot, start, tokens in zip(slots, starts, unread, strict=True):
            request, prompt = self._slots[slot], self._prompt_length(slot)
            end = max(prompt, totals[slot])
            if not start <= end <= start + len(tokens):  # as for a request that was preempted
                start = prompt + request.resume_at(end - prompt)
                [tokens] = _fetch(history[slot, start:end])
            request.read(tokens[: end - start])
            if rows := rows_of.get(slot):
                request.fill(masks[rows[0] : rows[-1] + 1], [inputs[row] for row in rows[1:]])
        return [row for row, slot in enumerate(owners) if slot in self._slots]

    def _prompt_length(self, slot: int) -> int:
        return int(self._states.prompt_len.np[slot])


def _fetch(*parts: torch.Tensor) -> list[list[int]]:
    """The contents of 1-D tensors, in one transfer from their device."""
    numbers = iter(torch.cat(parts).tolist())
    return [list(islice(numbers, len(part))) for part in parts]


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


def _replace_grammar(params: SamplingParams, grammar: Grammar, budget: bool) -> None:
    ours = ours_among(params.extra_args)
    others = {name: value for name, value in params.extra_args.items() if name not in ours}
    params.extra_args = others | grammar_args(grammar, budget=budget)
    read_request(params.extra_args)  # a worker could not refuse one that is too large


def _for_request(vocabulary: Vocabulary, params: SamplingParams) -> Vocabulary:
    return for_request(vocabulary, params.stop_token_ids, params.detokenize)
