"""`fill_bitmasks`: the masks of many matchers in one call."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from transformers_cfg import _kernel

from .matcher import Matcher, states_of

if TYPE_CHECKING:
    import torch

    from .bitmasks import Bitmask

_ROWS_A_THREAD = 64  # with fewer, starting a thread costs about as much as it saves


def fill_bitmasks(
    matchers: Iterable[Matcher], out: Bitmask | torch.Tensor, *, threads: int | None = None
) -> None:
    """Overwrites row `i` of `out` as `matchers[i].fill_bitmask` would, without holding the GIL.

    `out` is a 2-D int32 array, or a tensor on the CPU. The matchers may have different grammars.
    By default there is one of the `threads` for every 64 rows, as far as there are cores.

    It raises a `TypeError` for a wrong type or dtype, and a `ValueError` for a wrong shape. The
    `GrammarError` of a limit names its row; other rows may then be unfilled.

    >>> import numpy as np
    >>> vocabulary = Vocabulary([None, b"a", b"b"], eos_token_ids=0)
    >>> matchers = [Matcher(Grammar.from_regex(text), vocabulary) for text in ("a", "b")]
    >>> out = np.empty((2, 1), np.int32)
    >>> fill_bitmasks(matchers, out)
    >>> out.tolist()
    [[2], [4]]
    """
    rows = list(matchers)
    kinds: set[type[Matcher]] = set(map(type, rows))
    if not all(issubclass(kind, Matcher) for kind in kinds):
        row = next(row for row, each in enumerate(rows) if not isinstance(each, Matcher))
        raise TypeError(f"matchers[{row}] is a {type(rows[row]).__name__}; give a Matcher")
    if threads is None:
        threads = min(len(rows) // _ROWS_A_THREAD, _cores()) or 1
    elif operator.index(threads) < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}")
    masks = out.numpy() if hasattr(out, "numpy") else out
    _kernel.fill_bitmasks(states_of(rows), masks, threads)
    if own := {kind for kind in kinds if kind.fill_bitmask is not Matcher.fill_bitmask}:
        for matcher, mask in zip(rows, masks, strict=True):
            if type(matcher) in own:
                matcher.fill_bitmask(mask)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
