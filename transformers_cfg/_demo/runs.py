"""Shares one model among the visitors: their runs take turns, and each can be stopped."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import takewhile
from threading import Event

from . import status
from .generation import Frame, Generation, Settings, Stopped

_MOST_RUNS = 32  # each holds one of Gradio's 40 workers, and checking a grammar needs one too
_FRAME_SECONDS = 0.05


@dataclass
class _Run:
    visitor: str
    frame: Frame = field(default_factory=Frame)
    stop: Event = field(default_factory=Event)


@dataclass
class _Clicks:
    """The numbers of a visitor's last clicks. The browser counts, as requests can overtake."""

    generate: int = 0
    stop: int = 0


class Runner:
    """The queue of runs. Its coroutines share Gradio's event loop, so they need no lock.

    Some engines hold a single sequence, so the model has one thread.
    """

    def __init__(self, generation: Generation) -> None:
        self.has_beams = generation.has_beams
        self._generation = generation
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._runs: dict[Future[None], _Run] = {}  # the oldest first
        self._clicks: dict[str, _Clicks] = {}

    async def run(
        self, visitor: str, click: int, settings: Settings
    ) -> AsyncIterator[Frame | None]:
        """Replaces the visitor's run, and yields its frames. The last is None if it is replaced."""
        clicks = self._clicks.setdefault(visitor, _Clicks())
        if click < clicks.generate:
            yield None
            return
        clicks.generate = click
        self._stop_runs_of(visitor)
        self._runs = {each: run for each, run in self._runs.items() if not each.done()}
        if click < clicks.stop or len(self._runs) >= _MOST_RUNS:
            yield Frame(status=status.STOPPED if click < clicks.stop else status.BUSY)
            return

        run = _Run(visitor)
        future = self._thread.submit(self._work, run, settings)
        self._runs[future] = run
        shown = None
        while clicks.generate == click:
            is_done, line = future.done(), self._status(future, run)
            if (frame := run.frame._replace(status=line)) != shown:
                yield (shown := frame)
            if is_done:
                if not future.cancelled():
                    future.result()  # so that Gradio logs an error that we did not expect
                return
            await asyncio.sleep(_FRAME_SECONDS)
        yield None

    async def stop(self, visitor: str, click: int) -> None:
        clicks = self._clicks.setdefault(visitor, _Clicks())
        clicks.stop = max(clicks.stop, click)
        if click > clicks.generate:
            self._stop_runs_of(visitor)

    async def leave(self, visitor: str) -> None:
        self._clicks.pop(visitor, None)
        self._stop_runs_of(visitor)

    def close(self) -> None:
        """Stops every run, and waits for the model."""
        for run in list(self._runs.values()):
            run.stop.set()
        self._thread.shutdown(cancel_futures=True)

    def _stop_runs_of(self, visitor: str) -> None:
        for future, run in self._runs.items():
            if run.visitor == visitor:
                run.stop.set()
                future.cancel()

    def _work(self, run: _Run, settings: Settings) -> None:
        try:
            for frame in self._generation.frames(settings, run.stop):
                run.frame = frame
        except Stopped:
            run.frame = run.frame._replace(status=status.STOPPED)

    def _status(self, future: Future[None], run: _Run) -> str:
        if future.done():
            if future.cancelled():
                return status.STOPPED
            return status.FAILED if future.exception() else run.frame.status
        if run.stop.is_set():
            return status.STOPPING
        if future.running():
            return run.frame.status
        ahead = takewhile(lambda each: each is not future, self._runs)
        count = sum(not each.done() for each in ahead)
        return status.queued(count) if count else run.frame.status
