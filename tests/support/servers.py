"""Starts one of the commands that listen, on a free loopback port."""

import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def running(arguments, folder, python=sys.executable, **options):
    """Gives the process, and the address that it prints once it is ready."""
    log = folder / "log.txt"
    with log.open("w") as file:
        process = subprocess.Popen(
            [python, *arguments], cwd=folder, stdout=file, stderr=file, **options
        )

    def address():
        assert process.poll() is None, log.read_text("utf-8")
        return re.search(r" at (http://\S+)\n", log.read_text("utf-8"))

    try:
        yield process, wait_for(address, 600)[1]
    finally:
        process.kill()
        process.wait()


@contextmanager
def serving(model, tokenizer, api_key=None, max_queue=8, max_tokens=1000, **options):
    """Gives a client, with the server's `service` on it."""
    import openai  # the engines' tests, which use this module too, need none of these

    from transformers_cfg._cli.listening import reserve, url_of
    from transformers_cfg._server import app
    from transformers_cfg._server.connections import Server
    from transformers_cfg._server.service import Settings

    options.setdefault("max_batch", 4)
    settings = Settings("org/smol", api_key, 50_000, max_tokens, max_queue, **options)
    api = app.create_app(model, tokenizer, settings)
    server = Server(api, settings.read_timeout, log_config=None)
    with reserve("127.0.0.1", 0) as listener:
        listener.listen()
        url = url_of(listener) + "/v1"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with openai.OpenAI(base_url=url, api_key=api_key or "none", max_retries=0) as client:
                client.service = api.state.service
                yield client
        finally:
            server.should_exit = True
            thread.join(30)
