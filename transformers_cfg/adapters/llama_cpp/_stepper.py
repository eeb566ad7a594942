"""The stepping interface on llama.cpp's cache. Each row is a sequence id there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import Any

import llama_cpp
import numpy as np

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import GPU_PASS_COST, Logits, Stepper

from ._contexts import Context, Entry, OwnContext, new_context

# A batch takes no more cache than this many tokens, or than the Llama itself if that has more.
_BATCH_TOKENS = 4096
_BATCH_ROWS = 16  # attention runs over the tokens of all rows, so more gain little
# On a CPU, one token has kernels of its own, and a pass of 2 to 5 can be slower than a pass for
# each. `benchmarks/llama_cpp_speed.py --passes` measures this.
_CPU_PASS_COST = 5
_CPU_SHORTEST_DRAFT = 5


@dataclass
class _Row:
    sequence: int
    length: int  # of what the cache has
    unread: list[int]  # the rest of the prompt

    def take(self, tokens: list[int], wanted: int) -> list[Entry]:
        """The entries that append these tokens, with logits for the last `wanted` ones."""
        tokens, start = self.unread + tokens, self.length
        self.length, self.unread = start + len(tokens), []
        return [
            Entry(token, position, self.sequence, position >= self.length - wanted)
            for position, token in enumerate(tokens, start)
        ]


class LlamaStepper(Stepper):
    def __init__(self, llama: Any, request: Request, rows_each: int) -> None:
        self.width = llama.n_vocab()
        self._rows: list[_Row] = []

        prompt = max(len(output.prompt) for output in request.outputs)
        length = prompt + request.max_new_tokens
        tokens_each = prompt + rows_each * request.max_new_tokens
        wanted = len(request.groups if request.sampling.num_beams > 1 else request.outputs)
        wanted = 1 if request.score_choices else wanted
        fitting = min(_BATCH_ROWS // rows_each, max(_BATCH_TOKENS, llama.n_ctx()) // tokens_each)
        prompts = max(1, min(wanted, fitting))
        rows = prompts * rows_each
        if rows > (most := llama_cpp.llama_max_parallel_sequences()):
            raise ValueError(
                f"this search needs {rows} sequences, and llama.cpp has {most}; lower num_beams, "
                "num_particles or num_return_sequences"
            )
        shared = new_context(llama, rows, length, prompts * tokens_each) if rows > 1 else None
        if shared is None and rows_each > 1:
            raise RuntimeError(
                f"llama.cpp has no memory for {rows} sequences of {length} tokens; lower "
                "num_beams, num_particles or max_new_tokens"
            )
        self._context: Context = shared or OwnContext(llama)
        self.max_rows = rows if shared else 1
        self.can_cut = _can_cut(llama, length, is_own=shared is None)
        if _is_on_a_gpu(llama):
            self.pass_cost = GPU_PASS_COST
        else:
            self.pass_cost = _CPU_PASS_COST
            self.shortest_draft = 1 if shared else _CPU_SHORTEST_DRAFT

    def start(self, outputs: Sequence[Output]) -> None:
        kept = self._context.restart(outputs[0].prompt)
        prompts = list(dict.fromkeys(tuple(output.prompt) for output in outputs))
        self._rows = [_Row(i, kept, list(prompt[kept:])) for i, prompt in enumerate(prompts)]
        if len(prompts) < len(outputs):  # a prompt is read once for all its samples
            self._read_up_to_last_tokens()
            self.select([prompts.index(tuple(output.prompt)) for output in outputs])

    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        rows = zip(self._rows, tokens, counts, strict=True)
        logits = self._context.decode([e for row, own, n in rows for e in row.take(own, n)])
        return np.split(logits, list(accumulate(counts))[:-1])

    def select(self, rows: Sequence[int]) -> None:
        present, taken = self._rows, {self._rows[row].sequence for row in rows}
        for dropped in {row.sequence for row in present} - taken:
            self._context.truncate(dropped, 0)
        free = (sequence for sequence in count() if sequence not in taken)
        self._rows = []
        for place, source in enumerate(rows):
            row = present[source]
            if source in rows[:place]:  # its first copy has its id
                row = replace(row, sequence=next(free))
                self._context.fork(present[source].sequence, row.sequence)
            self._rows.append(row)

    def cut(self, counts: Sequence[int]) -> None:
        for row, wrong in zip(self._rows, counts, strict=True):
            if wrong:
                row.length -= wrong
                self._context.truncate(row.sequence, row.length)

    def close(self) -> None:
        self._context.close()

    def _read_up_to_last_tokens(self) -> None:
        entries = []
        for row in self._rows:
            row.unread, last = row.unread[:-1], row.unread[-1:]
            entries += row.take([], 0)
            row.unread = last
        if entries:
            self._context.decode(entries)


def _can_cut(llama: Any, length: int, is_own: bool) -> bool:
    """Whether the cache can go back by some tokens, in a row of up to this length."""
    model = llama.model
    if llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model):
        return False
    # Tokens that have left a window get overwritten, unless one row fills a full cache in order.
    window = llama_cpp.llama_model_n_swa(model)
    return not 0 < window < length or (is_own and bool(llama.context_params.swa_full))


def _is_on_a_gpu(llama: Any) -> bool:
    has_all_layers = llama.model_params.n_gpu_layers >= llama_cpp.llama_model_n_layer(llama.model)
    return bool(has_all_layers and llama_cpp.llama_supports_gpu_offload())
