"""The transformers-cfg playground, as a Hugging Face Space."""

import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

# A Space reads requirements.txt before it has its own files, so the package is installed here.
# It is editable, or the source beside us would hide the compiled copy.
if not any(distributions(name="transformers-cfg")):
    project = f"{Path(__file__).resolve().parent.parent}[demo]"
    subprocess.run([sys.executable, "-m", "pip", "install", "--editable", project], check=True)

demo = [
    *(sys.executable, "-m", "transformers_cfg", "demo"),
    *("--model", os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")),
    *("--host", os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")),
    *("--port", os.environ.get("GRADIO_SERVER_PORT", "7860")),
]
os.execv(sys.executable, demo)  # only a new Python sees an editable install
