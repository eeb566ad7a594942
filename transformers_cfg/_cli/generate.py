"""`transformers-cfg generate`: the generated text alone goes to standard output."""

from __future__ import annotations

import argparse
import os
from typing import Any

from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._runtime.registry import as_prompt

from .models import add_model_arguments, load_from_arguments
from .options import (
    AddParser,
    add_grammar_options,
    chosen_grammar,
    chosen_schema,
    schema_options,
    temperature,
    whole_number,
)

_ONLY_WITH_INPUT = ("output", "overwrite", "batch_size", "retries")


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "generate",
        help="generate text that follows a grammar",
        epilog="The exit status is 0 if all is well, 1 if a text is cut short or a record is an "
        "error, and 2 if the command could not finish.",
    )
    add_model_arguments(parser)
    add_grammar_options(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--prompt", help="goes through the model's chat template, if it has one")
    add("--input", metavar="FILE", help="JSON Lines with a prompt or messages each; - reads a pipe")
    add = parser.add_argument
    add("--system", metavar="TEXT", help="an instruction that goes before each prompt")
    add("--describe", action="store_true", help="add the fields of the type or schema to --system")
    add("--num-beams", type=whole_number(1), default=1, help="beam search; does not stream")
    add("--max-new-tokens", type=whole_number(1), default=256, help="default: %(default)s")
    add("--no-budget", action="store_true", help="do not steer the text to end within that many")
    add("--temperature", type=temperature, default=0.0, help="default: 0, the likeliest token")
    add("--seed", type=whole_number(0, 2**32 - 1), help="makes sampling repeatable")
    add("--trace", action="store_true", help="show on standard error what each mask removed")
    add = parser.add_argument_group("options for --input").add_argument
    add("--output", metavar="FILE", help="gets a record for each line; an unfinished job resumes")
    add("--overwrite", action="store_true", help="replace the output, and start from line 1")
    add("--batch-size", type=whole_number(1), help="by default, a size that suits the engine")
    add("--retries", type=whole_number(0), help="further tries if a type's own validator fails")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.input is not None and arguments.trace:
        raise ValueError("a trace follows a single text; give --prompt in place of --input")
    for name in _ONLY_WITH_INPUT:
        if arguments.input is None and getattr(arguments, name):
            raise ValueError(f"--{name.replace('_', '-')} is only for --input; leave it out")
    grammar = chosen_grammar(arguments)  # before the slow imports, so mistakes show at once
    system = _system_prompt(arguments)
    options = {
        "max_new_tokens": arguments.max_new_tokens,
        "budget": not arguments.no_budget,
        "num_beams": arguments.num_beams,
        "temperature": arguments.temperature,
        "seed": arguments.seed,
    }
    return (_run_one if arguments.input is None else _run_many)(arguments, grammar, system, options)


def _system_prompt(arguments: argparse.Namespace) -> str:
    parts = [arguments.system]
    if arguments.describe:
        from transformers_cfg._analysis.describe import describe

        parts.append(describe(chosen_schema(arguments, "--describe")))
    return "\n\n".join(filter(None, parts))


def _run_one(
    arguments: argparse.Namespace, grammar: Grammar, system: str, options: dict[str, Any]
) -> int:
    from transformers_cfg._runtime.generate import stream
    from transformers_cfg._runtime.prompts import with_system

    from .printing import print_generated
    from .tracing import stream_with_trace

    model, tokenizer = load_from_arguments(arguments)
    completion = print_generated(
        model,
        with_system(as_prompt(model, tokenizer, arguments.prompt), system),
        grammar,
        stream_with_trace if arguments.trace else stream,
        tokenizer=tokenizer,
        _must_parse=definition_of(grammar).validate is not None,
        **options,
    )
    return 1 if completion.finish_reason == "length" else 0


def _run_many(
    arguments: argparse.Namespace, grammar: Grammar, system: str, options: dict[str, Any]
) -> int:
    from .bulk.job import Job, run_job

    def start() -> Job:
        model, tokenizer = load_from_arguments(arguments)
        more = {"batch_size": arguments.batch_size, "retries": arguments.retries or 0}
        return Job(model, grammar, system, {**options, **more, "tokenizer": tokenizer})

    settings = _settings(arguments, grammar)
    return run_job(arguments.input, arguments.output, arguments.overwrite, settings, start)


def _settings(arguments: argparse.Namespace, grammar: Grammar) -> dict[str, Any]:
    """All that decides a job's texts. Records store its digest, so it must keep this form."""
    names = "model", "engine", "grammar", "regex", "choice", "system", "describe", "num_beams"
    names_of_options = "max_new_tokens", "no_budget", "temperature", "seed"
    settings = {name: getattr(arguments, name) for name in (*names, *names_of_options)}
    source = definition_of(grammar).source
    if source and os.path.isfile(arguments.grammar or ""):
        settings["grammar"] = source.text
    return settings | schema_options(arguments) | {"references": arguments.references}
