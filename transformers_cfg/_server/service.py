"""The queue of requests for the model, which serves one at a time."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

from transformers_cfg._chat.message import Delta
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.registry import backend_for
from transformers_cfg._runtime.sampling import COLDEST
from transformers_cfg._work_meter import shared_allowance

from .advice import for_a_client
from .arguments import Request, ServedModel
from .constraints import KeyOrder
from .errors import ApiError, shutting_down
from .requests import OverruledAs

Piece = tuple[Completion, list[Delta]]  # with what it adds to a chat's turn


@dataclass(frozen=True)
class Settings:
    name: str  # of the model, as clients give it
    api_key: str | None
    max_body: int  # bytes
    max_tokens: int  # of one choice
    max_queue: int  # requests that wait while one is served
    read_timeout: int = 30  # seconds for a request's headers, and again for its body
    key_order: KeyOrder | None = None  # by default, declared for formats and any for tools
    overruled_as: OverruledAs = "stop"  # the finish reason where the budget overruled the model


class Service:
    def __init__(self, model: Any, tokenizer: Any, settings: Settings) -> None:
        self._settings = settings
        self._backend = backend_for(model, tokenizer)
        self.served = ServedModel(
            model, tokenizer, self._backend, settings.max_tokens, settings.key_order
        )
        self._thread = ThreadPoolExecutor(1, "model")
        self._admitted = 0
        self.stopped = asyncio.Event()  # once it is set, all unfinished requests fail

    def check_model(self, name: str | None) -> None:
        if name not in (None, self._settings.name):
            message = f"there is no model {name!r:.100} here; ask for {self._settings.name!r}"
            raise ApiError(404, message, param="model", code="model_not_found")

    async def pieces(self, request: Request) -> AsyncGenerator[Piece, None]:
        """The pieces of an answer. Closing it leaves the queue, or stops the work on it."""
        self.check_model(request.model)
        if self._admitted > self._settings.max_queue:
            raise ApiError(429, "too many requests are waiting; try again later", code="queue_full")
        loop = asyncio.get_running_loop()
        # It has no bound but that on tokens, so that a slow reader cannot hold the model.
        ready: asyncio.Queue[Piece | None] = asyncio.Queue()
        left = Event()

        def work() -> None:
            with closing(self._generate(request, left)) as pieces:
                for piece in pieces:
                    if left.is_set():
                        break
                    loop.call_soon_threadsafe(ready.put_nowait, piece)

        def finish(_: object) -> None:
            self._admitted -= 1  # also if the client has stopped reading its answer
            ready.put_nowait(None)

        self._admitted += 1
        job = loop.run_in_executor(self._thread, work)
        job.add_done_callback(finish)
        stopping = asyncio.create_task(self.stopped.wait())
        stopping.add_done_callback(lambda _: job.cancel())
        try:
            while piece := await ready.get():
                yield piece
            if job.cancelled():
                raise shutting_down()
            await job
        finally:
            left.set()
            job.cancel()
            stopping.cancel()

    def _generate(self, request: Request, left: Event) -> Generator[Piece, None, None]:
        try:
            # Greedy choices are all the same, so one search gives them all.
            repeats = request.n if request.temperature < COLDEST else 1
            deltas: list[list[Delta]] = []
            with shared_allowance(cancelled=left):
                coming = self.served.stream(request, request.n // repeats, deltas.append)
            with closing(coming):
                if left.is_set():  # while the prompts were encoded and the grammar was compiled
                    return
                for piece in coming:
                    new = deltas.pop()
                    for copy in range(repeats):
                        yield replace(piece, index=piece.index * repeats + copy), new
        except CancelledError:
            return
        except ApiError:
            raise
        except ValueError as error:
            raise ApiError(400, for_a_client(error)) from None
        except Exception:
            logging.getLogger("uvicorn.error").exception("generation failed")
            raise ApiError(500, "generation failed; the server's log says why") from None
