"""The stepping interface on vLLM's prefix cache and logprobs.

vLLM lets no caller touch its cache, so a row is just its tokens. The logits after them come from a
request for one more token, with the logprobs of the whole vocabulary. The prefix cache then finds
all of the row's full blocks, and the model reads only the rest again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from vllm.sampling_params import SamplingParams

from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Stepper

from ._batch import run_batch

Tokens = tuple[int, ...]

# The workers sort the vocabulary for each request, in memory that vLLM has not set aside for it.
_MOST_REQUESTS = 32


class VllmStepper(Stepper):
    max_rows = _MOST_REQUESTS
    can_cut = False  # so there are no drafts: each of their tokens would cost a whole request

    def __init__(self, engine: Any, lora: Any) -> None:
        self._engine, self._lora = engine, lora
        self.width = engine.model_config.get_vocab_size()
        self._rows: list[Tokens] = []

    def start(self, outputs: Sequence[Output]) -> None:
        self._rows = [tuple(output.prompt) for output in outputs]

    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        self._rows = [(*row, *more) for row, more in zip(self._rows, tokens, strict=True)]
        wanted = [
            [row[: len(row) - back] for back in reversed(range(count))]
            for row, count in zip(self._rows, counts, strict=True)
        ]
        distinct = list(dict.fromkeys(prefix for prefixes in wanted for prefix in prefixes))
        found: dict[Tokens, Logits] = {}
        for first in range(0, len(distinct), _MOST_REQUESTS):
            found |= self._logits_after(distinct[first : first + _MOST_REQUESTS])
        return [
            np.array([found[prefix] for prefix in prefixes], np.float32).reshape(-1, self.width)
            for prefixes in wanted
        ]

    def select(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def _logits_after(self, prefixes: list[Tokens]) -> dict[Tokens, Logits]:
        found = {}

        def take(number: int, result: Any) -> bool:
            found[prefixes[number]] = self._logits_in(result)
            return True

        # Nothing changes the logits of a greedy request, so every `logprobs_mode` gives the same.
        params = SamplingParams(
            max_tokens=1, temperature=0.0, logprobs=-1, flat_logprobs=True, detokenize=False
        )
        with _unlimited_logprobs(self._engine.model_config):
            run_batch(self._engine, ((prefix, params) for prefix in prefixes), self._lora, take)
        return found

    def _logits_in(self, result: Any) -> Logits:
        flat = result.logprobs
        arrays = flat.rows() if hasattr(flat, "rows") else None  # older releases have only lists
        tokens, values = arrays[:2] if arrays else (flat.token_ids[:], flat.logprobs[:])
        if np.size(tokens) < self.width:
            raise RuntimeError(
                f"vLLM gave {np.size(tokens)} logprobs for a vocabulary of {self.width} tokens, "
                f"and ended the request with the reason {result.finish_reason!r}"
            )
        logits = np.full(self.width, -np.inf, np.float32)
        logits[tokens] = values
        return logits


@contextmanager
def _unlimited_logprobs(config: Any) -> Iterator[None]:
    """Lifts `max_logprobs`, a guard against a server's clients that only the front end checks."""
    limit, config.max_logprobs = config.max_logprobs, -1
    try:
        yield
    finally:
        config.max_logprobs = limit
