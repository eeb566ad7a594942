"""Applies packed token masks to torch logits, on their own device."""

import numpy as np
import torch
from numpy.typing import NDArray

from . import _kernel

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}

# For each float type, the bits of minus infinity as an integer.
_MINUS_INFINITY = {
    dtype: int(torch.tensor(-torch.inf, dtype=dtype, device="cpu").view(_INTEGERS[dtype.itemsize]))
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}


def mask_logits(logits: torch.Tensor, masks: NDArray[np.int32]) -> tuple[torch.Tensor, list[int]]:
    """A copy with -inf for all that the masks lack, and the rows that are then wholly -inf.

    It is a copy because hosts keep the tensor that they pass.
    """
    dtype = logits.dtype
    if not logits.is_cpu or logits.requires_grad or dtype not in _MINUS_INFINITY:
        return mask_with_torch(logits, masks)
    logits = logits.contiguous() if logits.stride(1) != 1 else logits
    out = torch.empty_like(logits, memory_format=torch.contiguous_format)
    source, target = logits, out
    if dtype is torch.bfloat16:  # NumPy has no such type, and the kernel only moves bits
        source, target = logits.view(torch.int16), out.view(torch.int16)
    return out, _kernel.mask_logits(source.numpy(), masks, target.numpy(), _MINUS_INFINITY[dtype])


def mask_with_torch(
    logits: torch.Tensor, masks: NDArray[np.int32]
) -> tuple[torch.Tensor, list[int]]:
    """The same for any device. Only the packed bits travel there."""
    words = torch.from_numpy(masks).to(logits.device)
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    bits = (words.unsqueeze(-1) >> shifts & 1).flatten(1)
    bits = torch.nn.functional.pad(bits, (0, logits.shape[1] - bits.shape[1]))
    out = logits.masked_fill(bits == 0, -torch.inf)
    return out, torch.isneginf(out).all(dim=1).nonzero().flatten().tolist()
