"""The engine with its own kernels and a real model. Nothing stands in for anything here."""

import json
import os
import subprocess
import sys

import pytest
from cases import SCHEMA, fits_schema
from on_a_cpu import GGUF, VLLM_STAYS_HOME

USERS_ENVIRONMENT = {**os.environ, **VLLM_STAYS_HOME}  # from before any stand-in changes it


@pytest.mark.parametrize("temperature", [0, 1])
def test_the_command(request, tmp_path, temperature):
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", probe], env=USERS_ENVIRONMENT).returncode:
        pytest.skip("needs a GPU, and the engine as it is built for one")
    from huggingface_hub import snapshot_download

    engine = request.config.getoption("--engine")
    names = {"llama.cpp": GGUF, "mamba": "state-spaces/mamba-130m"}
    model = names.get(engine) or snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    command = [sys.executable, "-m", "transformers_cfg", "generate", f"--engine={engine}"]
    command += [f"--model={model}", f"--grammar={tmp_path / 'schema.json'}", "--prompt=Some JSON:"]
    command += [
        f"--temperature={temperature}",
        f"--device={'auto' if engine == 'vllm' else 'cuda'}",
    ]
    assert fits_schema(subprocess.check_output(command, env=USERS_ENVIRONMENT, text=True))
