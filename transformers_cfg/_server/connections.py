"""Runs the app in uvicorn, which by itself neither times out a request nor explains a shutdown."""

import asyncio
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

_GRACE = 3  # seconds for requests to finish after a signal
_ERROR_GRACE = 3  # further seconds for the errors to reach the clients of those that did not


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, read_timeout: int, **options: Any) -> None:
        class Protocol(_TimedProtocol):
            header_timeout = read_timeout

        options.update(http=Protocol, ws="none", timeout_graceful_shutdown=_GRACE + _ERROR_GRACE)
        super().__init__(uvicorn.Config(app, **options))
        self._stopped: asyncio.Event = app.state.service.stopped

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_GRACE, self._stopped.set)
        await super().shutdown(sockets)


class _TimedProtocol(H11Protocol):
    """An HTTP protocol that closes a connection whose next headers do not arrive in time.

    The keep-alive timeout of uvicorn starts only after a response, and any one byte cancels it.
    """

    header_timeout: int

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.header_timeout, self._close_if_waiting)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(self.header_timeout, self._close_if_waiting)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_waiting(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
