"""The Triton kernel that masks logits in place on a GPU. Importing it imports Triton."""

import torch
import triton
import triton.language as tl

_WORDS = 128  # of one row's mask, for each program


def mask_with_triton(logits: torch.Tensor, words: torch.Tensor) -> None:
    """Launches the kernel on the current device and stream. `words` must be contiguous."""
    rows, width = logits.shape
    grid = rows, -(-width // (32 * _WORDS))
    sizes = width, words.shape[1], *logits.stride()
    # The kernel has no float arithmetic to fuse, but Triton 3.9 warns unless it is told.
    _mask[grid](logits, words, *sizes, _WORDS, enable_fp_fusion=False)


# Triton reads annotations as types of its own, and wants none on pointers.
@triton.jit  # type: ignore[untyped-decorator]
def _mask(  # type: ignore[no-untyped-def]
    logits, words, width, word_count, row_stride, token_stride, WORDS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    places = tl.program_id(1) * WORDS + tl.arange(0, WORDS)[:, None]
    word = tl.load(words + row * word_count + places, mask=places < word_count, other=0)
    bits = tl.arange(0, 32)[None, :]
    tokens = places * 32 + bits
    pointers = logits + row * row_stride + tokens.to(tl.int64) * token_stride
    # Deciding by whole words keeps the loads and stores vectorized. A word that allows all of its
    # tokens needs neither, and one that allows none needs no load.
    changes = (tokens < width) & (word != -1)
    values = tl.load(pointers, mask=changes & (word != 0))
    banned = tl.cast(float("-inf"), values.dtype)  # the interpreter has no bfloat16 constants
    tl.store(pointers, tl.where((word >> bits) & 1 != 0, values, banned), mask=changes)
