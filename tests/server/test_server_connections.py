"""Clients that stall, and a shutdown, against the real process of `transformers-cfg serve`."""

import json
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse

import openai
import pytest
from servers import running

from transformers_cfg.adapters.transformers._callers import VERSION

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client on /v1/completions

NAME = "distilbert/distilgpt2"
# The command, with a model so slow that a long answer outlasts the test on any machine.
SLOW_COMMAND = """
import sys, time, torch
from transformers_cfg._cli.main import main
torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: time.sleep(0.002))
sys.exit(main(sys.argv[1:]))
"""
LONG = {"model": NAME, "prompt": "a", "extra_body": {"grammar": "root ::= ([a-z] [0-9]){450}"}}
HEADERS = b"POST /v1/completions HTTP/1.1\r\nHost: here\r\nContent-Length: 900000\r\n"


@contextmanager
def slow_server(folder, *options):
    """Gives the process, a client, and a way to open a connection and send it some bytes."""
    arguments = ["-c", SLOW_COMMAND, "serve", "--model", NAME, "--port", "0", *options]
    with running(arguments, folder) as (process, url), ExitStack() as stack:
        client = stack.enter_context(openai.OpenAI(base_url=url, api_key="none", max_retries=0))
        client.models.list()

        def connect(start):
            address = (client.base_url.host, client.base_url.port)
            connection = stack.enter_context(socket.create_connection(address, timeout=120))
            connection.sendall(start)
            return connection

        yield process, client, connect
    assert "Traceback" not in (folder / "log.txt").read_text("utf-8")


def answer_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_stalled_requests_are_closed_and_a_long_answer_is_not(tmp_path):
    with slow_server(tmp_path, "--read-timeout", "3", "--max-batch", "1") as (_, client, connect):
        chunks = client.completions.create(**LONG, stream=True)
        silent, in_headers, in_body = map(connect, [b"", HEADERS, HEADERS + b"\r\n{"])
        reused = connect(b"GET /v1/models HTTP/1.1\r\nHost: here\r\n\r\n")
        assert answer_on(reused)[0] == 200
        reused.sendall(HEADERS)
        refused = connect(HEADERS + b"Origin: null\r\n\r\n")
        assert answer_on(refused)[0] == 403
        refused.sendall(b"{")

        trickling = connect(HEADERS + b"\r\n")
        for _ in range(1200):
            if select.select([trickling], [], [], 0.1)[0]:
                break
            trickling.sendall(b" ")
        else:
            pytest.fail("a trickle of bytes kept the request alive")

        status, body = answer_on(in_body)
        assert (status, body["error"]["code"]) == (408, "request_timeout")
        assert "--read-timeout" in body["error"]["message"]
        assert all(map(is_closed, [silent, in_headers, in_body, reused, refused]))

        # The stream is older than all of those. It still holds the model, so this has to wait.
        with pytest.raises(openai.APITimeoutError):
            client.completions.create(model=NAME, prompt="a", max_tokens=1, timeout=2)
        chunks.close()
        assert client.completions.create(model=NAME, prompt="a", max_tokens=1).choices


@pytest.mark.parametrize(("max_batch", "max_queue"), [("1", "2"), ("2", "1")])
def test_a_shutdown_gives_each_client_an_error(tmp_path, max_batch, max_queue):
    if max_batch != "1" and VERSION < (5, 27):
        pytest.skip("an older transformers serves one request at a time")
    limits = ["--max-batch", max_batch, "--max-queue", max_queue]
    with (
        slow_server(tmp_path, *limits, "--read-timeout", "600") as server,
        ThreadPoolExecutor(3) as pool,
    ):
        process, client, connect = server

        def finish(stream):
            return list(client.completions.create(**LONG, stream=stream))

        in_body = connect(HEADERS + b"\r\n{")
        chunks = client.completions.create(**LONG, stream=True)
        waiting = as_completed([pool.submit(finish, stream=n > 0) for n in range(3)])
        # There are two more places, so once one request is turned away, the others have them.
        assert isinstance(next(waiting).exception(), openai.RateLimitError)
        process.send_signal(signal.SIGTERM)

        with pytest.raises(openai.APIError, match="shutting down") as caught:
            list(chunks)
        assert (caught.value.type, caught.value.code) == ("server_error", "shutting_down")
        errors = [future.exception() for future in waiting]
        assert [error.code for error in errors] == ["shutting_down"] * 2
        # A stream in the batch has begun, and so has no status of its own.
        statuses = [getattr(error, "status_code", None) for error in errors]
        assert statuses.count(503) >= int(max_queue)
        status, body = answer_on(in_body)
        assert (status, body["error"]["code"]) == (503, "shutting_down")
        assert process.wait(120) in (0, -signal.SIGTERM)
