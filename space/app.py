"""The transformers-cfg playground, as a Hugging Face Space."""

import os
import runpy
import subprocess
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

# A Space reads requirements.txt before it has its own files, so the archive is installed here.
if find_spec("transformers_cfg") is None:
    archives = sorted(Path(__file__).parent.glob("transformers_cfg-*.tar.gz"))
    if not archives:
        sys.exit("The source archive of transformers-cfg is missing; README.md says how to add it.")
    subprocess.run([sys.executable, "-m", "pip", "install", f"{archives[-1]}[demo]"], check=True)
    invalidate_caches()

sys.argv[1:] = [
    "demo",
    *("--model", os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")),
    *("--host", os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")),
    *("--port", os.environ.get("GRADIO_SERVER_PORT", "7860")),
]
runpy.run_module("transformers_cfg", run_name="__main__")
