"""Logits and bitmasks of awkward shapes, and a judge of masking that works token by token."""

import numpy as np
import pytest
import torch

each_float = pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)

# Each takes three rows out of a larger tensor, whose other entries must stay as they are.
LAYOUTS = {
    "contiguous": lambda whole, width: whole.flatten()[: 3 * width].view(3, width),
    "strided rows": lambda whole, width: whole[::2, 1 : width + 1],
    "strided tokens": lambda whole, width: whole.view(-1, 6).T[:3, :width],
}
# Widths of logits, and words in a mask. The last two take several of the kernel's programs.
SIZES = [(1, 1), (50, 3), (96, 3), (131, 3), (40, 0), (8192, 256), (9001, 150)]


def random_masks(rows, words, seed=0):
    """Words that allow some tokens, all or none, since the kernels treat these differently."""
    rng = np.random.default_rng(seed)
    mixed = rng.integers(-(2**31), 2**31, (rows, words))
    return np.choose(rng.integers(4, size=mixed.shape), [mixed, mixed, 0, -1]).astype(np.int32)


def expected(logits, masks):
    """The masked logits, on the CPU."""
    result = logits.detach().cpu().clone()
    for row, words in zip(result, masks.tolist(), strict=True):
        allowed = {32 * n + bit for n, w in enumerate(words) for bit in range(32) if w >> bit & 1}
        row[[token for token in range(len(row)) if token not in allowed]] = -torch.inf
    return result


def assert_same(found, wanted):
    torch.testing.assert_close(found.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


def check_masking(mask_in_place, device, dtype, layout):
    """Tries a function of logits and NumPy masks on each size."""
    torch.manual_seed(0)
    for width, words in SIZES:
        whole = torch.randn(6, width + 5, dtype=torch.float64).to(dtype)
        whole[:, 2::7], whole[:, 3::11] = torch.nan, torch.inf
        masks, found = random_masks(3, words), whole.to(device, copy=True)
        mask_in_place(LAYOUTS[layout](found, width), masks)
        rows = LAYOUTS[layout](whole, width)
        rows.copy_(expected(rows, masks))
        assert_same(found, whole)
