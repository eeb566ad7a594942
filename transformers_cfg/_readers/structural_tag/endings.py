"""Makes a tag's end tokens end the text, as Harmony's `<|call|>` does.

A mask allows an end token only after a whole sentence. So each sentence whose last element is an
end token loses that element, which is the right quotient of the language by the token.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from transformers_cfg._errors import warn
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

from .fields import Field


def cut_at_end_tokens(
    root: Expression, ends: Mapping[Expression, Field], meter: WorkMeter
) -> Expression:
    """Returns the sentences of `root`, and those texts that one of the `ends` would complete.

    The `ends` are placeholders that match nothing, each with the field that it comes from.
    """
    if not ends:
        return root
    unreached = dict(ends)

    @cache
    def is_nullable(node: Expression) -> bool:
        if isinstance(node, Repeat) and node.min == 0:
            return True
        meter.spend(sum(1 for _ in walk(node)))
        return lower(node)[0].accepts(b"")

    def quotient(node: Expression, of: Callable[[Expression], Expression]) -> Iterator[Expression]:
        if node in ends:
            del unreached[node]
            yield EMPTY
        elif isinstance(node, (Choice, Rule)):
            yield from map(of, parts_of(node))
        elif isinstance(node, Repeat) and node.max != 0:
            earlier = Repeat(node.body, max(node.min - 1, 0), node.max and node.max - 1)
            yield sequence(earlier, of(node.body))
        elif isinstance(node, Sequence) and node.parts:
            # The token ends the last part, or an earlier one if all after that can be empty.
            before = list(node.parts)
            tail: Expression = NOTHING
            while before:
                part = before.pop()
                tail = choice(of(part), sequence(part, tail))
                if before and not is_nullable(part):
                    break
            yield sequence(*before, tail)

    result = choice(root, rules_of(root, quotient, meter))
    for field in list(unreached.values())[:1]:
        fault = "more text must follow this end token, but the output stops there"
        if not lower(result)[0].has_sentences:
            raise field.error(f"{fault}. Use another marker, or put this one last")
        warn(f"{field.place}: {fault}, so it is never written")
    return result
