"""`transformers-cfg choose`: each choice with its probability, the likeliest first."""

from __future__ import annotations

import argparse
from pathlib import Path

from transformers_cfg._runtime.registry import as_prompt

from .models import add_model_arguments, load_from_arguments
from .options import AddParser, whole_number


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("choose", help="give the probability of each of some answers")
    add_model_arguments(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--choice", action="append", metavar="TEXT", help="an answer; repeat it for each")
    add("--choices-file", type=Path, metavar="FILE", help="a UTF-8 file with an answer a line")
    add = parser.add_argument
    add("--prompt", required=True, help="goes through the model's chat template, if it has one")
    add(
        "--calibrate",
        action="append",
        default=[],
        metavar="PROMPT",
        help="the prompt with no content in it; may be repeated",
    )
    add("--top-k", type=whole_number(1), help="show only so many")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    choices = arguments.choice or _lines(arguments.choices_file)  # before the slow imports

    from transformers_cfg._runtime.choices.choose import choose

    from .printing import engine_failures

    model, tokenizer = load_from_arguments(arguments)
    prompt, *blanks = (
        as_prompt(model, tokenizer, text) for text in [arguments.prompt, *arguments.calibrate]
    )
    options = {"tokenizer": tokenizer, "calibrate": blanks, "top_k": arguments.top_k}
    with engine_failures():
        results = choose(model, prompt, choices, **options)
    for choice in results:
        print(f"{choice.probability:.4f}\t{choice.text}")
    return 0


def _lines(path: Path) -> list[str]:
    try:
        lines = list(filter(None, path.read_text("utf-8-sig").split("\n")))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    if not lines:
        raise ValueError(f"{path} has no choices; write one on each line")
    return lines
