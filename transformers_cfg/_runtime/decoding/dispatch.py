"""Decides between our decoding loops and the engine's own, and runs a request on ours."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import combinations
from typing import TypeVar

from transformers_cfg._runtime.backend import Backend, Request
from transformers_cfg._runtime.stepper import Stepper

from .beam_search import BeamSearch
from .choosing import Chooser
from .hypotheses import run_searches
from .jump_forward import Row, run_rows
from .lookahead import Lookahead
from .particles import ParticleFilter
from .whole_choices import ChoiceScorer

T = TypeVar("T")

_PARTICLE_ROWS = 256  # at one time, unless the engine has a limit of its own

# The options that need our loops on most engines, and what each does.
_PURPOSES = {
    "num_beams": "search with beams",
    "num_particles": "sample with particles",
    "forced_text": "skip forced text",
    "score_choices": "score choices whole",
    "token_healing": "heal the prompt",
}
# These compare their candidates token by token.
_SEARCHES = {
    "num_beams": "beam search compares its beams",
    "num_particles": "particles are weighed",
}


def loop_for(backend: Backend, request: Request) -> Callable[[], None]:
    """The function that generates the request's outputs. It raises if no loop can honour it."""
    given = {
        "num_beams": request.sampling.num_beams > 1,
        "num_particles": request.sampling.num_particles,
        "forced_text": request.forced_text,
        "score_choices": request.score_choices,
        "token_healing": request.is_healed,
    }
    needs = [name for name, value in given.items() if value]
    # The searches come first in `given`, so each is paired with all other options.
    for search, name in combinations(needs, 2):
        if search in _SEARCHES and name != "token_healing":
            raise _refusal(name, f"{_SEARCHES[search]} token by token")
    if request.score_choices and any(callable(output.constraint) for output in request.outputs):
        raise _refusal("score_choices", "a TokenConstraint does not list its alternatives")

    needs += request.sampling.adjustments.given
    reason = backend.why_not_step(request)
    if reason is None:
        is_needed = needs or request.logprobs is not None or backend.prefers_stepping(request)
        return partial(_step, backend, request) if is_needed else partial(backend.run, request)
    for name in needs:
        if name != "num_beams" or not backend.run_has_beams:
            raise _refusal(name, reason)
    if request.logprobs is not None and not backend.run_has_scores:
        raise ValueError(f"cannot score the tokens: {reason}; leave out logprobs and any trace")
    return partial(backend.run, request)


def _refusal(name: str, reason: str) -> ValueError:
    purpose = _PURPOSES.get(name, f"apply {name}")
    return ValueError(f"cannot {purpose}: {reason}; leave out {name}")


def _step(backend: Backend, request: Request) -> None:
    sampling = request.sampling
    has_beams = sampling.num_beams > 1
    rows_each = sampling.beam_rows if has_beams else sampling.num_particles or 1
    with closing(backend.stepper(request, rows_each)) as stepper:
        chooser = Chooser(sampling, stepper)
        at_once = stepper.max_rows and max(1, stepper.max_rows // rows_each)
        if has_beams:
            for groups in _batches(request.groups, at_once):
                searches = [
                    BeamSearch(group, request, chooser, backend.encode_text) for group in groups
                ]
                run_searches(stepper, searches, request.on_step)
        elif sampling.num_particles:
            for outputs in _batches(request.outputs, at_once or -(-_PARTICLE_ROWS // rows_each)):
                filters = [ParticleFilter(output, request, chooser) for output in outputs]
                run_searches(stepper, filters, request.on_step)
        else:
            _decode_rows(backend, request, stepper, chooser)


def _decode_rows(backend: Backend, request: Request, stepper: Stepper, chooser: Chooser) -> None:
    encode = None if request.forced_text is False else backend.encode_text
    if not request.score_choices:
        for outputs in _batches(request.outputs, stepper.max_rows):
            run_rows(stepper, [Row(output, chooser, encode) for output in outputs])
        return
    lookahead = Lookahead(stepper)
    for output in request.outputs:
        scorer = ChoiceScorer(output, lookahead, chooser, backend.encode_text)
        run_rows(lookahead, [Row(output, chooser, encode, scorer)])


def _batches(items: Sequence[T], size: int | None) -> Iterator[Sequence[T]]:
    size = size or len(items)
    return (items[start : start + size] for start in range(0, len(items), size))
