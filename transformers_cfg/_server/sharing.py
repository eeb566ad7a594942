"""Decides whether requests share the model's forward passes, or have it one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.registry import backend_for, register_backend

_PROMPT_TOKENS = 1024  # that the cache allows for, on average


@dataclass(frozen=True)
class Sharing:
    model: Any  # as `stream` is to get it
    backend: Backend
    summary: str  # for the server's log
    threads: int = 1
    places: Callable[[], int] = lambda: 1  # how many requests can be served now


def share(
    model: Any, tokenizer: Any, max_batch: int, max_tokens: int, may_widen: bool = False
) -> Sharing:
    backend = backend_for(model, tokenizer)

    def in_turn(reason: object) -> Sharing:
        return Sharing(model, backend, f"Requests are served one at a time: {reason}.")

    if max_batch == 1:
        return in_turn("--max-batch is 1")
    if not type(backend).__module__.startswith("transformers_cfg.adapters.transformers."):
        return in_turn("only the engine transformers batches them")
    from transformers_cfg.adapters.transformers._batching import BatchingBackend, SharedModel
    from transformers_cfg.adapters.transformers._paged import CannotBatch, widen_for_batching

    if may_widen:
        widen_for_batching(model)
    length = max_tokens + _PROMPT_TOKENS
    tokens = max_batch * min(length, backend.room_after(0) or length)
    try:
        shared = SharedModel(model, tokens)
    except CannotBatch as reason:
        return in_turn(reason)
    summary = f"Up to {max_batch} requests are batched, in a cache of {shared.capacity:,} tokens."
    summary += f" The model runs in {str(model.dtype).removeprefix('torch.')}."
    if model.device.type == "cpu" and model.dtype.itemsize < 4:
        summary += " Most CPUs batch far faster with --load-option dtype=float32."
    backend, scheduler = register_backend(BatchingBackend)(shared, tokenizer), shared.scheduler
    return Sharing(
        shared, backend, summary, max_batch, lambda: scheduler.running_if_full() or max_batch
    )
