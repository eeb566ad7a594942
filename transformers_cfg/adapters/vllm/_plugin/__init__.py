"""The plugin that makes this package vLLM's structured-output backend.

vLLM calls `register` in each process that it starts, so this file imports next to nothing.
"""

import os

SWITCH = "TRANSFORMERS_CFG_VLLM"


def register() -> None:
    """Patches vLLM if the environment variable is 1."""
    value = os.environ.get(SWITCH) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 1 to switch the backend on, or 0; not {value!r}")
    if value == "1":
        from .patch import patch_vllm

        patch_vllm()
