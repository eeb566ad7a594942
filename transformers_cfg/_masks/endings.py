"""Makes a reference to an end token end the text, as Harmony's `<|call|>` does.

A mask allows an end token only after a whole sentence. So each sentence whose last element is an
end token loses that element, which is the right quotient of the language by the token. This waits
for the vocabulary, since only that knows the end tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache

from transformers_cfg._analysis.graph import reachable
from transformers_cfg._expression.automata import rules_of
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Choice,
    Expression,
    Repeat,
    Rule,
    Sequence,
    choice,
    parts_of,
    sequence,
    walk,
)
from transformers_cfg._work_meter import WorkMeter


def cut_at_end_tokens(
    root: Expression, ends: Collection[Expression], meter: WorkMeter
) -> tuple[Expression, set[Expression]]:
    """Adds to the sentences of `root` those texts that one of the `ends` would complete.

    It also returns those of the `ends` that can come last.
    """
    users: defaultdict[Expression, list[Expression]] = defaultdict(list)
    for node in walk(root):
        for part in parts_of(node):
            users[part].append(node)
    has_end = reachable(ends, users).__contains__
    last: set[Expression] = set()

    @cache
    def is_nullable(node: Expression) -> bool:
        if isinstance(node, Repeat) and node.min == 0:
            return True
        meter.spend(sum(1 for _ in walk(node)))
        return lower(node)[0].accepts(b"")

    def quotient(node: Expression, of: Callable[[Expression], Expression]) -> Iterator[Expression]:
        if node in ends:
            last.add(node)
            yield EMPTY
        elif isinstance(node, (Choice, Rule)):
            yield from map(of, filter(has_end, parts_of(node)))
        elif isinstance(node, Repeat) and node.max != 0:
            earlier = Repeat(node.body, max(node.min - 1, 0), node.max and node.max - 1)
            yield sequence(earlier, of(node.body))
        elif isinstance(node, Sequence):
            # The token ends the last part, or an earlier one if all after that can be empty.
            before, first = list(node.parts), list(map(has_end, node.parts)).index(True)
            tail: Expression = NOTHING
            while len(before) > first:
                part = before.pop()
                tail = choice(of(part) if has_end(part) else NOTHING, sequence(part, tail))
                if len(before) > first and not is_nullable(part):
                    break
            yield sequence(*before, tail)

    return choice(root, rules_of(root, quotient, meter)), last
