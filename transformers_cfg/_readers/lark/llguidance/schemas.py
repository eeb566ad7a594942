"""Reads a `%json` schema, with the options in its `x-guidance`."""

from typing import Any

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Expression,
    Repeat,
    Text,
)
from transformers_cfg._expression.ranges import intersection, of_characters

from ...json_schema import read_embedded_schema
from ...json_schema.emit.literals import WHITESPACE
from ...json_schema.notation import BLANKS
from ...json_schema.report import STRICT_HINT
from ...regex.builder import build
from ...regex.python import PatternError
from ...regex.tree import CharClass, Concat, Node, Repetition, parts_of
from ..modules import Module
from ..syntax import Tree
from .patterns import Patterns

_KEY = "x-guidance"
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
        space = WHITESPACE["any"] if options.get("whitespace_flexible", True) else EMPTY
        if "whitespace_pattern" in options:
            space = Repeat(_mark(options, "whitespace_pattern", "", patterns), 0, 1)
        comma = _mark(options, "item_separator", ",", patterns)
        colon = _mark(options, "key_separator", ":", patterns)
        is_strict = not options.get("lenient")
        grammar = read_embedded_schema(payload.value, space, comma, colon, strict=is_strict)
    except GrammarError as error:
        hint = f', or set "{_KEY}": {{"lenient": true}} in the schema'
        message = str(error).replace(STRICT_HINT, hint)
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
        node = patterns.read(options[name])
    except PatternError as error:
        raise _error(name, f"is not a pattern: {error}") from None
    if _count_of(mark, node) != len(mark):
        allowed = f"one {mark!r} with blanks around it" if mark else "blanks"
        raise _error(name, f"must match only {allowed}, or the text would not be JSON")
    return build(node, patterns.meter)


def _count_of(mark: str, node: Node) -> int | None:
    """How often each match has the mark, or None if that varies or if not all else is blank."""
    if isinstance(node, CharClass):
        if mark and node.ranges == of_characters(mark):
            return 1
        return 0 if intersection(node.ranges, of_characters(BLANKS)) == node.ranges else None
    found = [_count_of(mark, part) for part in parts_of(node)]
    counts = [count for count in found if count is not None]
    if node.looks or len(counts) < len(found):
        return None
    if isinstance(node, Repetition):
        return counts[0] * node.min if node.min == node.max or not counts[0] else None
    if isinstance(node, Concat):
        return sum(counts)
    return counts[0] if len(set(counts)) == 1 else None


def _error(name: str, fault: str) -> GrammarError:
    key = name.replace("~", "~0").replace("/", "~1")
    return GrammarError(f"the option {name!r:.60} of {_KEY} {fault}", pointer=f"#/{_KEY}/{key}")
