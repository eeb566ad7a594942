"""`transformers-cfg demo`: the playground, in a browser."""

import argparse
import os
import sys
from contextlib import closing

from .listening import add_address_arguments, needs_extra, reserve, url_of
from .models import add_model_arguments, load_from_arguments
from .options import AddParser


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("demo", help="try grammars and a model in your browser")
    add_model_arguments(parser, default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add_address_arguments(parser, 7860)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    needs_extra("demo", "gradio")
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", HF_HUB_DISABLE_TELEMETRY="1")
    with reserve(arguments.host, arguments.port) as listener:
        model, tokenizer = load_from_arguments(arguments)
        from transformers_cfg._demo.generation import Generation
        from transformers_cfg._demo.page import launch
        from transformers_cfg._demo.runs import Runner

        url, port = url_of(listener), listener.getsockname()[1]
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    with closing(Runner(Generation(model, tokenizer))) as runner:
        page = launch(runner, arguments.model, host, port)  # Gradio binds its own socket
        print(f"The playground is at {url}", file=sys.stderr, flush=True)
        page.block_thread()
    return 0
