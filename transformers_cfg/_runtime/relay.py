"""Turns a function that calls back into an iterator, since engines keep their own loops."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Generic, TypeVar

T = TypeVar("T")

_ON_SWITCH: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar(
    "on_switch", default=lambda: None
)


@contextmanager
def on_switch(callback: Callable[[], None]) -> Iterator[None]:
    """In a relay's function, calls back each time that control goes to the reader or returns."""
    token = _ON_SWITCH.set(callback)
    try:
        yield
    finally:
        _ON_SWITCH.reset(token)


class _Closed(BaseException):
    """The exception that ends the function once nobody reads.

    `except Exception` lets it through.
    """


class Relay(Generic[T]):
    """An iterator over the items that a function passes to `put`.

    The function runs in a thread, but only while the reader waits for an item. As with a generator,
    the two never use the model at the same time.
    """

    def __init__(self) -> None:
        self._items: SimpleQueue[tuple[T] | BaseException | None] = SimpleQueue()
        self._go_on: SimpleQueue[bool] = SimpleQueue()

    def put(self, item: T) -> None:
        """Hands an item to the reader, and returns when the reader wants another."""
        switch = _ON_SWITCH.get()
        switch()
        self._items.put((item,))
        goes_on = self._go_on.get()
        switch()
        if not goes_on:
            raise _Closed

    def run(self, function: Callable[[], None]) -> Generator[T, None, None]:
        context = contextvars.copy_context()
        thread = Thread(target=context.run, args=(self._work, function), daemon=True)
        thread.start()
        try:
            while isinstance(message := self._items.get(), tuple):
                yield message[0]
                self._go_on.put(True)
        finally:
            self._go_on.put(False)
            # The collector may close us from any thread, and at exit the thread never wakes.
            if thread is not current_thread() and not sys.is_finalizing():
                thread.join()
        if message is not None:
            raise message

    def _work(self, function: Callable[[], None]) -> None:
        try:
            function()
        except BaseException as error:
            self._items.put(error)
        else:
            self._items.put(None)
