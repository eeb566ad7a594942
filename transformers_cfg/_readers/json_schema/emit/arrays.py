"""The grammar of an array."""

from collections.abc import Callable, Hashable, Iterator
from math import comb, inf
from typing import NamedTuple

from transformers_cfg._expression.automata import rules_of
from transformers_cfg._expression.nodes import NOTHING, Expression, Sequence

from ..logic.formulas import AnyOf, Schema, both
from ..logic.shapes import ARRAY, Array, Local
from .context import Context
from .sets import is_plain_set, listed_values, set_grammar

# Where positions or counts matter beside `uniqueItems`, each set of earlier items is a state.
_MAX_SETS = 4096  # all subsets of 12 values
_MAX_VALUES = 256


def array_grammar(shape: Array, context: Context) -> Expression:
    syntax = context.syntax
    if shape is ARRAY and syntax.any_array:
        return syntax.any_array
    for index in range(len(shape.prefix) + 1):
        if index < shape.max and context.item(shape.item(index)) is NOTHING:
            shape = shape._replace(max=index)
    for count in shape.counts:
        # If every item from `start` on matches, the count is only a bound on the length.
        if count.start >= len(shape.prefix) and context.algebra.implies(shape.rest, count.item):
            shape = shape._replace(
                min=max(shape.min, count.min and count.start + count.min),
                max=min(shape.max, count.start + count.max),
                counts=tuple(other for other in shape.counts if other is not count),
            )
    if shape.min > shape.max:
        return NOTHING
    is_set = shape.unique and shape.max > 1
    if is_set and is_plain_set(shape):
        return set_grammar(shape, context) or array_grammar(shape._replace(unique=None), context)
    if shape.counts or shape.repeats or is_set:
        items = _ArrayAutomaton(shape, context).items()
    else:
        items = _items_from(0, shape, context)
    may_be_empty = not shape.min and not any(count.min for count in shape.counts)
    return syntax.array_of(items, may_be_empty)


def _items_from(start: int, shape: Array, context: Context) -> Expression:
    """Returns one or more items from `start` on and the bracket, if only positions matter."""
    syntax, tail = context.syntax, max(start, len(shape.prefix))
    more: Expression = NOTHING
    if tail < shape.max:
        item = Sequence((context.item(shape.rest), syntax.space))
        most = None if shape.max == inf else int(shape.max) - tail
        more = Sequence((syntax.several(item, shape.min - tail, most), syntax.close_array))
    for index in reversed(range(start, int(min(tail, shape.max)))):
        after = syntax.after(more, syntax.close_array if index + 1 >= shape.min else None)
        more = Sequence((context.item(shape.prefix[index]), syntax.space, after))
    return more


class _State(NamedTuple):
    index_: int  # it stops rising once further items make no difference
    counters: tuple[int, ...]  # one for each count
    seen: frozenset[Hashable] | None  # the items so far, if they matter


class _ArrayAutomaton:
    """An automaton over items, for `contains`, and for `uniqueItems` in a tuple or negated."""

    def __init__(self, shape: Array, context: Context) -> None:
        self._shape, self._context = shape, context
        starts = [count.start for count in shape.counts]
        self._alike = max([len(shape.prefix), *starts])  # from here on, all positions are alike
        self._last = shape.max if shape.max < inf else max(self._alike, shape.min)
        self._values: dict[Schema, dict[Hashable, Schema]] = {}
        self._transitions: dict[Hashable, list[tuple[Expression, tuple[int, ...]]]] = {}

    def items(self) -> Expression:
        shape = self._shape
        keyword = shape.repeats or shape.unique
        if keyword and not self._list_values():
            self._context.report.refuse(
                keyword,
                "beside prefixItems, minContains or maxContains, or under a negation, items can be "
                "compared only if they come from a small set, such as an enum of up to 12 values",
            )
            keyword = None
        start = _State(0, (0,) * len(shape.counts), frozenset() if keyword else None)
        return rules_of(start, self._moves, self._context.report)

    def _list_values(self) -> bool:
        shape = self._shape
        for index in range(int(min(len(shape.prefix) + 1, shape.max))):
            schema = shape.item(index)
            if (found := listed_values(schema, self._context, _MAX_VALUES)) is None:
                return False
            self._values[schema] = {
                value: (AnyOf(*map(Local, shapes)),) for value, shapes in found.items()
            }
        size = len(set().union(*self._values.values()))
        if size > _MAX_VALUES:
            return False
        return sum(comb(size, n) for n in range(int(min(size, shape.max)) + 1)) <= _MAX_SETS or (
            all(len(values) == 1 for values in self._values.values())
        )

    def _moves(
        self, state: _State, rule_of: Callable[[_State], Expression]
    ) -> Iterator[Expression]:
        shape, syntax = self._shape, self._context.syntax
        index, counters, seen = state
        if index >= shape.max:
            return
        pairs = zip(shape.counts, counters, strict=True)
        is_settled = seen is None and all(n >= c.min and c.max == inf for c, n in pairs)
        if is_settled and index >= len(shape.prefix):
            yield _items_from(index, shape, self._context)
            return
        schema = shape.item(index)
        choices: list[tuple[Schema, frozenset[Hashable] | None]] = [(schema, None)]
        if seen is not None:
            choices = [
                (only, None if value in seen else seen | {value})
                for value, only in self._values[schema].items()
                if shape.repeats or value not in seen
            ]
        for item, now_seen in choices:
            for grammar, now in self._count(item, min(index, self._alike), counters):
                following = _State(int(min(index + 1, self._last)), now, now_seen)
                close = syntax.close_array if self._may_end(following) else None
                yield Sequence((grammar, syntax.space, syntax.after(rule_of(following), close)))

    def _may_end(self, state: _State) -> bool:
        shape = self._shape
        if state.index_ < shape.min or (shape.repeats and state.seen is not None):
            return False
        return all(n >= count.min for count, n in zip(shape.counts, state.counters, strict=True))

    def _count(
        self, item: Schema, index: int, counters: tuple[int, ...]
    ) -> list[tuple[Expression, tuple[int, ...]]]:
        """Returns the grammar of each class of next item, with the counters after such an item."""
        if (key := (item, index, counters)) not in self._transitions:
            kinds: list[tuple[Schema, tuple[int, ...]]] = [(item, ())]
            for count, counter in zip(self._shape.counts, counters, strict=True):
                ways: list[tuple[Schema, int]] = [((), counter)]
                if index >= count.start and count.max < inf:
                    ways = [((~count.item,), counter)]
                if index >= count.start and counter < (count.max if count.max < inf else count.min):
                    ways.append(((count.item,), counter + 1))
                kinds = [
                    (narrowed, (*after, n))
                    for schema, after in kinds
                    for more, n in ways
                    if not self._context.algebra.is_empty(narrowed := both(schema, more))
                ]
            self._transitions[key] = [(self._context.item(each), after) for each, after in kinds]
        return self._transitions[key]
