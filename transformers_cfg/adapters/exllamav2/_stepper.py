"""The stepping interface on an ExLlamaV2 model, with a cache of its own for one call.

All rows of such a cache have one length, so they serve one prompt at a time. A pass uses the first
so many of them, which are called slots here: reordering rows only renumbers their slots.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import GPU_PASS_COST, Logits, Stepper, shared_length
from transformers_cfg.adapters._shared import importing

with importing("exllamav2", "exllamav2"):
    from exllamav2 import attn
    from exllamav2.device import set_device_streams

PAGE = 256  # a cache holds whole pages of this many tokens
_MOST_LOGITS = 64  # a longer pass would compute them for each token, so it is split in two


def whole_pages(length: int) -> int:
    return -(-length // PAGE) * PAGE


def has_fused_attention(config: Any) -> bool:
    has_flash = attn.has_flash_attn and not config.no_flash_attn
    return bool(has_flash or (attn.has_xformers and not config.no_xformers))


class ExLlamaV2Stepper(Stepper):
    """`cache_class` makes the cache, for at most `rows` rows of `longest` tokens."""

    max_rows = 1
    is_ragged = False
    pass_cost = GPU_PASS_COST

    def __init__(self, model: Any, cache_class: Any, loras: Any, rows: int, longest: int) -> None:
        self._model, self._cache_class, self._loras = model, cache_class, loras
        self._rows, self._longest = rows, longest
        self.width = model.config.vocab_size
        self._cache: Any = None
        self._prefix: list[int] = []  # what all slots hold: the prompt without its last token

    def start(self, outputs: Sequence[Output]) -> None:
        [output] = outputs
        *prefix, last = output.prompt
        if self._cache is not None:  # the last prompt may have begun in the same way
            self._cache.current_seq_len = shared_length(prefix, self._prefix)
        self._prefix, self._is_prefix_read = prefix, False
        self._tails = [[last]]  # for each slot, its tokens after the prefix
        self._slots = [0]  # for each row

    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        for slot, more in zip(self._slots, tokens, strict=True):
            self._tails[slot] += more
        self._make_room()
        if not self._is_prefix_read:
            self._read_prefix()
        read = self._cache.current_seq_len - len(self._prefix)
        logits = self._logits(torch.tensor([tail[read:] for tail in self._tails]), max(1, *counts))
        end = logits.shape[1]
        return [logits[slot, end - n :] for slot, n in zip(self._slots, counts, strict=True)]

    def select(self, rows: Sequence[int]) -> None:
        sources = [self._slots[row] for row in rows]
        free = (slot for slot in range(len(rows)) if slot not in sources)
        tails, self._slots = {}, []
        for source in sources:
            stays = source < len(rows) and source not in tails
            slot = source if stays else next(free)
            if not stays:
                self._copy(source, slot, 1, len(self._prefix))
            tails[slot] = list(self._tails[source])
            self._slots.append(slot)
        self._tails = [tails[slot] for slot in range(len(rows))]

    def cut(self, counts: Sequence[int]) -> None:
        [count] = set(counts)
        self._cache.current_seq_len -= count
        self._tails = [tail[: len(tail) - count] for tail in self._tails]

    def close(self) -> None:
        self._cache = None

    def _make_room(self) -> None:
        """Grows the cache with the text, since few texts come near their limit.

        The tokens are read anew: to copy them, both caches would have to fit in memory.
        """
        prefix, tail = len(self._prefix), len(self._tails[0])
        if self._cache is None or prefix + tail > self._cache.max_seq_len:
            self._cache, self._is_prefix_read = None, False
            length = whole_pages(min(prefix + max(4 * tail, PAGE), self._longest))
            set_device_streams()  # a new cache is zeroed, which must not race with the first pass
            self._cache = self._cache_class(self._model, batch_size=self._rows, max_seq_len=length)

    def _read_prefix(self) -> None:
        if unread := self._prefix[self._cache.current_seq_len :]:
            self._forward(torch.tensor([unread]), preprocess_only=True)
        if self._rows > 1:
            self._copy(0, 1, self._rows - 1, 0)
        self._is_prefix_read = True

    def _copy(self, source: int, target: int, copies: int, start: int) -> None:
        """Copies a slot's columns from `start` on, to so many slots from `target` on."""
        columns = start, self._cache.current_seq_len - start
        self._cache.copy_states(self._cache, *columns, *columns, source, 1, target, copies)

    def _logits(self, ids: torch.Tensor, keep: int) -> Logits:
        """Reads the ids, and returns the logits after the last `keep` of them."""
        most = min(self._model.config.max_output_len or _MOST_LOGITS, _MOST_LOGITS)
        if ids.shape[1] > max(most, keep):
            self._forward(ids[:, :-keep], preprocess_only=True)
            ids = ids[:, -keep:]
        logits = torch.cat([self._forward(part) for part in ids.split(most, dim=1)], 1)
        return logits[:, -keep:, : self.width].cpu().float().numpy()

    def _forward(self, ids: torch.Tensor, **options: Any) -> Any:
        config = self._model.config
        # Where ExLlamaV2 falls back on torch's SDPA, it gives no causal mask, and a draft would see
        # its own future. Its plain attention has one.
        no_sdpa, config.no_sdpa = config.no_sdpa, True
        try:
            return self._model.forward(ids, self._cache, loras=self._loras, **options)
        finally:
            config.no_sdpa = no_sdpa
