"""Reads a `%json` schema, with the options in its `x-guidance`."""

from typing import Any

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Difference,
    Expression,
    Repeat,
    Text,
    sequence,
)

from ...json_schema import read_embedded_schema
from ...json_schema.emit.literals import WHITESPACE
from ...regex.builder import build
from ...regex.python import PatternError
from ..gaps import compile_leaf
from ..modules import Module
from ..syntax import Tree
from .patterns import Patterns

_KEY = "x-guidance"
_BLANKS = WHITESPACE["any"]
_SYNTAX_WORK = 60  # to build JSON's marks and unconstrained values for one schema
_TYPES = {
    **dict.fromkeys(("item_separator", "key_separator", "whitespace_pattern"), str),
    # oneOf is enforced exactly, which leaves `coerce_one_of` nothing to do.
    **dict.fromkeys(("whitespace_flexible", "lenient", "coerce_one_of"), bool),
}


def read_schema(part: Tree, module: Module, patterns: Patterns) -> Expression:
    directive, payload = part.children
    patterns.meter.spend(_SYNTAX_WORK)
    try:
        options = _options(payload.value)
        space = _BLANKS if options.get("whitespace_flexible", True) else EMPTY
        if "whitespace_pattern" in options:
            space = Repeat(_mark(options, "whitespace_pattern", "", patterns), 0, 1)
        comma = _mark(options, "item_separator", ",", patterns)
        colon = _mark(options, "key_separator", ":", patterns)
        is_strict = not options.get("lenient")
        grammar = read_embedded_schema(payload.value, space, comma, colon, strict=is_strict)
    except GrammarError as error:
        hint = f'set "{_KEY}": {{"lenient": true}} in the schema'
        message = str(error).replace("pass strict=False (--no-strict in a command)", hint)
        located = module.error(directive, f"in this schema: {message}")
        located.pointer = error.pointer
        raise located from None
    if grammar is NOTHING:
        raise module.error(directive, "no value is valid for this schema")
    return grammar


def _options(schema: Any) -> dict[str, Any]:
    given = schema.get(_KEY, {}) if isinstance(schema, dict) else {}
    if not isinstance(given, dict):
        raise GrammarError(f"{_KEY} must be an object", pointer=f"#/{_KEY}")
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if name not in _TYPES:
            raise _error(name, f"is not supported{did_you_mean(name, _TYPES) or '; remove it'}")
        if type(value) is not _TYPES[name]:
            raise _error(name, f"must be {'a pattern' if _TYPES[name] is str else 'true or false'}")
    return options


def _mark(options: dict[str, Any], name: str, mark: str, patterns: Patterns) -> Expression:
    """Reads the pattern for one of JSON's marks, which may only add blanks to it."""
    if name not in options:
        return Text(mark)
    try:
        spelled = build(patterns.read(options[name]), patterns.meter, rules=False)
    except PatternError as error:
        raise _error(name, f"is not a pattern: {error}") from None
    others = Difference(spelled, sequence(_BLANKS, Text(mark), _BLANKS))
    if compile_leaf(others, patterns.meter).has_sentences:
        allowed = f"{mark!r} with blanks around it" if mark else "blanks"
        raise _error(name, f"must match only {allowed}, or the text would not be JSON")
    return spelled


def _error(name: str, fault: str) -> GrammarError:
    key = name.replace("~", "~0").replace("/", "~1")
    return GrammarError(f"the option {name!r:.60} of {_KEY} {fault}", pointer=f"#/{_KEY}/{key}")
