"""Decides between our decoding loops and the engine's own, and runs a request on ours."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from transformers_cfg._runtime.backend import Backend, Request

from .beam_search import BeamSearch, run_searches
from .choosing import Chooser
from .jump_forward import Row, run_rows

T = TypeVar("T")


def loop_for(backend: Backend, request: Request) -> Callable[[], None]:
    """The function that generates the request's outputs. It raises if no loop can honour it."""
    has_beams = request.sampling.num_beams > 1
    if has_beams and request.forced_text:
        raise ValueError(
            "cannot skip forced text: beam search compares its beams token by token; leave out "
            "forced_text"
        )
    reason = backend.why_not_step(request)
    is_needed = has_beams or request.forced_text or request.logprobs is not None
    if reason is None and (is_needed or backend.prefers_stepping(request)):
        return partial(_step, backend, request)
    if request.forced_text:
        raise ValueError(f"cannot skip forced text: {reason}; leave out forced_text")
    if has_beams and not backend.run_has_beams:
        raise ValueError(f"cannot search with beams: {reason}; leave out num_beams")
    if request.logprobs is not None and not backend.run_has_scores:
        raise ValueError(f"cannot score the tokens: {reason}; leave out logprobs and any trace")
    return partial(backend.run, request)


def _step(backend: Backend, request: Request) -> None:
    sampling = request.sampling
    has_beams = sampling.num_beams > 1
    rows_each = sampling.beam_rows if has_beams else 1
    with closing(backend.stepper(request, rows_each)) as stepper:
        chooser = Chooser(sampling, stepper)
        at_once = stepper.max_rows and max(1, stepper.max_rows // rows_each)
        if has_beams:
            for groups in _batches(request.groups, at_once):
                searches = [BeamSearch(group, request, chooser) for group in groups]
                run_searches(stepper, searches, request.on_step)
            return
        encode = None if request.forced_text is False else backend.encode_text
        for outputs in _batches(request.outputs, at_once):
            run_rows(stepper, [Row(output, chooser, encode) for output in outputs])


def _batches(items: Sequence[T], size: int | None) -> Iterator[Sequence[T]]:
    size = size or len(items)
    return (items[start : start + size] for start in range(0, len(items), size))
