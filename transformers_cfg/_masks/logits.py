"""Applies packed token masks to torch logits, on their own device."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from transformers_cfg._errors import warn

from .bitmasks import Bitmask, masked_copy

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_BFLOAT16_MINUS_INFINITY = int(
    torch.tensor(-torch.inf, dtype=torch.bfloat16, device="cpu").view(torch.int16)
)

_triton_has_failed_on: set[torch.device] = set()


def mask_logits(logits: torch.Tensor, masks: Bitmask) -> tuple[torch.Tensor, list[int]]:
    """A copy with -inf for all that the masks lack, and the rows that are then wholly banned.

    It is a copy because hosts keep the tensor that they pass.
    """
    if not (logits.is_cpu and _suits_kernels(logits)):
        out = logits.clone()
        mask_in_place(out, masks)
        is_starved = is_banned(out.amax(dim=1)).tolist()
        return out, [row for row in range(len(out)) if is_starved[row]]
    # NumPy allocates, since older glibc fails to reuse torch's aligned blocks: the heap would
    # grow by one copy of the logits a step.
    if logits.dtype is torch.bfloat16:
        bits = logits.view(torch.int16).numpy()
        masked, starved = masked_copy(bits, masks, _BFLOAT16_MINUS_INFINITY)
        return torch.from_numpy(masked).view(torch.bfloat16), starved
    masked, starved = masked_copy(logits.numpy(), masks)
    return torch.from_numpy(masked), starved


def mask_in_place(logits: torch.Tensor, masks: Bitmask | torch.Tensor) -> None:
    """Writes -inf for all that the masks lack. Only the packed bits are sent to the device."""
    if logits.is_cpu and _suits_kernels(logits):
        on_host = masks if isinstance(masks, np.ndarray) else masks.numpy(force=True)
        logits.copy_(mask_logits(logits, on_host)[0])
        return
    words = send_masks(masks, logits.device)
    if not (logits.is_cuda and _suits_kernels(logits) and _try_triton(logits, words)):
        mask_with_torch(logits, words)


def send_masks(masks: Bitmask | torch.Tensor, device: torch.device) -> torch.Tensor:
    """The masks as a contiguous tensor on a device. This does not wait for a CUDA device."""
    if isinstance(masks, torch.Tensor):
        if not masks.is_cpu:
            return masks.to(device).contiguous()
        masks = masks.numpy()
    is_cuda = device.type == "cuda"
    if is_cuda and torch.cuda.is_current_stream_capturing():
        raise ValueError(
            "a CUDA graph would replay this step's bitmask for ever; give a bitmask that is on "
            "the GPU, and copy each step's into it"
        )
    # The caller may refill even pinned masks before the transfer runs, so it reads from a copy.
    # torch's allocator does not reuse that memory until the transfer is done.
    staged = torch.empty(masks.shape, dtype=torch.int32, device="cpu", pin_memory=is_cuda)
    staged.numpy()[...] = masks
    return staged.to(device, non_blocking=is_cuda)


def mask_with_torch(logits: torch.Tensor, words: torch.Tensor) -> None:
    """Masks in place on any device, with temporaries of two bytes for each logit."""
    covered = min(logits.shape[1], 32 * words.shape[1])
    if covered:
        bits = words.flatten().view(torch.uint8).unsqueeze(-1) & _bit_values(logits.device)
        is_masked = (bits == 0).view(len(logits), -1)
        logits[:, :covered].masked_fill_(is_masked[:, :covered], -torch.inf)
    if covered < logits.shape[1]:
        logits[:, covered:].fill_(-torch.inf)


def mask_or_overrule(logits: torch.Tensor, masks: Bitmask) -> torch.Tensor:
    """A masked copy, in which no row is wholly banned."""
    masked, starved = mask_logits(logits, masks)
    if starved:
        overrule_bans(masked, masks, starved)
    return masked


def mask_or_overrule_in_place(logits: torch.Tensor, masks: Bitmask) -> None:
    """Like `mask_or_overrule`, but in place, and with no wait for the device."""
    words = masks if logits.is_cpu else send_masks(masks, logits.device)
    mask_in_place(logits, words)
    is_starved = is_banned(logits.amax(dim=1, keepdim=True))
    # To ask a GPU whether any row is starved would take longer than to mask again.
    if not logits.is_cpu or is_starved.any():
        mask_in_place(logits.masked_fill_(is_starved, 0), words)


def overrule_bans(masked: torch.Tensor, masks: Bitmask, rows: list[int]) -> None:
    """Restores the legal tokens of rows in which other processors have banned them all.

    Their scores are lost by then, so they come back as equals.
    """
    masked[rows] = mask_logits(torch.zeros_like(masked[rows]), masks[rows])[0]


def is_banned(logits: torch.Tensor) -> torch.Tensor:
    """Which logits are banned. `remove_invalid_values` turns -inf into the lowest finite value."""
    return logits <= torch.finfo(logits.dtype).min


def _suits_kernels(logits: torch.Tensor) -> bool:
    """Whether our kernels can take these logits. Autograd would not see what they do."""
    return logits.dtype in _FLOATS and not logits.requires_grad


def _try_triton(logits: torch.Tensor, words: torch.Tensor) -> bool:
    """Masks with the Triton kernel if that works here, and returns whether it did."""
    if not _has_triton() or logits.device in _triton_has_failed_on:
        return False
    try:
        from .triton_kernel import mask_with_triton

        with torch.cuda.device(logits.device):
            mask_with_triton(logits, words)
    except Exception as error:  # Triton needs a C compiler, a writable cache and a recent GPU
        _triton_has_failed_on.add(logits.device)
        reason = str(error).strip().partition("\n")[0]
        warn(f"Triton failed on {logits.device} ({reason}), so slower torch code masks the logits")
        return False
    return True


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def _bit_values(device: torch.device) -> torch.Tensor:
    return torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8, device=device)
