"""Starts one of the commands that listen, on a free loopback port."""

import re
import subprocess
import sys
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
