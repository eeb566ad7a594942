"""The paged cache and the packed forward passes of transformers' continuous batching.

Its own scheduler gives each request one token a step, and samples them all in one way. Our loops
also append forced text, verify drafts and have a seed for each text, so we drive the layer below
it. That layer is private, so `PagedModel` proves on a few tokens that it works before it is used.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import psutil  # accelerate depends on it
import torch
import transformers

from transformers_cfg._runtime.devices import pass_cost
from transformers_cfg._runtime.stepper import Logits

from ._callers import VERSION
from ._support import rope_settings, unwrapped

PAGE_SIZE = 32  # tokens
MOST_TOKENS = 512  # of one pass; a longer prompt is read in chunks

_MEMORY_SHARE = 1 / 4  # of the device's free memory, at most
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # in bytes
# Attention between this many pairs of tokens, for each hidden unit, costs as much as one token.
_PAIRS_FOR_A_TOKEN = 6


class CannotBatch(Exception):
    """The reason why a model must serve one request at a time."""


@dataclass(eq=False)
class Row:
    """One sequence. The cache has the first `cached` of its tokens."""

    tokens: list[int]
    cached: int = 0
    name: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Chunk:
    """The next `length` tokens of a row, with logits wanted after the last `count` of them."""

    row: Row
    length: int
    count: int


class PagedModel:
    """A model with a cache for up to `tokens` tokens, which any rows can share. For one thread."""

    def __init__(self, model: Any, tokens: int) -> None:
        self._model, config = model, model.config.get_text_config()
        if reason := _why_not_paged(model):
            raise CannotBatch(reason)
        if model.device.type == "cpu":
            # Under a mask, transformers copies the keys for each head, which only a GPU needs.
            os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
        self._rows: set[Row] = set()
        try:
            self.pages = min(tokens, _affordable_tokens(model)) // PAGE_SIZE
            self._processor = _batch_processor(model, self.pages)
            self._cache, self._inputs = self._processor.cache, self._processor.inputs_and_outputs
            # A sliding window has already overwritten the tokens that a cut would need.
            self.can_cut = self._cache.cache_allocators.keys() == {"full_attention"}
            self._free_pairs = float("inf")
            if self._inputs.attention_mask is not None:
                self._free_pairs = pass_cost(model.device) * _PAIRS_FOR_A_TOKEN * config.hidden_size
            agrees = self._agrees_with_plain_pass()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise CannotBatch(
                f"the paged cache of transformers {transformers.__version__} failed on this model "
                f"({type(error).__name__}: {reason})"
            ) from error
        if not agrees:
            raise CannotBatch("this model's logits are different with the paged cache")

    def read(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Adds the chunks, of at most `MOST_TOKENS` in all, and returns the logits of each."""
        return [logits for group in self._groups(chunks) for logits in self._forward(group)]

    def keep_only(self, rows: set[Row]) -> None:
        """Frees the pages of all other rows."""
        for row in self._rows - rows:
            self._cache.free_blocks(row.name)
            row.cached = 0
        self._rows &= rows

    def _groups(self, chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
        """The chunks of each pass.

        Without flash attention, each token is scored against the keys of every row in its pass,
        and then masked. A row gets a new pass where that waste would cost more.
        """
        group: list[Chunk] = []
        queries = keys = 0
        for chunk in chunks:
            own_keys = chunk.row.cached + chunk.length
            if chunk.length * keys + queries * own_keys > self._free_pairs:
                yield group
                group, queries, keys = [], 0, 0
            group.append(chunk)
            queries, keys = queries + chunk.length, keys + own_keys
        yield group

    @torch.no_grad()
    def _forward(self, chunks: list[Chunk]) -> list[Logits]:
        ends = list(accumulate(chunk.length for chunk in chunks))
        self._inputs.prepare_batch_tensors(
            requests_in_batch=list(map(self._scheduled, chunks)),
            logits_processors=self._processor.logit_processor,
            use_block_table=False,
            num_q_tokens=ends[-1],
            max_kv_read=sum(chunk.row.cached for chunk in chunks),
            use_padding=False,
        )
        counts = [chunk.count for chunk in chunks]
        places = [
            end - n for end, count in zip(ends, counts, strict=True) for n in range(count, 0, -1)
        ]
        kept = torch.tensor(places or [0], device=self._model.device)
        arguments = self._inputs.get_model_kwargs(use_padding=False)
        if self._processor.model_runner.supports_logits_to_keep(unwrapped(self._model)):
            logits = self._model(**arguments, logits_to_keep=kept).logits[0]
        else:
            logits = self._model(**arguments).logits[0, kept]
        for chunk in chunks:
            chunk.row.cached += chunk.length
        return [part.numpy() for part in logits[: len(places)].cpu().float().split(counts)]

    def _scheduled(self, chunk: Chunk) -> Any:
        """A chunk as transformers describes it, with its pages allocated."""
        from transformers.generation.continuous_batching import requests

        row = chunk.row
        state = requests.RequestState(row.name, [], position_offset=row.cached)
        state.tokens_to_process = row.tokens[row.cached : row.cached + chunk.length]
        self._rows.add(row)
        if not self._cache.can_store_request_tokens(state, chunk.length):
            raise RuntimeError("the paged cache is full")
        return requests.FutureRequestState(
            state, has_new_token=False, complete_blocks={}, query_length=chunk.length
        )

    @torch.no_grad()
    def _agrees_with_plain_pass(self) -> bool:
        """Whether a row that shares two passes with another gets the logits that it gets alone."""
        size = self._model.get_input_embeddings().num_embeddings
        ids = [size * n // 11 for n in range(1, 11)]
        other, row = Row(ids[:5]), Row(ids[5:])
        self._forward([Chunk(other, 4, 0), Chunk(row, 2, 0)])
        _, paged = self._forward([Chunk(other, 1, 1), Chunk(row, 3, 3)])
        self.keep_only(set())
        alone = torch.tensor([row.tokens], device=self._model.device)
        plain = self._model(input_ids=alone, use_cache=False).logits[0, 2:].cpu().float().numpy()
        rounding = max(0.01, 20 * torch.finfo(self._model.dtype).eps)
        return bool(np.linalg.norm(paged - plain) <= rounding * np.linalg.norm(plain))


def widen_for_batching(model: Any) -> None:
    """Converts a small 16-bit model to float32 on a CPU that has no 16-bit arithmetic.

    There a pass in 16 bits takes as long for each token as a pass of its own.
    """
    cpu = torch.device("cpu")
    kinds = {(each.device, each.dtype.itemsize) for each in model.parameters()}
    if (
        kinds == {(cpu, 2)}
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
        and not (getattr(model, "is_quantized", False) or _why_not_paged(model))
        and model.get_memory_footprint() <= _free_bytes(cpu) * _MEMORY_SHARE
    ):
        model.float()


def _why_not_paged(model: Any) -> str | None:
    config = model.config.get_text_config()
    if VERSION < (5, 27):
        return f"batching needs transformers 5.27, and this is {transformers.__version__}"
    if model.config.is_encoder_decoder:
        return "this model has an encoder"
    # transformers would switch any other kind, under the requests that run alone too.
    if (attention := config._attn_implementation) != "sdpa" and "flash" not in attention:
        return f"this model's attention is {attention}, and not sdpa or flash attention"
    rope = rope_settings(config)  # these may be nested, with one set for each type of layer
    if any("dynamic" in each.values() for each in (rope, *rope.values()) if isinstance(each, dict)):
        return "this model scales its positions by the longest text in a pass"
    # The paged cache would apply it, and the check at the start is too short to notice.
    has_window = getattr(config, "sliding_window", None) and not hasattr(config, "layer_types")
    if has_window and not hasattr(type(config), "sliding_window"):
        return "this model's configuration has a sliding_window that its architecture does not use"
    return None


def _affordable_tokens(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * heads * size * model.dtype.itemsize
    return int(_free_bytes(model.device) * _MEMORY_SHARE / token_bytes)


def _free_bytes(device: torch.device) -> int:
    from transformers.generation.continuous_batching import utils

    if device.type != "cpu":
        _, total, reserved, allocated = utils.get_device_and_memory_breakdown()
        return total - max(reserved, allocated)
    # transformers would measure a GPU if there is one, and else overlook all other processes.
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # the file is missing or says "max" if there is no limit
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def _batch_processor(model: Any, pages: int) -> Any:
    """The part of a manager that owns the cache and the input tensors. No thread is started."""
    from transformers.generation.continuous_batching import ContinuousBatchingManager

    config = transformers.ContinuousBatchingConfig(
        page_size=PAGE_SIZE,
        num_blocks=pages,
        max_batch_tokens=MOST_TOKENS,
        max_requests_per_batch=MOST_TOKENS,
        allow_block_sharing=False,
        use_async_batching=False,
        use_cuda_graph=False,
        auto_switch_to_flash=False,
    )
    manager = ContinuousBatchingManager(unwrapped(model), transformers.GenerationConfig(), config)
    manager.warmup()
    return manager.batch_processor
