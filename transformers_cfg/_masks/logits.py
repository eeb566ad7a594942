"""Applies packed token masks to torch logits, on their own device."""

from functools import cache

import numpy as np
import torch

from transformers_cfg import _kernel

from .bitmasks import Bitmask

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}

# For each float type, the bits of minus infinity as an integer.
_MINUS_INFINITY = {
    dtype: int(torch.tensor(-torch.inf, dtype=dtype, device="cpu").view(_INTEGERS[dtype.itemsize]))
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}


def mask_logits(logits: torch.Tensor, masks: Bitmask) -> tuple[torch.Tensor, list[int]]:
    """A copy with -inf for all that the masks lack, and the rows that are then wholly banned.

    It is a copy because hosts keep the tensor that they pass.
    """
    dtype = logits.dtype
    if not logits.is_cpu or logits.requires_grad or dtype not in _MINUS_INFINITY:
        return mask_with_torch(logits, masks)
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    is_foreign = dtype is torch.bfloat16  # NumPy has no such type, and the kernel only moves bits
    source = (logits.view(torch.int16) if is_foreign else logits).numpy()
    # NumPy allocates, since older glibc fails to reuse torch's aligned blocks: the heap would
    # grow by one copy of the logits a step.
    target = np.empty(source.shape, source.dtype)
    starved = _kernel.mask_logits(source, masks, target, _MINUS_INFINITY[dtype])
    out = torch.from_numpy(target)
    return out.view(dtype) if is_foreign else out, starved


def mask_with_torch(logits: torch.Tensor, masks: Bitmask) -> tuple[torch.Tensor, list[int]]:
    """The result of `mask_logits` on any device. Only the packed bits are sent to it."""
    packed = torch.from_numpy(masks.view(np.uint8)).to(logits.device)
    bits = (packed.unsqueeze(-1) & _bit_values(logits.device)).flatten(1)
    bits = torch.nn.functional.pad(bits, (0, logits.shape[1] - bits.shape[1]))
    out = logits.masked_fill(bits == 0, -torch.inf)
    return out, is_banned(out.amax(dim=1)).nonzero().flatten().tolist()


def mask_or_overrule(logits: torch.Tensor, masks: Bitmask) -> torch.Tensor:
    """A masked copy, in which no row is wholly banned."""
    masked, starved = mask_logits(logits, masks)
    if starved:
        overrule_bans(masked, masks, starved)
    return masked


def overrule_bans(masked: torch.Tensor, masks: Bitmask, rows: list[int]) -> None:
    """Restores the legal tokens of rows in which other processors have banned them all.

    Their scores are lost by then, so they come back as equals.
    """
    masked[rows] = mask_logits(torch.zeros_like(masked[rows]), masks[rows])[0]


def is_banned(logits: torch.Tensor) -> torch.Tensor:
    """Which logits are banned. `remove_invalid_values` turns -inf into the lowest finite value."""
    return logits <= torch.finfo(logits.dtype).min


@cache
def _bit_values(device: torch.device) -> torch.Tensor:
    return torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)
