"""`transformers-cfg-cli`, the command of the older transformers-cfg package."""

import argparse
import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transformers_cfg._tokens.vocabulary import Vocabulary

from . import models
from .main import report_errors
from .options import load_grammar, whole_number


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="transformers-cfg-cli",
        description="For scripts written for the older package. New ones use transformers-cfg.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("check", help="say whether a model's tokenizer is supported")
    check.add_argument("model")
    check.set_defaults(run=_check)

    generate = commands.add_parser("generate", help="generate text that follows a grammar")
    add = generate.add_argument
    add("-m", "--model_id", required=True, help="a name on the Hugging Face Hub, or a folder")
    add("-g", "--grammar_file_path", required=True, help="a grammar file, or a built-in name")
    add("-p", "--prompt", required=True, help="used as it is, with no chat template")
    add("-d", "--device", default="auto", help="cpu, cuda, ...; default: auto")
    add("-n", "--max_new_tokens", type=whole_number(1), default=20, help="default: %(default)s")
    add("--repetition_penalty", type=_penalty, default=1.1, help="default: %(default)s")
    bits = generate.add_mutually_exclusive_group().add_argument
    bits("--use_4bit", action="store_true", help="load in 4 bits, with bitsandbytes")
    bits("--use_8bit", action="store_true", help="load in 8 bits, with bitsandbytes")
    add("--no_contrast_mode", action="store_true", help="do not show the unconstrained text too")
    add("--save_to", type=Path, help="also write the result to this new file")
    add("--use_mlx", action="store_true", help="not supported")
    generate.set_defaults(run=_generate)

    arguments = parser.parse_args(argv)
    return report_errors(lambda: arguments.run(arguments))


def _check(arguments: argparse.Namespace) -> int:
    tokenizer = models.load_tokenizer(arguments.model)
    try:
        Vocabulary.from_tokenizer(tokenizer)
    except (TypeError, ValueError) as error:
        print(f"Model '{arguments.model}' is not supported: {error}")
        return 1
    print(f"Model '{arguments.model}' is supported.")
    return 0


def _generate(arguments: argparse.Namespace) -> int:
    if arguments.use_mlx:
        raise ValueError("--use_mlx is not supported; leave it out, and use --device mps on a Mac")
    grammar = load_grammar(arguments.grammar_file_path)
    if arguments.save_to:
        _check_destination(arguments.save_to)
    quantization = _quantization(arguments)

    from transformers_cfg._runtime.generate import generate

    from .printing import print_generated

    model, tokenizer = models.load_model(arguments.model_id, arguments.device, **quantization)
    options = {
        "tokenizer": tokenizer,
        "max_new_tokens": arguments.max_new_tokens,
        "repetition_penalty": arguments.repetition_penalty,
    }
    report = f"Prompt: {arguments.prompt}\n\n"
    if not arguments.no_contrast_mode:
        [free] = generate(model, arguments.prompt, None, **options)
        report += f"Unconstrained Generation:\n{free.text}\n\n"
    report += "Constrained Generation:\n"
    print(report, end="")
    report += print_generated(model, arguments.prompt, grammar, **options).text + "\n"
    if arguments.save_to:
        with arguments.save_to.open("a", encoding="utf-8", errors="replace", newline="") as file:
            file.write(report)
    return 0


def _check_destination(path: Path) -> None:
    if path.is_dir() or (path.is_file() and path.stat().st_size):
        raise ValueError(f"--save_to {path} exists already; remove it, or name another file")
    if not path.parent.is_dir():
        raise ValueError(f"--save_to {path}: there is no folder {path.parent}; make it first")


def _quantization(arguments: argparse.Namespace) -> dict[str, Any]:
    if not (arguments.use_4bit or arguments.use_8bit):
        return {}
    if find_spec("bitsandbytes") is None:
        raise ImportError("--use_4bit and --use_8bit need a package: pip install bitsandbytes")
    from transformers import BitsAndBytesConfig

    config = BitsAndBytesConfig(load_in_4bit=arguments.use_4bit, load_in_8bit=arguments.use_8bit)
    return {"quantization_config": config}


def _penalty(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)
