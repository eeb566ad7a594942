"""Runs `vllm serve` for a test."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import openai


@contextmanager
def serving(model_path, options, arguments=(), environment=None):
    """An `openai` client of a server that calls its model "model"."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model_path, *arguments]
    command += ["--host=127.0.0.1", f"--port={port}", "--served-model-name=model"]
    for name, value in options.items():
        text = value if isinstance(value, str) else json.dumps(value)
        command += [f"--{name}"] if value is True else [f"--{name}", text]
    server = subprocess.Popen(command, start_new_session=True, env=os.environ | (environment or {}))
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    try:
        for _ in range(600):
            assert server.poll() is None, "the server has stopped"
            with suppress(openai.APIConnectionError):
                client.models.list()
                break
            time.sleep(1)
        yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
