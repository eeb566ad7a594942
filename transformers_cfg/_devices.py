"""What the engines that run on torch have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ._sampling import Sampling


def check_device(device: str) -> None:
    if device == "auto":
        return
    try:
        torch.zeros(1, device=device).item()
    except Exception as error:  # its type depends on the backend
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot use --device {device} ({reason}); try auto or cpu") from None


def watching(watch: Callable[[Any], None] | None) -> list[Any]:
    """The logits processors that show the first row to `watch`: one or none."""

    def show(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        assert watch
        watch(scores[0].float().numpy(force=True))
        return scores

    return [show] if watch else []


@contextmanager
def seeded(sampling: Sampling, device: torch.device, index: int = 0) -> Iterator[None]:
    """Seeds torch's generators for a while, and then gives the user's own sequence back."""
    if sampling.seed is None:
        yield
        return
    module = None if device.type == "cpu" else getattr(torch, device.type, None)
    devices = range(module.device_count()) if module else ()
    with torch.random.fork_rng(devices, device_type=device.type if module else "cuda"):
        torch.manual_seed(sampling.seed_for(index))
        yield
