"""Pushes the clone with the real `hf` command to a stand-in for the Hub, and starts the result."""

import base64
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import requires
from pathlib import Path
from threading import Thread
from urllib.request import urlopen

import pytest
from helpers import ROOT
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from pathspec import GitIgnoreSpec
from servers import running


class Hub(BaseHTTPRequestHandler):
    """Saves the files of each commit in `server.folder`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = f"http://{self.headers['Host']}/spaces/YOUR_NAME/playground"
        answer = {"url": url, "commitUrl": f"{url}/commit/0", "commitOid": "0" * 40}
        if "/preupload/" in self.path:
            answer = {"files": list(self.verdicts(**json.loads(body)))}
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    self.save(**line["value"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def verdicts(self, files, gitIgnore):
        ignored = GitIgnoreSpec.from_lines(gitIgnore.splitlines())
        for path in (file["path"] for file in files):
            yield {"path": path, "uploadMode": "regular", "shouldIgnore": ignored.match_file(path)}

    def save(self, path, content, encoding):
        file = self.server.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    [command] = re.findall("^hf (.*)", (ROOT / "space/README.md").read_text("utf-8"), re.MULTILINE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder = tmp_path_factory.mktemp("space")
        Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path_factory.mktemp("home")),
            "HF_TOKEN": "hf_not_a_token",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        }
        words = [sys.executable, "-m", "huggingface_hub.cli.hf", *shlex.split(command)]
        try:
            subprocess.run(words, cwd=ROOT, env=environment, check=True, timeout=600)
        finally:
            hub.shutdown()
    return hub.folder


def test_the_card_and_the_requirements_fit_the_package(space):
    card = SpaceCard.load(space / "README.md").data
    needed = {each.name: each for each in map(Requirement, requires("transformers-cfg"))}
    assert card.sdk_version in needed[card.sdk].specifier
    listed = re.findall(r"^\w+", (space / "requirements.txt").read_text("utf-8"), re.MULTILINE)
    assert "torch" in listed and needed.keys() >= set(listed)


def test_it_starts_from_the_pushed_files_alone(space, tmp_path):
    assert not [*space.rglob("*.so"), *space.glob(".venv*"), *space.glob("build")]
    # A venv that borrows all our packages, but not this project.
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    borrowed = tmp_path / "borrowed"  # outside the venv, where its pip changes nothing
    borrowed.mkdir()
    (packages / "borrowed.pth").write_text(str(borrowed), "utf-8")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "transformers_cfg" not in package.name:
            (borrowed / package.name).symlink_to(package)

    environment = {
        **os.environ,
        "GRADIO_SERVER_NAME": "127.0.0.1",
        "GRADIO_SERVER_PORT": "0",
        "PYTHONPATH": str(space),
        "SKBUILD_CMAKE_BUILD_TYPE": "None",  # with no optimizer, it compiles sooner
    }
    app = SpaceCard.load(space / "README.md").data.app_file
    with running([app], space, tmp_path / "venv/bin/python", env=environment) as (_, url):
        assert b"transformers-cfg playground" in urlopen(url, timeout=120).read()
    assert list(packages.glob("transformers_cfg/_kernel*"))
