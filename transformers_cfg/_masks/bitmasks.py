"""Sets of tokens as packed words: token `t` is bit `t % 32` of word `t // 32`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transformers_cfg import _kernel

Bitmask = NDArray[np.int32]

ALL_BANNED = (
    "other settings ban every token that the grammar or constraint allows, so they are overruled "
    "there. Look at min_length, min_new_tokens, no_repeat_ngram_size, forced and suppressed "
    "tokens, also in the model's generation_config"
)

# For each float type, the bits of minus infinity as an integer.
_MINUS_INFINITY = {
    np.dtype(f"f{size}"): int(np.array(-np.inf, f"f{size}").view(f"i{size}")) for size in (2, 4, 8)
}
_ID_LIMIT = 1 << 26  # far beyond any vocabulary; a stray number must not allocate gigabytes


def word_count(tokens: int) -> int:
    return (tokens + 31) // 32


def pack(allowed: Any) -> Bitmask:
    """The mask of some ids, or of a boolean array. It may be shorter or longer than the logits."""
    values = _as_array(allowed)
    if values.dtype != np.bool_:
        if values.size and not 0 <= values.min() <= values.max() < _ID_LIMIT:
            stray = values.min() if values.min() < 0 else values.max()
            raise ValueError(f"allowed_tokens() returned {stray}, which is not a token id")
        ids, values = values, np.zeros(int(values.max(initial=0)) + 1, np.bool_)
        values[ids] = True
    packed = np.zeros(word_count(len(values)) * 4, np.uint8)
    packed[: (len(values) + 7) // 8] = np.packbits(values, bitorder="little")
    return packed.view("<i4")


def unpack(mask: Bitmask) -> NDArray[np.bool_]:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


def contains(mask: Bitmask, token: int) -> bool:
    return 0 <= token < len(mask) * 32 and bool(mask.item(token // 32) >> token % 32 & 1)


def allow(mask: Bitmask, token: int) -> None:
    mask.view(np.uint32)[token // 32] |= np.uint32(1 << token % 32)


def fill(out: Bitmask, mask: Bitmask | None) -> None:
    """Overwrites `out` with a mask of any length. None stands for every token."""
    if mask is None:
        out.fill(-1)
    else:
        out[: len(mask)] = mask[: len(out)]
        out[len(mask) :] = 0


def clear_from(out: Bitmask, token: int) -> None:
    """Clears the bits of `token` and of all later tokens."""
    out[word_count(token) :] = 0
    if token % 32:
        out[token // 32] &= (1 << token % 32) - 1


def mask_scores(scores: NDArray[np.float32], mask: Bitmask) -> tuple[NDArray[np.float32], bool]:
    """A copy with -inf for all that the mask lacks, and whether bans had to be overruled.

    If others have banned every token of the mask, those come back as equals.
    """
    masked, starved = masked_copy(np.asarray(scores, np.float32)[None], mask[None])
    if starved:
        masked[0, np.flatnonzero(unpack(mask)[: len(scores)])] = 0
    return masked[0], bool(starved)


def masked_copy(
    logits: NDArray[Any], masks: Bitmask, minus_infinity: int | None = None
) -> tuple[NDArray[Any], list[int]]:
    """A copy with -inf for all that the masks lack, and the rows that are then wholly banned.

    The kernel only moves bits, so a float type that NumPy lacks can come as integers, with the
    bits of its `minus_infinity`.
    """
    if logits.strides[1] != logits.itemsize:
        logits = np.ascontiguousarray(logits)
    masked = np.empty(logits.shape, logits.dtype)
    banned = minus_infinity or _MINUS_INFINITY[logits.dtype]
    return masked, _kernel.mask_logits(logits, np.ascontiguousarray(masks), masked, banned)


def _as_array(allowed: Any) -> NDArray[Any]:
    if hasattr(allowed, "detach"):  # a torch tensor, on any device
        allowed = allowed.numpy(force=True)
    elif isinstance(allowed, range):
        allowed = np.arange(allowed.start, allowed.stop, allowed.step)
    elif isinstance(allowed, Iterable) and not isinstance(allowed, (np.ndarray, list, str)):
        allowed = list(allowed)
    values = np.asarray(allowed)
    if values.shape == (0,):
        return values.astype(np.intp)
    if values.ndim != 1 or values.dtype.kind not in "biu":
        raise TypeError(
            "allowed_tokens() must return token ids, a 1-D boolean array or None, not "
            f"{type(allowed).__name__} of {values.dtype} with shape {values.shape}"
        )
    return values
