import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from slow_list import slow_tests

from transformers_cfg import _kernel, set_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Each decides how a mask is computed. None may change what it is.
TUNINGS = {
    "default": {},
    "no caches": {"light_frontier": 2, "wide_term": 0},
    "always split": {"light_frontier": 0, "wide_term": 0, "split_work": 10**9},
    "split, then give up": {"light_frontier": 0, "split_work": 1000},
    "never split": {"light_frontier": 0, "split_work": 0},
}

# A test that needs one of these is slow. slow.txt names the other slow tests.
SLOW_FIXTURES = {"browser", "corpus"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    listed = set(slow_tests())
    for item in items:
        names = {item.nodeid.partition("::")[0], item.nodeid.partition("[")[0]}
        if names & listed or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Dropping the caches takes time for each live term, and other tests leave many behind.
    items.sort(key=lambda item: not item.get_closest_marker("drops_caches"))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Hands a test marked `own_process` to a new pytest, unless it is the only test of this one."""
    if not pyfuncitem.get_closest_marker("own_process") or len(pyfuncitem.session.items) == 1:
        return None
    command = [sys.executable, "-m", "pytest", "--quiet", pyfuncitem.nodeid]
    run = subprocess.run(command, cwd=pyfuncitem.config.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return True


def pytest_addoption(parser):
    parser.addoption(
        "--corpus",
        type=Path,
        default=os.environ.get("CORPUS") or None,
        help="the folder of third-party grammars and schemas, for the conformance tests",
    )


@pytest.fixture(scope="session")
def corpus(request):
    folder = request.config.getoption("--corpus")
    if folder is None:
        pytest.skip("needs the corpus: pass --corpus=FOLDER, or set CORPUS")
    return folder


@pytest.fixture
def limits():
    """`set_limits`, for one test."""
    before = set_limits()
    yield set_limits
    set_limits(**before)


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.drops_caches if name == "no caches" else ())
        for name in TUNINGS
    ]
)
def tuning(request, limits):
    if request.param == "no caches":
        limits(cache_bytes=0)
    _kernel.tune(**TUNINGS[request.param])
    yield request.param
    _kernel.tune()


@pytest.fixture(scope="session")
def smollm():
    """A real chat model and its byte-level BPE tokenizer. Tests must leave both as they are."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    return AutoModelForCausalLM.from_pretrained(name).float(), tokenizer


@pytest.fixture(scope="session")
def llama3():
    from helpers import Llama3

    return Llama3()


@pytest.fixture
def scripted_backend(monkeypatch):
    """Lets `generate` take a `Scripted` model, for one test."""
    from scripted import ScriptedBackend

    monkeypatch.setattr("transformers_cfg._runtime.registry._registered", [ScriptedBackend])
