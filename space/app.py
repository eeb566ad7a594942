"""The transformers-cfg playground, as a Hugging Face Space. `make space` assembles its folder."""

import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

# A Space reads requirements.txt before it has its own files, so the package is installed here.
if not any(distributions(name="transformers-cfg")):
    archive = Path(__file__).with_name("source.tar.gz").resolve()
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", archive], check=True)

demo = [
    *(sys.executable, "-m", "transformers_cfg", "demo"),
    *("--model", os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")),
    *("--host", os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")),
    *("--port", os.environ.get("GRADIO_SERVER_PORT", "7860")),
]
os.execv(sys.executable, demo)  # a new Python sees the package wherever pip has put it
