"""`transformers-cfg generate`: the generated text alone goes to standard output."""

from __future__ import annotations

import argparse

from transformers_cfg._runtime.registry import as_prompt

from .models import add_model_arguments, load_from_arguments
from .options import AddParser, add_grammar_options, chosen_grammar, temperature, whole_number


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("generate", help="generate text that follows a grammar")
    add_model_arguments(parser)
    add_grammar_options(parser)
    add = parser.add_argument
    add("--prompt", required=True, help="goes through the model's chat template, if it has one")
    add("--num-beams", type=whole_number(1), default=1, help="beam search; does not stream")
    add("--max-new-tokens", type=whole_number(1), default=256, help="default: %(default)s")
    add("--no-budget", action="store_true", help="do not steer the text to end within that many")
    add("--temperature", type=temperature, default=0.0, help="default: 0, the likeliest token")
    add("--seed", type=whole_number(0, 2**32 - 1), help="makes sampling repeatable")
    add("--trace", action="store_true", help="show on standard error what each mask removed")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    grammar = chosen_grammar(arguments)  # before the slow imports, so mistakes show at once

    from transformers_cfg._runtime.generate import stream

    from .printing import print_generated
    from .tracing import stream_with_trace

    model, tokenizer = load_from_arguments(arguments)
    completion = print_generated(
        model,
        as_prompt(model, tokenizer, arguments.prompt),
        grammar,
        stream_with_trace if arguments.trace else stream,
        tokenizer=tokenizer,
        max_new_tokens=arguments.max_new_tokens,
        budget=not arguments.no_budget,
        num_beams=arguments.num_beams,
        temperature=arguments.temperature,
        seed=arguments.seed,
    )
    return 1 if completion.finish_reason == "length" else 0
