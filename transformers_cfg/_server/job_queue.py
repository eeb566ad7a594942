"""The queue of requests, and the threads that work on them."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from typing import TypeVar

from .errors import ApiError, shutting_down

T = TypeVar("T")


class JobQueue:
    """Starts jobs in order of arrival, up to `threads` at once, and lets `max_waiting` wait.

    `places` says how many can be served now, which is fewer while the model has no room for more.
    """

    def __init__(self, threads: int, max_waiting: int, places: Callable[[], int]) -> None:
        self._threads = ThreadPoolExecutor(threads, "request")
        self._max_waiting, self._places = max_waiting, places
        self.admitted = 0
        self.stopped = asyncio.Event()  # once it is set, all unfinished jobs fail

    async def run(
        self, produce: Callable[[Event], Generator[T, None, None]]
    ) -> AsyncGenerator[T, None]:
        """The items of a job. Closing it leaves the queue, or sets the job's event to stop it."""
        if self.admitted >= self._places() + self._max_waiting:
            raise ApiError(429, "too many requests are waiting; try again later", code="queue_full")
        loop = asyncio.get_running_loop()
        # It has no bound but that on tokens, so that a slow reader cannot hold the model.
        ready: asyncio.Queue[T | None] = asyncio.Queue()
        left = Event()

        def work() -> None:
            with closing(produce(left)) as items:
                for item in items:
                    if left.is_set():
                        break
                    loop.call_soon_threadsafe(ready.put_nowait, item)

        def finish(_: object) -> None:
            self.admitted -= 1  # also if the client has stopped reading its answer
            ready.put_nowait(None)

        self.admitted += 1
        job = loop.run_in_executor(self._threads, work)
        job.add_done_callback(finish)
        stopping = asyncio.create_task(self.stopped.wait())
        stopping.add_done_callback(lambda _: job.cancel())
        try:
            while item := await ready.get():
                yield item
            if job.cancelled():
                raise shutting_down()
            await job
        finally:
            left.set()
            job.cancel()
            stopping.cancel()
