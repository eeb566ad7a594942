"""The grammar of an object in which a member depends on those before it, as an automaton.

It is needed for `minProperties` and `maxProperties`, for clauses, and for keys in any order.
Ordered keys come first, and then unordered and additional keys, mixed.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from transformers_cfg._expression.automata import rules_of
from transformers_cfg._expression.nodes import NOTHING, Choice, Expression, Sequence, Text, choice

from ..logic.formulas import Schema, both
from ..logic.shapes import Object
from .clauses import Clauses, Key
from .context import Context
from .members import KeyClass
from .strings import quoted


class _State(NamedTuple):
    """The conditions that the rest of an object still has to meet."""

    position: int  # among the ordered keys
    unused: int  # a bit for each unordered key that has not come yet
    unsatisfied: int  # a bit for each clause that does not hold yet
    capacity: float  # how many more members may come
    missing: int  # how many more distinct keys must come
    # An additional key may repeat an earlier one, and then the later value wins. So only the first
    # additional property counts toward `minProperties`. And once a value has satisfied a clause,
    # later values in its class of keys must meet the same conditions.
    additional_counts: bool
    conditions: tuple[Schema, ...]


class _MemberClass(NamedTuple):
    """The members with one key that satisfy the same clauses, and the conditions on their value."""

    member: Expression
    clauses: int
    conditions: Schema


_RuleOf = Callable[[_State], Expression]


class ObjectAutomaton:
    """An automaton whose transitions are the members of an object."""

    def __init__(
        self,
        shape: Object,
        context: Context,
        named: dict[str, Schema],
        unordered: list[str],
        key_classes: list[KeyClass],
    ) -> None:
        self._shape, self._context = shape, context
        self._named, self._key_classes = named, key_classes
        self._required = set(shape.required)
        self._ordered = [name for name in named if name not in unordered]
        self._unordered = [(1 << number, name) for number, name in enumerate(unordered)]
        self._clauses = clauses = Clauses(shape.clauses, context, list(named), key_classes)
        self._known_classes: dict[tuple[Key, Schema, int], list[_MemberClass]] = {}
        self._afters: dict[_State, Expression] = {}

        # For each position, we keep the clauses that later members can still satisfy, and those
        # that ending the object satisfies. The latter is None while a required key is to come.
        reach = 0
        for key in [*unordered, *range(len(key_classes))]:
            reach |= clauses.by_absence[key] | clauses.by_presence[key]
        stop: int | None = 0
        self._lookahead = [(reach, stop)]
        for name in reversed(self._ordered):
            reach |= clauses.by_absence[name] | clauses.by_presence[name]
            may_stop = stop is not None and name not in self._required
            stop = (stop or 0) | clauses.by_absence[name] if may_stop else None
            self._lookahead.append((reach, stop))
        self._lookahead.reverse()

    def grammar(self) -> Expression:
        shape, syntax = self._shape, self._context.syntax
        missing = shape.min if shape.min > len(shape.required) else 0
        if self._key_classes and missing > len(shape.required) + 1:
            assert shape.min_keyword
            reason = (
                "a grammar cannot tell whether undeclared keys differ, so it cannot count them. "
                "Require more keys, or forbid undeclared ones"
            )
            self._context.report.refuse(shape.min_keyword, reason)
            missing = 0
        capacity = shape.max if self._key_classes or shape.max < len(self._named) else inf
        unused = (1 << len(self._unordered)) - 1
        unsatisfied, conditions = self._clauses.unsatisfied, ((),) * len(self._key_classes)
        start = _State(0, unused, unsatisfied, capacity, missing, missing > 0, conditions)
        members = rules_of(start, self._moves, self._context.report)
        body = Choice((syntax.close_object, members)) if self._may_end(start) else members
        return Sequence((syntax.open_object, body))

    def _may_end(self, state: _State) -> bool:
        satisfied = self._lookahead[state.position][1]
        if satisfied is None or state.missing:
            return False
        for bit, name in self._unordered:
            if state.unused & bit:
                if name in self._required:
                    return False
                satisfied |= self._clauses.by_absence[name]
        return not state.unsatisfied & ~satisfied

    def _is_dead(self, state: _State) -> bool:
        satisfiable = self._lookahead[state.position][0]
        return bool(state.unsatisfied & ~satisfiable) or state.missing > state.capacity

    def _moves(self, state: _State, rule_of: _RuleOf) -> Iterator[Expression]:
        """Yields the alternatives for one or more further members and the closing brace."""
        position, unused, unsatisfied, capacity, missing, additional_counts, conditions = state
        if not capacity:
            return
        if position < len(self._ordered):
            name = self._ordered[position]
            state = state._replace(position=position + 1)
            yield from self._named_member(name, 0, state, rule_of)
            skipped = state._replace(unsatisfied=unsatisfied & ~self._clauses.by_absence[name])
            if name not in self._required and not self._is_dead(skipped):
                yield rule_of(skipped)
            return
        if self._key_classes and not unused and not unsatisfied and missing <= additional_counts:
            yield self._only_additional(state)
            return
        for bit, name in self._unordered:
            if unused & bit:
                yield from self._named_member(name, bit, state, rule_of)
        missing -= additional_counts
        for number in range(len(self._key_classes)):
            for kind in self._member_classes(number, conditions[number], unsatisfied):
                narrowed = (*conditions[:number], kind.conditions, *conditions[number + 1 :])
                left = unsatisfied & ~kind.clauses
                after = _State(position, unused, left, capacity - 1, missing, False, narrowed)
                yield Sequence((kind.member, self._after(after, rule_of)))

    def _named_member(
        self, name: str, bit: int, state: _State, rule_of: _RuleOf
    ) -> Iterator[Expression]:
        position, unused, unsatisfied, capacity, missing, counts, conditions = state
        missing, counts = missing and missing - 1, counts and missing > 1
        for kind in self._member_classes(name, (), unsatisfied):
            left = unsatisfied & ~kind.clauses
            after = _State(position, unused ^ bit, left, capacity - 1, missing, counts, conditions)
            yield Sequence((kind.member, self._after(after, rule_of)))

    def _only_additional(self, state: _State) -> Expression:
        syntax = self._context.syntax
        kinds = (self._member_classes(n, schema, 0) for n, schema in enumerate(state.conditions))
        member = choice(*(kind.member for found in kinds for kind in found))
        most = None if state.capacity == inf else int(state.capacity)
        return Sequence((syntax.several(member, 1, most), syntax.close_object))

    def _after(self, state: _State, rule_of: _RuleOf) -> Expression:
        """Returns what may follow a member that leads to this state."""
        after = self._afters.get(state)
        if after is None:
            syntax = self._context.syntax
            close = syntax.close_object if self._may_end(state) else None
            more = NOTHING if self._is_dead(state) else rule_of(state)
            after = self._afters[state] = syntax.after(more, close)
        return after

    def _member_classes(self, key: Key, conditions: Schema, unsatisfied: int) -> list[_MemberClass]:
        """Returns the members with this key, grouped by the clauses that they satisfy."""
        unsatisfied &= self._clauses.by_presence[key]
        kinds = self._known_classes.get((key, conditions, unsatisfied))
        if kinds is None:
            syntax = self._context.syntax
            if isinstance(key, str):
                spelled: Expression = Text(quoted(key))
                schema = self._named[key]
            else:
                key_class = self._key_classes[key]
                spelled, schema = key_class.key, both(key_class.value, conditions)
            kinds = self._known_classes[key, conditions, unsatisfied] = []
            for added, clauses in self._clauses.split(key, schema, unsatisfied):
                value = self._context.value(both(schema, added))
                member = Sequence((spelled, syntax.colon, value, syntax.space))
                kinds.append(_MemberClass(member, clauses, both(conditions, added)))
        return kinds
