"""The grammar of an object in which a member depends on those before it.

That is so with counts, with clauses, and with keys in any order. A state holds what is still owed.
Sets of keys and of clauses are bit masks.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from ..._expression import Choice, Expression, Sequence, Text, choice
from .context import Context
from .formulas import FALSE, Formula, Schema, both
from .members import Extra
from .shapes import Member, Object, Others
from .strings import quoted


class _State(NamedTuple):
    position: int  # among the ordered keys
    unused: int  # the unordered keys that have not come yet
    open: int  # the clauses that do not hold yet
    size: int  # members so far, as far as that matters
    repeats: int  # extra members after the first, whose keys may not be new; -1 before the first
    # An extra key can come again, and then its last value counts. So what one extra value has shown
    # for a clause, all later ones of its class must show too.
    shown: tuple[Schema, ...]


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
        self._context, self._named, self._extras = context, named, extras
        self._required = set(shape.required)
        self._ordered = [name for name in named if name not in unordered]
        self._unordered = unordered
        self._keys = {name: Text(quoted(name)) for name in named}
        self._min, self._max = shape.min, shape.max
        if self._min <= len(shape.required):
            self._min = 0
        elif extras and self._min > len(shape.required) + 1:
            assert shape.min_keyword
            reason = (
                "a grammar cannot tell whether undeclared keys differ, so it cannot count them. "
                "Require more keys, or forbid undeclared ones"
            )
            context.report.refuse(shape.min_keyword, reason)
            self._min = 0
        if not extras and self._max >= len(named):
            self._max = inf
        self._read_clauses(shape)
        self._members: dict[
            tuple[Expression, Schema, int], list[tuple[Expression, int, Schema]]
        ] = {}
        self._afters: dict[_State, Expression | None] = {}

    def _read_clauses(self, shape: Object) -> None:
        # For each key or class, the clauses that its absence settles, and that each value does.
        self._if_absent = dict.fromkeys(self._named, 0)
        self._if_value: dict[str | int, dict[Formula, int]] = {
            key: {} for key in [*self._named, *range(len(self._extras))]
        }
        self._open = 0
        for number, clause in enumerate(shape.clauses):
            bit = 1 << number
            self._open |= bit
            for way in clause:
                if way.value:
                    for key in self._keys_of(way):
                        self._if_value[key][way.value] = self._if_value[key].get(way.value, 0) | bit
                elif isinstance(way, Member) and way.name in self._named:
                    self._if_absent[way.name] |= bit
                else:
                    self._open &= ~bit

        # From each position on: the clauses that can still be settled, and those settled by
        # stopping, which is None while a required key is to come.
        tail = [*self._unordered, *range(len(self._extras))]
        self._within_reach = [_union(map(self._settled_by, tail))]
        self._by_stopping: list[int | None] = [0]
        for name in reversed(self._ordered):
            self._within_reach.append(self._within_reach[-1] | self._settled_by(name))
            later = self._by_stopping[-1]
            stops = later is not None and name not in self._required
            self._by_stopping.append((later or 0) | self._if_absent[name] if stops else None)
        self._within_reach.reverse()
        self._by_stopping.reverse()

    def _keys_of(self, way: Member | Others) -> list[str | int]:
        if isinstance(way, Member):
            return [way.name] if way.name in self._named else []
        self._context.report.spend(len(self._named) // 4)
        names = (name for name in self._named if self._context.algebra.covers(way, name))
        return [*names, *(n for n, e in enumerate(self._extras) if way.key in e.satisfies)]

    def _settled_by(self, key: str | int) -> int:
        absent = self._if_absent[key] if isinstance(key, str) else 0
        return absent | _union(iter(self._if_value[key].values()))

    def grammar(self) -> Expression:
        syntax = self._context.syntax
        unused = (1 << len(self._unordered)) - 1
        start = _State(0, unused, self._open, 0, -1, ((),) * len(self._extras))
        members = self._context.machine(start, self._moves)
        body = Choice((syntax.close_object, members)) if self._may_end(start) else members
        return Sequence((syntax.open_object, body))

    def _may_end(self, state: _State) -> bool:
        settled = self._by_stopping[state.position]
        if settled is None or state.size - max(state.repeats, 0) < self._min:
            return False
        for number, name in enumerate(self._unordered):
            if state.unused >> number & 1:
                if name in self._required:
                    return False
                settled |= self._if_absent[name]
        return not state.open & ~settled

    def _moves(self, state: _State, rule_of: _RuleOf) -> Iterator[Expression]:
        """The ways to write at least one more member, and the closing brace."""
        position, unused, open, size, repeats, shown = state
        if size >= self._max:
            return
        if position < len(self._ordered):
            name = self._ordered[position]
            for member, still_open, _ in self._kinds(name, (), open):
                after = _State(position + 1, unused, still_open, size + 1, repeats, shown)
                yield from self._then(member, after, rule_of)
            open &= ~self._if_absent[name]
            if name not in self._required and not open & ~self._within_reach[position + 1]:
                yield rule_of(_State(position + 1, unused, open, size, repeats, shown))
            return
        if self._extras and not (
            unused or open or self._min > size + 1 - (repeats >= 0) - max(repeats, 0)
        ):
            yield self._only_extras(state)
            return
        for number, name in enumerate(self._unordered):
            if unused >> number & 1:
                for member, still_open, _ in self._kinds(name, (), open):
                    after = _State(
                        position, unused ^ 1 << number, still_open, size + 1, repeats, shown
                    )
                    yield from self._then(member, after, rule_of)
        for number in range(len(self._extras)):
            for member, still_open, now in self._kinds(number, shown[number], open):
                now_shown = (*shown[:number], now, *shown[number + 1 :])
                after = _State(position, unused, still_open, size + 1, repeats + 1, now_shown)
                yield from self._then(member, after, rule_of)

    def _only_extras(self, state: _State) -> Expression:
        syntax = self._context.syntax
        kinds = (self._kinds(number, shown, 0) for number, shown in enumerate(state.shown))
        extra = choice(*(member for found in kinds for member, _, _ in found))
        most = None if self._max == inf else int(self._max) - state.size
        return Sequence((syntax.several(extra, 1, most), syntax.close_object))

    def _then(self, member: Expression, state: _State, rule_of: _RuleOf) -> Iterator[Expression]:
        if state.open & ~self._within_reach[state.position]:
            return
        distinct = state.size - max(state.repeats, 0)
        if self._max == inf:
            state = state._replace(size=min(distinct, self._min), repeats=min(state.repeats, 0))
        if distinct >= self._min:
            state = state._replace(repeats=-1)
        if state not in self._afters:
            syntax = self._context.syntax
            close = syntax.close_object if self._may_end(state) else None
            self._afters[state] = syntax.after(rule_of(state), close)
        yield Sequence((member, self._afters[state]))

    def _kinds(
        self, key: str | int, shown: Schema, open: int
    ) -> list[tuple[Expression, int, Schema]]:
        """The members with this key, each with the clauses that it leaves open, and what it shows."""
        concerned = open & _union(iter(self._if_value[key].values()))
        if (key, shown, concerned) not in self._members:
            syntax = self._context.syntax
            if isinstance(key, str):
                spelled, base = self._keys[key], self._named[key]
            else:
                spelled, base = self._extras[key][:2]
            self._members[key, shown, concerned] = [
                (
                    Sequence(
                        (spelled, syntax.colon, self._context.value(both(base, now)), syntax.space)
                    ),
                    settled,
                    now,
                )
                for now, settled in self._split(base, shown, self._if_value[key], concerned)
            ]
        return [
            (m, open & ~settled, now) for m, settled, now in self._members[key, shown, concerned]
        ]

    def _split(
        self, base: Schema, shown: Schema, settles: dict[Formula, int], concerned: int
    ) -> list[tuple[Schema, int]]:
        """Cuts the values into cells by the clauses that they settle.

        A cell's grammar says only what settles a clause. What it fails to satisfy is kept just to
        drop combinations that have no value, so nothing is negated that the schema did not negate.
        """
        is_empty = self._context.algebra.is_empty
        cells: list[tuple[Schema, Schema, int]] = [(shown, (), 0)]
        for value, clauses in settles.items():
            if not clauses & concerned:
                continue
            self._context.report.spend(2 * len(cells))
            halves = []
            for holds, fails, settled in cells:
                known = both(base, holds)
                if ~value is FALSE or is_empty(both(known, (~value,))):
                    halves.append((holds, fails, settled | clauses))
                    continue
                if not is_empty(both(known, (*fails, value))):
                    halves.append((both(holds, (value,)), fails, settled | clauses))
                if not is_empty(both(known, (*fails, ~value))):
                    halves.append((holds, (*fails, ~value), settled))
            cells = halves
        return [(holds, settled) for holds, _, settled in cells]


def _union(masks: Iterator[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union
