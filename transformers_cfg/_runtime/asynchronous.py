"""`agenerate` and `astream`: `generate` and `stream` for asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing, suppress
from contextvars import copy_context
from threading import Event
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .generate import generate, stream
from .outputs import Completion
from .prompts import AnyPrompt

T = TypeVar("T")

# One for each event loop and model that is in use, since most engines serve one call at a time.
_LOCKS: WeakValueDictionary[tuple[int, int], asyncio.Lock] = WeakValueDictionary()


class _Cancelled(BaseException):
    """The exception that stops the model's thread. `except Exception` lets it through."""


async def agenerate(
    model: Any, prompt: AnyPrompt | Sequence[AnyPrompt], grammar: Any = ..., **options: Any
) -> list[Completion]:
    """The result of `generate` for a `model`, `prompt`, `grammar` and `options`, from a thread.

    It raises the same errors. Calls on one model take turns, and cancelling stops the model.

    >>> import asyncio
    >>> asyncio.run(agenerate(model, "Count:", Grammar.from_choices([" one"])))[0].text
    ' one'
    """
    return await _in_thread(
        model, lambda on_step: generate(model, prompt, grammar, _on_step=on_step, **options)
    )


async def astream(
    model: Any, prompt: AnyPrompt | Sequence[AnyPrompt], grammar: Any = ..., **options: Any
) -> AsyncGenerator[Completion, None]:
    """The pieces of `stream` for a `model`, `prompt`, `grammar` and `options`, for `async for`.

    It raises the same errors. The model does not wait for a slow reader, so other calls get their
    turn. Cancelling the reader, or closing the iterator, stops the model.

    >>> import asyncio
    >>> async def text():
    ...     pieces = astream(model, "Count:", Grammar.from_choices([" one two"]))
    ...     return "".join([piece.text async for piece in pieces])
    >>> asyncio.run(text())
    ' one two'
    """
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[Completion | None]()

    def produce(on_step: Callable[[], None]) -> None:
        with closing(stream(model, prompt, grammar, _on_step=on_step, **options)) as pieces:
            for piece in pieces:
                loop.call_soon_threadsafe(queue.put_nowait, piece)

    producer = asyncio.create_task(_in_thread(model, produce))
    producer.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while piece := await queue.get():
            yield piece
        await producer
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)


async def _in_thread(model: Any, work: Callable[[Callable[[], None]], T]) -> T:
    """Runs `work` with a function to call at each step, which raises once we are cancelled."""
    cancelled = Event()

    def on_step() -> None:
        if cancelled.is_set():
            raise _Cancelled

    async with _LOCKS.setdefault((id(asyncio.get_running_loop()), id(model)), asyncio.Lock()):
        thread = asyncio.get_running_loop().run_in_executor(None, copy_context().run, work, on_step)
        try:
            return await asyncio.shield(thread)
        finally:
            cancelled.set()
            # The model must be free before the next call gets the lock, even if we are cancelled
            # again.
            while not thread.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([thread])
            thread.exception()  # which marks it as seen
