"""The grammar of an object in which a member depends on those before it.

That is so with counts, with clauses, and with keys in any order. Ordered keys come first, and then
unordered and extra ones, mixed. A state holds what is still owed.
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
from .members import Extra
from .strings import quoted


class _State(NamedTuple):
    position: int  # among the ordered keys
    unused: int  # a bit for each unordered key that has not come yet
    open: int  # a bit for each clause that does not hold yet
    room: float  # how many more members may come
    owed: int  # how many more distinct keys must come
    # An extra key may be the same as an earlier one, and then the later value counts. So only the
    # first pays what is owed, and what one value has shown, all later ones of its class must show.
    extra_pays: bool
    shown: tuple[Schema, ...]


class _Kind(NamedTuple):
    member: Expression
    settles: int
    shown: Schema


_RuleOf = Callable[[_State], Expression]


class ObjectMachine:
    def __init__(
        self,
        shape: Object,
        context: Context,
        named: dict[str, Schema],
        unordered: list[str],
        extras: list[Extra],
    ) -> None:
        self._shape, self._context, self._named, self._extras = shape, context, named, extras
        self._required = set(shape.required)
        self._ordered = [name for name in named if name not in unordered]
        self._unordered = [(1 << number, name) for number, name in enumerate(unordered)]
        self._clauses = clauses = Clauses(shape.clauses, context, list(named), extras)
        self._known_kinds: dict[tuple[Key, Schema, int], list[_Kind]] = {}
        self._afters: dict[_State, Expression] = {}

        # For each position: the clauses that can still be settled, and those that stopping
        # settles, which is None while a required key is to come.
        reach = 0
        for key in [*unordered, *range(len(extras))]:
            reach |= clauses.by_absence[key] | clauses.by_presence[key]
        stop: int | None = 0
        self._outlook = [(reach, stop)]
        for name in reversed(self._ordered):
            reach |= clauses.by_absence[name] | clauses.by_presence[name]
            may_stop = stop is not None and name not in self._required
            stop = (stop or 0) | clauses.by_absence[name] if may_stop else None
            self._outlook.append((reach, stop))
        self._outlook.reverse()

    def grammar(self) -> Expression:
        shape, syntax = self._shape, self._context.syntax
        owed = shape.min if shape.min > len(shape.required) else 0
        if self._extras and owed > len(shape.required) + 1:
            assert shape.min_keyword
            reason = (
                "a grammar cannot tell whether undeclared keys differ, so it cannot count them. "
                "Require more keys, or forbid undeclared ones"
            )
            self._context.report.refuse(shape.min_keyword, reason)
            owed = 0
        room = shape.max if self._extras or shape.max < len(self._named) else inf
        unused = (1 << len(self._unordered)) - 1
        start = _State(
            0, unused, self._clauses.open, room, owed, owed > 0, ((),) * len(self._extras)
        )
        members = rules_of(start, self._moves, self._context.report)
        body = Choice((syntax.close_object, members)) if self._may_end(start) else members
        return Sequence((syntax.open_object, body))

    def _may_end(self, state: _State) -> bool:
        settled = self._outlook[state.position][1]
        if settled is None or state.owed:
            return False
        for bit, name in self._unordered:
            if state.unused & bit:
                if name in self._required:
                    return False
                settled |= self._clauses.by_absence[name]
        return not state.open & ~settled

    def _is_hopeless(self, state: _State) -> bool:
        return bool(state.open & ~self._outlook[state.position][0]) or state.owed > state.room

    def _moves(self, state: _State, rule_of: _RuleOf) -> Iterator[Expression]:
        """The ways to write at least one more member, and the closing brace."""
        position, unused, open, room, owed, extra_pays, shown = state
        if not room:
            return
        if position < len(self._ordered):
            name = self._ordered[position]
            state = state._replace(position=position + 1)
            yield from self._named_member(name, 0, state, rule_of)
            skipped = state._replace(open=open & ~self._clauses.by_absence[name])
            if name not in self._required and not self._is_hopeless(skipped):
                yield rule_of(skipped)
            return
        if self._extras and not unused and not open and owed <= extra_pays:
            yield self._only_extras(state)
            return
        for bit, name in self._unordered:
            if unused & bit:
                yield from self._named_member(name, bit, state, rule_of)
        for number in range(len(self._extras)):
            for kind in self._kinds(number, shown[number], open):
                now_shown = (*shown[:number], kind.shown, *shown[number + 1 :])
                left = open & ~kind.settles
                after = _State(
                    position, unused, left, room - 1, owed - extra_pays, False, now_shown
                )
                yield Sequence((kind.member, self._after(after, rule_of)))

    def _named_member(
        self, name: str, bit: int, state: _State, rule_of: _RuleOf
    ) -> Iterator[Expression]:
        position, unused, open, room, owed, extra_pays, shown = state
        unused, owed, extra_pays = unused ^ bit, owed and owed - 1, extra_pays and owed > 1
        for kind in self._kinds(name, (), open):
            after = _State(
                position, unused, open & ~kind.settles, room - 1, owed, extra_pays, shown
            )
            yield Sequence((kind.member, self._after(after, rule_of)))

    def _only_extras(self, state: _State) -> Expression:
        syntax = self._context.syntax
        kinds = (self._kinds(number, shown, 0) for number, shown in enumerate(state.shown))
        extra = choice(*(kind.member for found in kinds for kind in found))
        most = None if state.room == inf else int(state.room)
        return Sequence((syntax.several(extra, 1, most), syntax.close_object))

    def _after(self, state: _State, rule_of: _RuleOf) -> Expression:
        """What may follow a member that leads to this state."""
        after = self._afters.get(state)
        if after is None:
            syntax = self._context.syntax
            close = syntax.close_object if self._may_end(state) else None
            more = NOTHING if self._is_hopeless(state) else rule_of(state)
            after = self._afters[state] = syntax.after(more, close)
        return after

    def _kinds(self, key: Key, shown: Schema, open: int) -> list[_Kind]:
        """The members with this key, by the clauses that they settle."""
        open &= self._clauses.by_presence[key]
        kinds = self._known_kinds.get((key, shown, open))
        if kinds is None:
            syntax = self._context.syntax
            if isinstance(key, str):
                spelled: Expression = Text(quoted(key))
                schema = self._named[key]
            else:
                spelled, schema = self._extras[key].key, both(self._extras[key].value, shown)
            kinds = self._known_kinds[key, shown, open] = []
            for added, settles in self._clauses.split(key, schema, open):
                value = self._context.value(both(schema, added))
                member = Sequence((spelled, syntax.colon, value, syntax.space))
                kinds.append(_Kind(member, settles, both(shown, added)))
        return kinds
