"""Puts the sentences of any grammar inside a string: escaped, or raw before a closing marker."""

import json
from collections.abc import Callable
from dataclasses import replace

from transformers_cfg._analysis.terminals import texts_of
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import free_text, ranges
from transformers_cfg._expression.nodes import (
    NOTHING,
    Characters,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Sequence,
    Strings,
    Text,
    choice,
    walk,
)
from transformers_cfg._expression.regularity import why_not_regular

_CONTROLS = {chr(code): json.dumps(chr(code))[1:-1] for code in range(0x20)}


def escaped(root: Expression, quote: str) -> Expression:
    """Returns the sentences with the escapes that JSON and Python share, for inside this quote."""
    escapes = {**_CONTROLS, "\\": "\\\\", quote: "\\" + quote}
    table, plain = str.maketrans(escapes), ranges.complement(ranges.of_characters(escapes))

    def escape_class(members: ranges.Ranges) -> Expression:
        others = [Text(escape) for each, escape in escapes.items() if _has(members, each)]
        return choice(Characters(ranges.intersection(members, plain)), *others)

    return _with_terminals(root, lambda text: text.translate(table), escape_class)


def without_marker(root: Expression, marker: str) -> Expression:
    """Returns the sentences without the marker, or for a recursive grammar most of them.

    The kernel intersects only regular grammars. In any other, character classes lose one mark of
    punctuation that the marker has and that no literal uses.
    """
    if why_not_regular(root) is None:
        return Intersection(_with_terminals(root, str, Characters), free_text.without(Text(marker)))
    nodes = list(walk(root))
    in_literals = set("".join(text for node in nodes for text in texts_of(node)))
    classes = [node.ranges for node in nodes if isinstance(node, Characters)]
    unused = [character for character in marker if character not in in_literals]
    if any(not any(_has(members, character) for members in classes) for character in unused):
        return _with_terminals(root, str, Characters)
    marks = [character for character in unused if not character.isalnum()]
    if not marks:
        raise GrammarError(
            f"it is recursive, and may write {marker!r}, which ends a string in this chat format"
        )
    others = ranges.complement(ranges.of_characters(marks[0]))
    return _with_terminals(root, str, lambda each: Characters(ranges.intersection(each, others)))


def _with_terminals(
    root: Expression,
    of_text: Callable[[str], str],
    of_class: Callable[[ranges.Ranges], Expression],
) -> Expression:
    """Returns a copy with other terminals. Each node becomes a rule, which allows cycles."""
    rules = {node: Rule("", NOTHING) for node in walk(root)}
    for node, rule in rules.items():
        if isinstance(node, Text):
            rule.body = Text(of_text(node.value))
        elif isinstance(node, Strings):
            rule.body = Strings(tuple(map(of_text, node.values)))
        elif isinstance(node, Characters):
            rule.body = of_class(node.ranges)
        elif isinstance(node, (Sequence, Choice)):
            rule.body = replace(node, parts=tuple(rules[part] for part in node.parts))
        elif isinstance(node, (Repeat, Rule)):
            rule.body = replace(node, body=rules[node.body])
        elif isinstance(node, (Intersection, Difference)):
            rule.body = replace(node, left=rules[node.left], right=rules[node.right])
        else:
            raise GrammarError(
                "a string cannot hold tokens, spans, tagged text, indented blocks or JSON objects"
            )
    return rules[root]


def _has(members: ranges.Ranges, character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in members)
