"""The progress bar of a call with many prompts."""

from typing import Any

from tqdm import tqdm

_DELAY = 2  # seconds, so that a quick call prints nothing


def progress_bar(
    total: int | None, unit: str, wanted: bool | None, *, at_once: bool = False, **options: Any
) -> Any:
    """A bar on standard error. If `wanted` is None, several items get one on a terminal."""
    if wanted is None and total is not None and total < 2:
        wanted = False
    return tqdm(
        total=total,
        unit=unit,
        disable=None if wanted is None else not wanted,
        delay=0 if wanted or at_once else _DELAY,
        miniters=0,  # so that `update(0)` redraws the clock
        smoothing=0,  # a batch's texts end together, so only the mean rate says anything
        **options,
    )
