"""The plugin's entry point, which every vLLM process calls. tests/engines switches it on."""

import os
import subprocess
import sys

import pytest

from transformers_cfg.adapters.vllm._plugin import SWITCH, register


def test_switched_off_it_imports_nothing_heavy():
    script = f"import sys, {register.__module__} as plugin; plugin.register(); print(*sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != SWITCH}
    modules = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    heavy = {"vllm", "torch", "transformers", "numpy", "pydantic", "lark", "regex", "jinja2"}
    assert not heavy.intersection(modules.split())


def test_a_misspelled_value_is_not_taken_for_off(monkeypatch):
    monkeypatch.setenv(SWITCH, "yes")
    with pytest.raises(ValueError, match=f"{SWITCH} must be 1"):
        register()
