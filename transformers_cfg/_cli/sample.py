"""`transformers-cfg sample`: random sentences, which show what a grammar really allows."""

import argparse
import json
from random import Random

from transformers_cfg._grammar import definition_of

from .options import AddParser, add_grammar_options, chosen_grammar, whole_number


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("sample", help="print random sentences of a grammar, with no model")
    add_grammar_options(parser, positional=True)
    add = parser.add_argument
    add("-n", type=whole_number(0), default=1, help="how many; default: %(default)s")
    add("--seed", type=whole_number(0), help="makes the sentences repeatable")
    add("--json", action="store_true", help="print each as a JSON string, so on one line")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    sampler = definition_of(chosen_grammar(arguments)).sampler
    rng = Random(arguments.seed)
    for _ in range(arguments.n):
        sentence = sampler.sample(rng)
        print(json.dumps(sentence, ensure_ascii=False) if arguments.json else sentence)
    return 0
