"""Arguments that several commands share."""

import argparse
import math
import os
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.builtin_grammars import builtin_names
from transformers_cfg._readers.files import format_of, read_file

from .importing import import_type, names_a_type

AddParser = Callable[..., argparse.ArgumentParser]

# The keywords of `Grammar.from_json_schema` whose value is one of some words.
_SCHEMA_CHOICES = {
    "whitespace": "how much whitespace the JSON may have",
    "key_order": "the order of an object's keys",
    "dialect": 'what "nullable": true does: nothing, add null to the type, or always allow null',
}
_SCHEMA_OPTIONS = (*_SCHEMA_CHOICES, "additional_properties", "strict", "references")


def add_grammar_options(parser: argparse.ArgumentParser, *, positional: bool = False) -> None:
    """Adds the ways to give a grammar, of which `chosen_grammar` needs exactly one."""
    add = parser.add_mutually_exclusive_group(required=not positional).add_argument
    where = (
        "a .gbnf or .lark file, a schema in .json or .yaml, a Python type as module:Class, or a "
        "built-in name such as json"
    )
    if positional:  # which an intermixed parse does not allow in a group
        parser.add_argument("grammar", nargs="?", help=where)
    else:
        add("--grammar", help=where)
    add("--regex", metavar="PATTERN", help="a Python regular expression for the whole text")
    add("--choice", action="append", metavar="TEXT", help="an allowed text; repeat it for each")
    _add_schema_options(parser)


def add_schema_choice(add: Callable[..., object], name: str) -> None:
    """Adds the flag for a keyword of `Grammar.from_json_schema`. It is None if it is not given."""
    choices = get_args(get_type_hints(Grammar.from_json_schema)[name])
    default = (Grammar.from_json_schema.__kwdefaults__ or {})[name]
    if name == "key_order":
        default += ", but required for a Python type and any for the server's tools"
    flag = f"--{name.replace('_', '-')}"
    add(flag, choices=choices, help=f"{_SCHEMA_CHOICES[name]}; default: {default}")


def _add_schema_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("options for a JSON Schema").add_argument
    for name in _SCHEMA_CHOICES:
        add_schema_choice(add, name)
    add(
        "--additional-properties",
        action=argparse.BooleanOptionalAction,
        help="allow undeclared keys where the schema does not say; by default they are allowed",
    )
    add(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="refuse a keyword that cannot be enforced, which is the default, or only warn",
    )
    add(
        "--reference",
        action="append",
        dest="references",
        metavar="[URI=]FILE",
        help="the schema for a $ref to this URI, or else to the file's name; repeat it for each",
    )


def schema_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Grammar.from_json_schema` that were given, which need a schema or type."""
    given = {name: getattr(arguments, name) for name in _SCHEMA_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    if options:
        flag = next(iter(options)).replace("_", "-").replace("references", "reference")
        _require_schema(arguments.grammar or "", f"--{flag}")
    if "references" in options:
        pairs = (each.rpartition("=") for each in options["references"])
        options["references"] = {uri or file: read_file(file) for uri, _, file in pairs}
    return options


def chosen_schema(arguments: argparse.Namespace, flag: str) -> Any:
    """The type, or the source of the schema, for a flag that needs one."""
    name = arguments.grammar or ""
    _require_schema(name, flag)
    return import_type(name) if names_a_type(name) else read_file(name)


def _require_schema(name: str, flag: str) -> None:
    if format_of(name) != "schema" and not names_a_type(name):
        raise ValueError(
            f"{flag} is only for a schema, in a .json or .yaml file, or a type; leave it out"
        )


def chosen_grammar(arguments: argparse.Namespace) -> Grammar:
    if [arguments.grammar, arguments.regex, arguments.choice].count(None) != 2:
        raise ValueError("give one grammar: a file or a built-in name, or --regex, or --choice")
    options = schema_options(arguments)
    if arguments.regex is not None:
        return Grammar.from_regex(arguments.regex)
    if arguments.choice:
        return Grammar.from_choices(arguments.choice)
    return load_grammar(arguments.grammar, **options)


def load_grammar(name: str, **options: Any) -> Grammar:
    """The grammar in the file of this name, or else that of the type or the built-in one."""
    if names_a_type(name):
        from transformers_cfg._masks.typed import KEY_ORDER

        return Grammar.from_json_schema(import_type(name), **{"key_order": KEY_ORDER, **options})
    if os.path.exists(name) and not os.path.isdir(name):
        return Grammar.from_file(name, **options)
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
