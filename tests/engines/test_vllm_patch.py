"""What the structured-output plugin checks before it patches vLLM. No test here lets it patch."""

from importlib.metadata import entry_points

import pytest


@pytest.fixture
def register(engine, monkeypatch):
    """The plugin as vLLM finds it. It must leave vLLM's own manager in place."""
    from vllm.v1.engine import core

    monkeypatch.setenv("TRANSFORMERS_CFG_VLLM", "1")
    yield entry_points(group="vllm.general_plugins")["transformers_cfg"].load()
    assert core.StructuredOutputManager.__module__.startswith("vllm.")


@pytest.fixture
def is_known(engine):
    import vllm

    from transformers_cfg.adapters.vllm._plugin.patch import KNOWN_RELEASES

    return vllm.__version__.startswith(KNOWN_RELEASES)


def test_switched_off_it_changes_nothing(register, monkeypatch):
    monkeypatch.delenv("TRANSFORMERS_CFG_VLLM")
    register()


def test_an_unknown_release_is_refused(register, is_known, monkeypatch):
    if is_known:
        monkeypatch.setattr("vllm.__version__", "0.350.0")
    with pytest.raises(RuntimeError, match=r"does not know vLLM 0\.3.*unset TRANSFORMERS_CFG_VLLM"):
        register()


def test_a_changed_or_missing_method_is_refused(register, is_known, monkeypatch):
    if not is_known:
        pytest.skip("this release is refused as a whole")
    method = "vllm.v1.structured_output.StructuredOutputManager.accept_tokens"
    monkeypatch.setattr(method, lambda self, requests: True)
    with pytest.raises(RuntimeError, match="accept_tokens has the unknown parameters"):
        register()
    monkeypatch.delattr(method)
    with pytest.raises(RuntimeError, match=r"cannot find .*accept_tokens"):
        register()
