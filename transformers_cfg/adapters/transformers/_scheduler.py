"""Shares the forward passes of one model among requests that each decode in their own thread.

A request's thread computes its masks, chooses its tokens, and asks for the next logits. The model's
thread runs passes over whatever has been asked for, and checks that each request is still wanted.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Condition, Thread

import numpy as np

from transformers_cfg._runtime.stepper import Logits

from ._paged import MOST_TOKENS, Chunk, PagedModel, Row

# A step waits for the requests that are still choosing their tokens. To leave one out costs about
# a step, so it waits for as long as the last one took, within these bounds in seconds.
_LEAST_PATIENCE, _MOST_PATIENCE = 0.02, 0.5
_POLL = 0.05  # seconds between checks that a waiting request is still wanted


@dataclass(eq=False)
class Job:
    """A request's share of the model."""

    pages: int
    check: Callable[[], None]  # raises if the request is no longer wanted
    rows: list[Row] = field(default_factory=list)
    counts: dict[Row, int] = field(default_factory=dict)  # of the logits that are still to come
    logits: dict[Row, Logits] = field(default_factory=dict)
    answer: Future[None] = field(default_factory=Future)
    is_new: bool = True  # until its prompts are read
    is_late: bool = False  # so passes no longer wait for it
    is_suspect: bool = False  # its pass has failed, and it repeats the step alone


class Scheduler:
    """Admits requests in order, each with all the pages that it can need, so none is preempted."""

    def __init__(self, model: PagedModel) -> None:
        self._model = model
        self._changed = Condition()
        self._waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self._has_thread = False

    @contextmanager
    def admitted(self, pages: int, check: Callable[[], None]) -> Iterator[Job]:
        """Waits for the pages. A request that takes them all has the model to itself."""
        job = Job(pages, check)
        try:
            with self._changed:
                self._waiting.append(job)
                while self._waiting[0] is not job or pages > self._free_pages():
                    self._changed.wait(_POLL)
                    check()
                self.running.append(self._waiting.popleft())
                self._changed.notify_all()
            yield job
        finally:
            with self._changed:
                (self.running if job in self.running else self._waiting).remove(job)
                self._changed.notify_all()

    def read(self, job: Job, counts: Sequence[int]) -> list[Logits]:
        """Reads the new tokens of a job's rows, and returns the logits after the last `count`."""
        with self._changed:
            job.counts, job.logits = dict(zip(job.rows, counts, strict=True)), {}
            job.answer, job.is_late, job.is_suspect = Future(), False, False
            if not self._has_thread:
                Thread(target=self._work, name="model", daemon=True).start()
                self._has_thread = True
            self._changed.notify_all()
        job.answer.result()
        return [job.logits[row] for row in job.rows]

    def running_if_full(self) -> int | None:
        """The number of running jobs, if a new one would have to wait."""
        with self._changed:
            is_full = self._waiting or not self._free_pages()
            return len(self.running) if is_full else None

    def _free_pages(self) -> int:
        return self._model.pages - sum(job.pages for job in self.running)

    def _work(self) -> None:
        patience = _LEAST_PATIENCE
        while due := self._next_jobs(patience):
            start = time.monotonic()
            jobs = list(filter(self._is_wanted, due))
            jobs = [job for job in jobs if job.is_suspect][:1] or jobs
            try:
                if jobs:
                    self._step(jobs)
            except Exception as error:
                self._recover(jobs, error)
            patience = min(max(time.monotonic() - start, _LEAST_PATIENCE), _MOST_PATIENCE)

    def _next_jobs(self, patience: float) -> list[Job]:
        """The jobs that have asked for logits. With none left to ask, the thread is to end."""
        with self._changed:
            self._changed.wait_for(lambda: any(j.counts for j in self.running) or not self.running)
            self._changed.wait_for(
                lambda: all(job.counts or job.is_late for job in self.running), patience
            )
            for job in self.running:
                job.is_late = not job.counts
            self._has_thread = bool(self.running)
            return [job for job in self.running if job.counts]

    def _is_wanted(self, job: Job) -> bool:
        try:
            job.check()
        except Exception as error:
            self._answer(job, error)
            return False
        return True

    def _step(self, jobs: list[Job]) -> None:
        self._model.keep_only(self._rows_in_use())
        # Answers go before prompts, so a long prompt holds up none. Prompts keep their order of
        # arrival, since short ones could otherwise overtake a long one for ever.
        jobs = sorted(jobs, key=lambda job: job.is_new)
        chunks = list(_chunks({row: n for job in jobs for row, n in job.counts.items()}))
        found = dict(zip((chunk.row for chunk in chunks), self._model.read(chunks), strict=True))
        # No attention mask hides a NaN, so it may have come from another row.
        if not jobs[0].is_suspect and any(np.isnan(each[:, 0]).any() for each in found.values()):
            raise FloatingPointError("the logits are NaN")
        for job in jobs:
            job.logits |= {row: found[row] for row in job.counts if row.cached == len(row.tokens)}
            if rest := {row: n for row, n in job.counts.items() if row not in job.logits}:
                job.counts = rest
            else:
                self._answer(job)

    def _recover(self, jobs: list[Job], error: Exception) -> None:
        """Lets each job of a failed pass try again alone, so that only the one at fault fails."""
        if jobs[0].is_suspect:
            self._answer(jobs[0], error)
            return
        message = "a forward pass failed (%r), so each of its requests repeats it alone"
        logging.getLogger("transformers_cfg").warning(message, error)
        for job in jobs:
            job.is_suspect = True
        # The pass may have spoiled what these rows had in the cache.
        self._model.keep_only(self._rows_in_use() - {row for job in jobs for row in job.counts})

    def _rows_in_use(self) -> set[Row]:
        with self._changed:
            return {row for job in self.running for row in job.rows}

    def _answer(self, job: Job, error: Exception | None = None) -> None:
        job.counts, job.is_new = {}, False
        if error is None:
            job.answer.set_result(None)
        else:
            job.answer.set_exception(error)


def _chunks(counts: dict[Row, int]) -> Iterator[Chunk]:
    """What the rows read in one step, in the order given, until the step is full."""
    room = MOST_TOKENS
    for row, count in counts.items():
        unread = len(row.tokens) - row.cached
        # The tokens whose logits are wanted stay together.
        length = unread if unread <= room else min(room, unread - count)
        if length:
            yield Chunk(row, length, count if length == unread else 0)
            room -= length
