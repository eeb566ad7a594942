"""Arguments that several commands share."""

import argparse
import math
import os
from collections.abc import Callable

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.files import builtin_names

AddParser = Callable[..., argparse.ArgumentParser]


def add_grammar_options(parser: argparse.ArgumentParser, *, positional: bool = False) -> None:
    """Adds the ways to give a grammar, of which `chosen_grammar` needs exactly one."""
    add = parser.add_mutually_exclusive_group(required=not positional).add_argument
    where = "a .gbnf, .lark or .json (schema) file, or a built-in name such as json"
    if positional:  # which an intermixed parse does not allow in a group
        parser.add_argument("grammar", nargs="?", help=where)
    else:
        add("--grammar", help=where)
    add("--regex", metavar="PATTERN", help="a Python regular expression for the whole text")
    add("--choice", action="append", metavar="TEXT", help="an allowed text; repeat it for each")


def chosen_grammar(arguments: argparse.Namespace) -> Grammar:
    if [arguments.grammar, arguments.regex, arguments.choice].count(None) != 2:
        raise ValueError("give one grammar: a file or a built-in name, or --regex, or --choice")
    if arguments.regex is not None:
        return Grammar.from_regex(arguments.regex)
    if arguments.choice:
        return Grammar.from_choices(arguments.choice)
    return load_grammar(arguments.grammar)


def load_grammar(name: str) -> Grammar:
    """The grammar in the file of this name, or else the built-in one."""
    if os.path.exists(name) and not os.path.isdir(name):
        return Grammar.from_file(name)
    names = builtin_names()
    if name in names:
        return Grammar.builtin(name)
    hint = did_you_mean(name, names) or f"; the built-in ones are: {', '.join(names)}"
    raise GrammarError(f"{name!r:.200} is neither a grammar file nor a built-in grammar{hint}")


def whole_number(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            limit = f"from {least} " + ("up" if most == math.inf else f"to {most}")
            raise argparse.ArgumentTypeError(f"expected a whole number {limit}, not {text!r}")
        return int(text)

    return parse


def temperature(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, not {text!r}")
    return float(text)
