"""`apply_bitmask`: checks a caller's logits and bitmask, and masks the logits in place."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .bitmasks import Bitmask, masked_copy

if TYPE_CHECKING:
    import torch

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def apply_bitmask(logits: torch.Tensor | NDArray[Any], bitmask: torch.Tensor | Bitmask) -> None:
    """Sets the `logits` of all tokens that the `bitmask` does not allow to minus infinity.

    Each is a torch tensor or a NumPy array, with one row for each sequence, or 1-D for a single
    one. The bitmask is int32, as `Matcher.fill_bitmask` writes it. Tokens beyond its end are
    masked, and bits beyond the end of the logits are ignored.

    On a CUDA device, the call does not wait for the GPU, and you may refill a bitmask in the CPU's
    memory as soon as it returns.

    It raises a `TypeError` for a wrong type or dtype, and a `ValueError` for a wrong shape.

    >>> import torch
    >>> vocabulary = Vocabulary([None, b"a", b"b", b"ab"], eos_token_ids=0)
    >>> bitmask, logits = torch.empty(1, dtype=torch.int32), torch.ones(4)
    >>> Matcher(Grammar.from_regex("ab"), vocabulary).fill_bitmask(bitmask.numpy())
    >>> apply_bitmask(logits, bitmask)
    >>> logits.tolist()
    [-inf, 1.0, -inf, 1.0]
    """
    rows, masks = _as_rows("logits", logits, _FLOATS), _as_rows("bitmask", bitmask, ("int32",))
    if rows.shape[0] != masks.shape[0]:
        raise ValueError(
            f"logits has the shape {tuple(logits.shape)} and bitmask has {tuple(bitmask.shape)}; "
            "give one row of the bitmask for each row of logits"
        )
    if 0 in rows.shape:
        return
    strides = rows.strides if isinstance(rows, np.ndarray) else rows.stride()
    if any(size > 1 and not stride for size, stride in zip(rows.shape, strides, strict=True)):
        raise ValueError("logits is an expanded view, whose entries share memory; give a copy")
    if isinstance(rows, np.ndarray):
        masks = masks if isinstance(masks, np.ndarray) else masks.numpy(force=True)
        rows[...] = masked_copy(rows, masks)[0]
    else:
        from .logits import mask_in_place

        mask_in_place(rows, masks)


def _as_rows(name: str, array: Any, dtypes: tuple[str, ...]) -> Any:
    """A 2-D view of one of the arguments."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if not (isinstance(array, np.ndarray) or (torch and torch.is_tensor(array))):
        raise TypeError(
            f"{name} must be a torch tensor or a NumPy array, not {type(array).__name__}"
        )
    if (dtype := _name_of(array.dtype)) not in dtypes:
        raise TypeError(f"{name} must have the dtype {' or '.join(dtypes)}, not {dtype}")
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} has the shape {tuple(array.shape)}; give one row, or a row for each sequence"
        )
    return array if array.ndim == 2 else array[None]


@cache  # NumPy takes microseconds to print a dtype
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
