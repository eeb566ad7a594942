"""Runs requests on the model, and turns their failures into errors for the client."""

import logging
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import CancelledError
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

from transformers_cfg._chat.message import Delta
from transformers_cfg._runtime.clients import for_a_client
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.sampling import COLDEST
from transformers_cfg._work_meter import shared_allowance

from .arguments import Request, ServedModel
from .constraints import KeyOrder
from .errors import ApiError
from .job_queue import JobQueue
from .requests import OverruledAs
from .sharing import share

Piece = tuple[Completion, list[Delta]]  # with what it adds to a chat's turn


@dataclass(frozen=True)
class Settings:
    name: str  # of the model, as clients give it
    api_key: str | None
    max_body: int  # bytes
    max_tokens: int  # of one choice
    max_queue: int  # requests that wait while others are served
    read_timeout: int = 30  # seconds for a request's headers, and again for its body
    key_order: KeyOrder | None = None  # by default, declared for formats and any for tools
    max_batch: int = 1  # requests that are served at once, if the model can batch them
    overruled_as: OverruledAs = "stop"  # the finish reason where the budget overruled the model
    may_widen: bool = False  # whether the model may go to float32, where that batches faster


class Service:
    def __init__(self, model: Any, tokenizer: Any, settings: Settings) -> None:
        self._settings = settings
        sharing = share(
            model, tokenizer, settings.max_batch, settings.max_tokens, settings.may_widen
        )
        self._backend, self.summary = sharing.backend, sharing.summary
        self.served = ServedModel(
            sharing.model, tokenizer, self._backend, settings.max_tokens, settings.key_order
        )
        self._queue = JobQueue(sharing.threads, settings.max_queue, sharing.places)
        self.stopped = self._queue.stopped

    def check_model(self, name: str | None) -> None:
        if name not in (None, self._settings.name):
            message = f"there is no model {name!r:.100} here; ask for {self._settings.name!r}"
            raise ApiError(404, message, param="model", code="model_not_found")

    async def pieces(self, request: Request) -> AsyncGenerator[Piece, None]:
        """The pieces of an answer. Closing it leaves the queue, or stops the work on it."""
        self.check_model(request.model)
        async with aclosing(self._queue.run(partial(self._generate, request))) as pieces:
            async for piece in pieces:
                yield piece

    def _generate(self, request: Request, left: Event) -> Generator[Piece, None, None]:
        def on_step() -> None:
            if left.is_set():
                raise CancelledError

        try:
            # Greedy choices are all the same, so one search gives them all.
            repeats = request.n if request.temperature < COLDEST else 1
            deltas: list[list[Delta]] = []
            with shared_allowance(cancelled=left):
                coming = self.served.stream(request, request.n // repeats, deltas.append, on_step)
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
