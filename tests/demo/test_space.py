"""Assembles the Space, uploads it with the real `hf` to a stand-in for the Hub, and starts it."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.request import urlopen

import pytest
from declared import GROUPS
from helpers import ROOT
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from servers import running


class Hub(BaseHTTPRequestHandler):
    """Saves the files of each commit in `server.folder`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = f"http://{self.headers['Host']}/spaces/YOUR_NAME/playground"
        answer = {"url": url, "commitUrl": f"{url}/commit/0", "commitOid": "0" * 40}
        if "/preupload/" in self.path:
            verdict = {"uploadMode": "regular", "shouldIgnore": False}
            answer = {"files": [file | verdict for file in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    self.save(**line["value"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def save(self, path, content, encoding):
        file = self.server.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    settings = [f"BIN={Path(sys.executable).parent}", f"SPACE={clone}/build/space"]
    subprocess.run(["make", "--assume-old=.venv/tests", "space", *settings], cwd=ROOT, check=True)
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
            subprocess.run(words, cwd=clone, env=environment, check=True, timeout=600)
        finally:
            hub.shutdown()
    return hub.folder


def test_the_card_and_the_requirements_fit_the_package(space):
    card = SpaceCard.load(space / "README.md").data
    [sdk] = map(Requirement, GROUPS["demo"])
    assert card.sdk == sdk.name and card.sdk_version in sdk.specifier
    listed = (space / "requirements.txt").read_text("utf-8").splitlines()
    assert set(map(Requirement, listed)) == set(map(Requirement, GROUPS["dependencies"]))


def test_nothing_that_was_built_here_is_uploaded(space):
    uploaded = {path.name for path in space.iterdir()}
    assert uploaded == {"README.md", "app.py", "requirements.txt", "source.tar.gz"}
    with tarfile.open(space / "source.tar.gz") as archive:
        paths = [name.partition("/")[2] for name in archive.getnames()]
    assert "CMakeLists.txt" in paths
    assert [path for path in paths if re.match(r"\.venv|build/|dist/|.*\.so$", path)] == []


def test_it_starts_from_the_pushed_files_alone(space, tmp_path):
    """This is also the test of an install from the source archive."""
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
        "SKBUILD_CMAKE_BUILD_TYPE": "None",  # with no optimizer, it compiles sooner
    }
    app = SpaceCard.load(space / "README.md").data.app_file
    folder = shutil.copytree(space, tmp_path / "space")  # the log goes there
    with running([app], folder, tmp_path / "venv/bin/python", env=environment) as (_, url):
        assert b"transformers-cfg playground" in urlopen(url, timeout=120).read()
    assert list(packages.glob("transformers_cfg/_kernel*"))
