"""The contexts that a stepper decodes in: the `Llama`'s own, or one with more sequences."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp._internals import LlamaBatch, LlamaContext

from transformers_cfg._runtime.stepper import Logits

_PRIVATE_NAMES = ("_ctx", "_logits_all", "_lora_adapter", "_model", "_requires_eval", "_seed")
_PADDING = 256  # llama.cpp rounds the size of a context up to a multiple of this


class Entry(NamedTuple):
    """One token of a forward pass."""

    token: int
    position: int
    sequence: int
    wants_logits: bool


class Context:
    """A llama.cpp context, whose cache holds sequences under their ids."""

    def __init__(self, llama: Any, native: Any) -> None:
        self._llama, self._native = llama, native

    @property
    def _pointer(self) -> Any:
        if self._native.ctx is None:
            raise RuntimeError("this Llama is closed; finish its streams before closing it")
        return self._native.ctx

    @property
    def _memory(self) -> Any:
        return llama_cpp.llama_get_memory(self._pointer)

    def restart(self, prompt: Sequence[int]) -> int:
        """Empties the cache. Returns how many of the prompt's tokens stay in sequence 0."""
        llama_cpp.llama_memory_clear(self._memory, False)
        return 0

    def decode(self, entries: Sequence[Entry]) -> Logits:
        """Reads the tokens, and returns a copy of the logits that they want."""
        size = min(len(entries), llama_cpp.llama_n_batch(self._pointer))
        with closing(LlamaBatch(n_tokens=size, embd=0, n_seq_max=1)) as batch:
            starts = range(0, len(entries), size)
            rows = [row for i in starts for row in self._pass(batch.batch, entries[i : i + size])]
        return np.array(rows, np.float32).reshape(-1, self._llama.n_vocab())

    def fork(self, source: int, target: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def truncate(self, sequence: int, length: int) -> None:
        if not llama_cpp.llama_memory_seq_rm(self._memory, sequence, length, -1):
            raise RuntimeError("llama.cpp cannot cut this model's cache; set forced_text=False")

    def close(self) -> None:
        self._native.close()

    def _pass(self, batch: Any, entries: Sequence[Entry]) -> list[Logits]:
        batch.n_tokens = len(entries)
        for i, entry in enumerate(entries):
            batch.token[i], batch.pos[i], batch.seq_id[i][0], batch.logits[i] = entry
            batch.n_seq_id[i] = 1
        if status := llama_cpp.llama_decode(self._pointer, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return [self._logits(i) for i, entry in enumerate(entries) if entry.wants_logits]

    def _logits(self, place: int) -> Logits:
        if not (row := llama_cpp.llama_get_logits_ith(self._pointer, place)):
            raise ValueError("this Llama gives no logits; load a text model, without pooling_type")
        return np.ctypeslib.as_array(row, (self._llama.n_vocab(),)).copy()


class OwnContext(Context):
    """The `Llama`'s own context, with one sequence. The `Llama` always knows what is in it."""

    def __init__(self, llama: Any) -> None:
        super().__init__(llama, llama._ctx)
        self._expected = b""

    def restart(self, prompt: Sequence[int]) -> int:
        llama, memory = self._llama, self._memory
        cached = llama_cpp.llama_memory_seq_pos_max(memory, 0) + 1
        # The last token is read again, for its logits.
        pairs = zip(llama.input_ids[: min(llama.n_tokens, cached)], prompt[:-1], strict=False)
        kept = int(np.argmin([old == new for old, new in pairs] + [False]))
        # A recurrent state or a sliding window has forgotten how it was at an earlier token.
        has_forgotten = kept < cached and llama_cpp.llama_memory_seq_pos_min(memory, 0) > 0
        if has_forgotten or not llama_cpp.llama_memory_seq_rm(memory, 0, kept, -1):
            kept = super().restart(prompt)
        self._set_length(kept)
        return kept

    def decode(self, entries: Sequence[Entry]) -> Logits:
        self._check()
        try:
            logits = super().decode(entries)
        except BaseException:
            self._llama.reset()  # the cache may have any part of the pass
            raise
        start, end = entries[0].position, entries[-1].position + 1
        self._llama.input_ids[start:end] = [entry.token for entry in entries]
        self._set_length(end)
        return logits

    def truncate(self, sequence: int, length: int) -> None:
        self._check()
        super().truncate(sequence, length)
        self._set_length(length)

    def close(self) -> None:
        """Leaves the cache for the next call."""

    def _pass(self, batch: Any, entries: Sequence[Entry]) -> list[Logits]:
        if not self._llama._logits_all:
            return super()._pass(batch, entries)
        # The Llama's own calls trust its `scores` for a cached prefix.
        rows = super()._pass(batch, [entry._replace(wants_logits=True) for entry in entries])
        for scores, row in zip(self._llama.scores[entries[0].position :], rows, strict=False):
            scores[:] = row
        return [row for row, entry in zip(rows, entries, strict=True) if entry.wants_logits]

    def _set_length(self, length: int) -> None:
        self._llama.n_tokens = length
        self._llama._requires_eval = True  # else it might sample from the logits of a cut draft
        self._expected = contents_of(self._llama)

    def _check(self) -> None:
        check_untouched(self._llama, self._expected)


def new_context(llama: Any, sequences: int, length: int, total: int) -> Context | None:
    """A context with the `Llama`'s model and settings, or None if there is no memory for it.

    Each of its `sequences` holds up to `length` tokens. They have up to `total` different ones.
    """
    params = type(llama.context_params).from_buffer_copy(llama.context_params)
    params.n_seq_max, params.embeddings = sequences, False
    params.n_batch = max(params.n_batch, sequences)
    params.n_ubatch = max(params.n_ubatch, sequences)
    # In one pool, forks share their tokens. A window cannot let go of shared ones.
    params.n_ctx, params.kv_unified, params.swa_full = _padded(total), True, True
    switch = _rope_switch(llama)
    if llama.n_ctx() > switch:
        params.n_ctx = max(params.n_ctx, int(switch) + 1)
    elif params.n_ctx > switch:
        params.n_ctx, params.kv_unified = sequences * _padded(length), False
    try:
        native = LlamaContext(model=llama._model, params=params, verbose=llama.verbose)
    except ValueError:
        return None
    if llama._lora_adapter is not None:
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(llama._lora_adapter)
        scales = (ctypes.c_float * 1)(llama.lora_scale)
        if llama_cpp.llama_set_adapters_lora(native.ctx, adapters, 1, scales):
            native.close()
            raise RuntimeError(f"llama.cpp cannot apply the LoRA adapter {llama.lora_path}")
    return Context(llama, native)


def check_private_names(llama: Any) -> None:
    for name in _PRIVATE_NAMES:
        if not hasattr(llama, name):
            raise RuntimeError(
                f"llama-cpp-python {llama_cpp.__version__} has no Llama.{name}, which generate "
                "needs; upgrade transformers-cfg, or install llama-cpp-python 0.3.38"
            )


def contents_of(llama: Any) -> bytes:
    """The tokens in a `Llama`'s own context."""
    return bytes(llama.input_ids[: llama.n_tokens])


def check_untouched(llama: Any, contents: bytes) -> None:
    if contents_of(llama) != contents:
        raise RuntimeError(
            "this Llama was used between two pieces of a stream, and has only one context; finish "
            "or close the stream first, or load a second Llama"
        )


def _rope_switch(llama: Any) -> float:
    """The size of context above which llama.cpp takes a model's other LongRoPE factors."""
    scaling = f"{llama.metadata.get('general.architecture')}.rope.scaling"
    if llama.metadata.get(f"{scaling}.type") in ("linear", "yarn"):
        return math.inf
    trained = llama_cpp.llama_model_n_ctx_train(llama.model)
    return int(llama.metadata.get(f"{scaling}.original_context_length", trained))


def _padded(size: int) -> int:
    return math.ceil(size / _PADDING) * _PADDING
