"""What the engines that run on torch have in common."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from .relay import on_switch
from .sampling import Sampling
from .stepper import CPU_PASS_COST, GPU_PASS_COST


def check_device(device: str) -> None:
    if device == "auto":
        return
    try:
        torch.zeros(1, device=device).item()
    except Exception as error:  # its type depends on the backend
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot use --device {device} ({reason}); try auto or cpu") from None


def draw_seed() -> int:
    """A seed from torch's own generator, so that `torch.manual_seed` makes a call repeatable."""
    return int(torch.randint(2**31, (), device="cpu"))


def pass_cost(device: torch.device) -> int:
    return CPU_PASS_COST if device.type == "cpu" else GPU_PASS_COST


@contextmanager
def seeded(sampling: Sampling, device: torch.device, index: int = 0) -> Iterator[None]:
    """Seeds torch's generators for the model alone.

    The caller's own sequence is put back at the end, and between the pieces of a stream.
    """
    if sampling.seed is None:
        yield
        return
    seed = sampling.seed_for(index)
    devices = [torch.device("cpu")]
    if device.type != "cpu":  # a model may be spread over all of them
        count = torch.get_device_module(device).device_count()
        devices += [torch.device(device.type, number) for number in range(count)]
    idle = {each: torch.Generator(each).manual_seed(seed).get_state() for each in devices}

    def swap() -> None:
        for each, state in idle.items():
            idle[each] = _exchange_random_state(each, state)

    swap()
    try:
        with on_switch(swap):
            yield
    finally:
        swap()


def _exchange_random_state(device: torch.device, state: torch.Tensor) -> torch.Tensor:
    module, place = (
        (torch, ()) if device.type == "cpu" else (torch.get_device_module(device), [device])
    )
    before: torch.Tensor = module.get_rng_state(*place)
    module.set_rng_state(state, *place)
    return before


def thread_settings(device: torch.device) -> AbstractContextManager[Any]:
    """Takes the settings that torch keeps for each thread now, and applies them where entered."""
    settings: list[Callable[[], Any]] = [
        partial(torch.autocast, kind, torch.get_autocast_dtype(kind))
        for kind in {"cpu", device.type}
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    ]
    if torch.is_inference_mode_enabled():
        settings.append(torch.inference_mode)
    module = torch.get_device_module(device)
    if hasattr(module, "device"):  # the CPU and mps have no current device or stream
        settings.append(partial(module.device, module.current_device()))
        settings.append(partial(module.stream, module.current_stream()))
    return _entering(settings)


@contextmanager
def _entering(settings: list[Callable[[], Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(setting())
        yield
