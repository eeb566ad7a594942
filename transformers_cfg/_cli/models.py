"""Loads a model of any engine for the command line."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from transformers_cfg._runtime.registry import backend_class, engine_names
from transformers_cfg.adapters._shared import loading


def add_model_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    add = parser.add_argument
    where = "a name on the Hugging Face Hub, a folder, or for llama.cpp a GGUF file"
    add("--model", required=default is None, default=default, help=where)
    engines = f"{', '.join(engine_names())}, or a Backend as module:Class; default: %(default)s"
    add("--engine", default="transformers", help=engines)
    add("--device", default="auto", help="cpu, cuda, cuda:1, mps, ...; default: auto")
    add(
        "--load-option",
        type=_name_and_value,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument for the engine's loader, such as dtype=float32 or n_ctx=16384",
    )


def load_from_arguments(arguments: argparse.Namespace) -> tuple[Any, Any]:
    options = dict(arguments.load_option)
    return load_model(arguments.model, arguments.device, arguments.engine, **options)


def load_model(
    name: str, device: str, engine: str = "transformers", /, **options: Any
) -> tuple[Any, Any]:
    """A model and its tokenizer, as `generate` takes them. The tokenizer may be None."""
    print(f"Loading {name} ...", file=sys.stderr)
    with _stdout_to_stderr():
        return backend_class(engine).load(name, device, options)


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    with loading(name):
        return AutoTokenizer.from_pretrained(name)


def _name_and_value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return name, value


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Sends standard output to standard error, also for loggers and workers that start here."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
