"""The HTTP side: routes, the API key, and replies that notice when their client has left."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from .answers import Answer, Json
from .errors import ApiError, shutting_down
from .requests import ChatRequest, CompletionRequest, parse
from .response_answers import ResponseAnswer
from .response_requests import ResponseRequest
from .service import Piece, Service, Settings


def create_app(model: Any, tokenizer: Any, settings: Settings) -> FastAPI:
    service = Service(model, tokenizer, settings)
    card = {
        "id": settings.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "transformers-cfg",
    }

    async def admit(http: Request) -> None:
        _check_caller(http, settings.api_key)

    app = FastAPI(openapi_url=None, dependencies=[Depends(admit)])
    app.state.service = service
    for kind in (ApiError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _on_error)

    def answer_to(request: ChatRequest | CompletionRequest) -> Answer:
        vocabulary = service.served.backend.vocabulary
        return Answer(request, settings.name, vocabulary, settings.overruled_as)

    async def reply(http: Request, kind: type[ChatRequest | CompletionRequest]) -> Response:
        request = parse(kind, await _body_in_time(http, settings, service.stopped))
        return _Reply(service.pieces(request), answer_to(request))

    async def health(_: Request) -> Response:
        if service.stopped.is_set():
            raise shutting_down()
        return _json({"status": "ok"})

    app.add_route("/health", health)  # as a plain route it needs no key, which a probe lacks

    @app.get("/v1/models")
    async def list_models() -> Response:
        return _json({"object": "list", "data": [card]})

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        service.check_model(name)
        return _json(card)

    @app.post("/v1/completions")
    async def complete(http: Request) -> Response:
        return await reply(http, CompletionRequest)

    @app.post("/v1/chat/completions")
    async def chat(http: Request) -> Response:
        return await reply(http, ChatRequest)

    @app.post("/v1/responses")
    async def respond(http: Request) -> Response:
        given = parse(ResponseRequest, await _body_in_time(http, settings, service.stopped))
        request = given.as_chat()
        answer = ResponseAnswer(answer_to(request), settings.name, given.echo())
        return _Reply(service.pieces(request), answer)

    return app


class _Reply(Response):
    """A response whose status is sent with the first token, so that a bad request is not a 200."""

    def __init__(
        self, pieces: AsyncGenerator[Piece, None], answer: Answer | ResponseAnswer
    ) -> None:
        super().__init__()
        self._pieces, self._answer = pieces, answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body has been read, so the only message still to come says that the client is gone.
        try:
            await _race(self._send(scope, receive, send), receive())
        except ApiError as error:
            raise self._answer.in_own_terms(error) from None

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces):
            first = self._answer.add(*await anext(self._pieces))
            if self._answer.request.stream:
                headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
                await StreamingResponse(self._frames(first), headers=headers).stream_response(send)
            else:
                async for piece in self._pieces:
                    self._answer.add(*piece)
                await _json(self._answer.whole())(scope, receive, send)

    async def _frames(self, first: list[Json]) -> AsyncIterator[str]:
        answer, failure = self._answer, None
        yield "".join(map(answer.frame, first))
        try:
            async for piece in self._pieces:
                yield "".join(map(answer.frame, answer.add(*piece)))
        except ApiError as error:
            failure = answer.in_own_terms(error)
        yield "".join(answer.last_frames(failure))


async def _race(*jobs: Awaitable[object], timeout: float | None = None) -> object:
    """The result of the job that finishes first, or None after `timeout`. It cancels the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return next((task.result() for task in tasks if task.done()), None)
    finally:
        for task in tasks:
            task.cancel()


def _check_caller(http: Request, api_key: str | None) -> None:
    if api_key is None:
        # Any web page can make the user's browser post to a loopback address.
        if "origin" in http.headers:
            raise ApiError(403, "web pages may call this server only if it has an --api-key")
        return
    scheme, _, given = http.headers.get("authorization", "").partition(" ")
    is_right = secrets.compare_digest(given.strip().encode("latin-1"), api_key.encode())
    if scheme.lower() != "bearer" or not is_right:
        message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        raise ApiError(401, message, code="invalid_api_key")


async def _body_in_time(http: Request, settings: Settings, stopped: asyncio.Event) -> bytes:
    """Reads the body within one time limit, which a trickle of bytes does not renew."""
    limit = settings.read_timeout
    body = await _race(_read_body(http, settings.max_body), stopped.wait(), timeout=limit)
    if isinstance(body, bytes):
        return body
    if stopped.is_set():
        raise shutting_down()
    late = f"the body did not arrive within this server's limit of {limit} seconds"
    raise ApiError(408, f"{late} (its --read-timeout)", code="request_timeout")


async def _read_body(http: Request, most: int) -> bytes:
    body = bytearray()
    async for block in http.stream():
        body += block
        if len(body) > most:
            message = f"the body is over this server's limit of {most} bytes (its --max-body)"
            raise ApiError(413, message, code="request_too_large")
    return bytes(body)


async def _on_error(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {http.method} {http.url.path}")
    elif isinstance(error, ClientDisconnect):
        error = ApiError(400, "the body is incomplete")
    elif not isinstance(error, ApiError):
        error = ApiError(500, "the request failed; the server's log says why")
    response = _json(error.body, error.status)
    if error.status == 408:
        response.headers["connection"] = "close"
    return response


def _json(body: Json, status: int = 200) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")
