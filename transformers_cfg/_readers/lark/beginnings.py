"""Finds how the sentences of an expression begin, without the cost of compiling it."""

from typing import NamedTuple

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import (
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
    Tokens,
    Unordered,
    parts_of,
)
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._expression.regularity import groups
from transformers_cfg._work_meter import COPY, LOOP, WorkMeter


class Beginning(NamedTuple):
    is_nullable: bool = False
    first: Ranges = ()  # the FIRST set, or a superset of it


def beginning_of(root: Expression, meter: WorkMeter) -> Beginning:
    found: dict[Expression, Beginning] = {}
    for group in groups(root):  # each comes after those that it uses
        has_changed = True
        while has_changed:
            has_changed = False
            for node in group:
                parts = [found.get(part, Beginning()) for part in parts_of(node)]
                meter.spend(LOOP + sum(1 + len(part.first) for part in parts) * COPY)
                old, found[node] = found.get(node), _from_parts(node, parts)
                has_changed |= len(group) > 1 and found[node] != old
    return found[root]


def _from_parts(node: Expression, parts: list[Beginning]) -> Beginning:
    if isinstance(node, (Text, Strings)):
        texts = [node.value] if isinstance(node, Text) else node.values
        return Beginning("" in texts, _ranges.of_characters(text[0] for text in texts if text))
    if isinstance(node, (Characters, Tokens)):
        return Beginning(False, node.ranges if isinstance(node, Characters) else ())
    if isinstance(node, (Rule, Unordered)):  # a container begins with its opening
        return parts[0]
    if isinstance(node, Repeat):
        return Beginning(parts[0].is_nullable or not node.min, parts[0].first)
    if isinstance(node, Difference):
        return Beginning(parts[0].is_nullable and not parts[1].is_nullable, parts[0].first)
    is_nullable = all(part.is_nullable for part in parts)
    if isinstance(node, Intersection):
        return Beginning(is_nullable, _ranges.intersection(parts[0].first, parts[1].first))
    if isinstance(node, Choice):
        is_nullable = any(part.is_nullable for part in parts)
    elif not isinstance(node, Sequence):  # a span of some text
        return Beginning(False, _ranges.EVERYTHING)
    elif not is_nullable:
        del parts[[part.is_nullable for part in parts].index(False) + 1 :]
    return Beginning(is_nullable, _ranges.union(pair for part in parts for pair in part.first))
