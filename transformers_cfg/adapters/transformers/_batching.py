"""The backend with which concurrent calls of `stream` share a model's forward passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, fields
from typing import Any

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.devices import pass_cost
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Stepper

from ._backend import _Backend
from ._paged import PAGE_SIZE, CannotBatch, PagedModel, Row
from ._scheduler import Scheduler
from ._settings import ResolvedSettings
from ._stepper import TransformersStepper
from ._support import why_never_step

# The fields that a batch honours. Any other, also a later one, must have its default value.
_OF_REQUEST = {
    *("outputs", "sampling", "max_new_tokens", "budget", "forced_text", "logprobs", "on_step"),
    "options",  # `why_not_step` checks these
}
_OF_SAMPLING = {
    *("do_sample", "temperature", "top_k", "top_p", "seed", "num_return_sequences"),
    "num_beams",  # if it is 1
    "adjustments",  # our loops apply these, whatever the stepper
}


class SharedModel:
    """A model that many threads may give to `stream`, with a cache of up to `tokens` tokens."""

    def __init__(self, model: Any, tokens: int) -> None:
        if reason := why_never_step(model):
            raise CannotBatch(reason)
        self.model, self.paged = model, PagedModel(model, tokens)
        self.scheduler = Scheduler(self.paged)
        self.capacity = self.paged.pages * PAGE_SIZE  # tokens


class BatchingBackend(_Backend):
    """A request that cannot join the batch waits for it to end, and then runs alone."""

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, SharedModel)

    def __init__(self, model: SharedModel, tokenizer: Any) -> None:
        super().__init__(model.model, tokenizer)
        self._paged, self._scheduler = model.paged, model.scheduler

    def prefers_stepping(self, request: Request) -> bool:
        return self._can_join(request) or super().prefers_stepping(request)

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        self._check(request)
        stepper: _Admitted
        if self._can_join(request):
            stepper = _BatchedStepper(self._model, *self._arguments(request), request)
            stepper.can_cut = self._paged.can_cut
            stepper.admit(self._scheduler, _pages(request), request)
        else:
            stepper = _LoneStepper(self._model, *self._arguments(request), request)
            stepper.admit(self._scheduler, self._paged.pages, request)
        return stepper

    def run(self, request: Request) -> None:
        with self._scheduler.admitted(self._paged.pages, request.on_step):
            super().run(request)

    def _can_join(self, request: Request) -> bool:
        """This depends on the request alone, so that its text does not depend on the load."""
        return (
            _sets_only(request, _OF_REQUEST)
            and _sets_only(request.sampling, _OF_SAMPLING)
            and request.sampling.num_beams == 1
            and _pages(request) <= self._paged.pages
        )


class _Admitted(Stepper):
    """A stepper that holds its share of the model from `admit` until `close`."""

    def admit(self, scheduler: Scheduler, pages: int, request: Request) -> None:
        self._scheduler, self._share = scheduler, ExitStack()
        self._job = self._share.enter_context(scheduler.admitted(pages, request.on_step))

    def close(self) -> None:
        self._share.close()


class _LoneStepper(TransformersStepper, _Admitted):
    """The ordinary stepper, with a cache of its own."""


class _BatchedStepper(ResolvedSettings, _Admitted):
    """A stepper whose rows are in the shared cache. It can drop rows, but not fork them."""

    def __init__(
        self, model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any], request: Request
    ) -> None:
        super().__init__(model, inputs, options, request.groups)
        self.pass_cost = self._whole_cost = pass_cost(model.device)

    def draw_seed(self) -> int | None:
        return None  # a request that runs alone may have seeded torch's generator for itself

    def start(self, outputs: Sequence[Output]) -> None:
        self._job.rows = [Row(list(output.prompt)) for output in outputs]

    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        for row, more in zip(self._job.rows, tokens, strict=True):
            row.tokens += more
        self.pass_cost = self._whole_cost // len(self._scheduler.running)
        return self._scheduler.read(self._job, counts)

    def select(self, rows: Sequence[int]) -> None:
        self._job.rows = [self._job.rows[row] for row in rows]

    def cut(self, counts: Sequence[int]) -> None:
        for row, count in zip(self._job.rows, counts, strict=True):
            row.cached -= count
            del row.tokens[row.cached :]


def _pages(request: Request) -> int:
    lengths = (len(output.prompt) + request.max_new_tokens for output in request.outputs)
    return sum(-(-length // PAGE_SIZE) for length in lengths)


def _sets_only(settings: Any, names: set[str]) -> bool:
    """Whether all the other fields of a dataclass have their defaults."""
    return all(
        getattr(settings, each.name)
        == (each.default if each.default_factory is MISSING else each.default_factory())
        for each in fields(settings)
        if each.name not in names
    )
