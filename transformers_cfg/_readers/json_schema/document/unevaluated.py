"""Reduces `unevaluatedItems` and `unevaluatedProperties` to the other keywords.

Which items and properties are evaluated depends on which branches hold, so there is a case for each
combination of branches. Evaluating more never makes a valid value invalid, so a value is valid
exactly if it is valid in at least one case.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import NamedTuple

from transformers_cfg._work_meter import SCAN

from ..logic.formulas import TRUE, AllOf, AnyOf, Conditional, Formula, OneOf, Schema
from ..logic.shapes import AdditionalProperties, Array, Local, Object, only_constraining
from ..report import Report
from .fields import Fields
from .local import items_of, key_patterns

_MAX_CASES = 256


class _TooManyCases(Exception):
    pass


class _Case(NamedTuple):
    """The items or properties that are evaluated when all of `conditions` hold."""

    conditions: Schema = ()
    first: float = 0  # so many items are evaluated; if infinite, all items or all members
    names: frozenset[str] = frozenset()
    matching: Schema = ()  # the items, or the keys, that satisfy one of these are evaluated

    def joined(self, other: _Case) -> _Case:
        return _Case(
            self.conditions + other.conditions,
            max(self.first, other.first),
            self.names | other.names,
            self.matching + other.matching,
        )


_NOTHING_EVALUATED = [_Case()]


class Evaluation:
    """An analysis of which items and properties each subschema evaluates."""

    def __init__(
        self, open: Callable[[Formula], tuple[Fields, list[Formula]] | None], report: Report
    ) -> None:
        self._open = open
        self._report = report
        self._known: dict[tuple[Formula, str], list[_Case]] = {}

    def conditions(self, fields: Fields, parts: list[Formula]) -> list[Formula]:
        """Returns the formulas that the two keywords add to the other `parts` of a schema."""
        found: list[Formula] = []
        for keyword in ("unevaluatedItems", "unevaluatedProperties"):
            if (rest := fields.one(keyword)) is None:
                continue
            try:
                cases = self._of_schema(fields, parts, keyword)
            except _TooManyCases:
                reason = f"what is evaluated differs in over {_MAX_CASES} combinations of branches"
                fields.refuse(f"{reason}. Close each branch instead", keyword)
                continue
            options = (AllOf(*case.conditions, _left_over(case, rest, keyword)) for case in cases)
            found.append(AnyOf(*options))
        return found

    def _of_schema(self, fields: Fields, parts: list[Formula], keyword: str) -> list[_Case]:
        own = _items(fields) if keyword == "unevaluatedItems" else _members(fields)
        if own.first == inf:
            return [own]
        return self._product([[own], *(self._of(part, keyword) for part in parts)])

    def _of(self, formula: Formula, keyword: str) -> list[_Case]:
        """Returns the cases of what a formula evaluates, assuming that it holds."""
        if type(formula) is AllOf:
            return self._product(self._of(part, keyword) for part in formula.parts)
        if type(formula) is AnyOf:
            return self._product(
                [*_NOTHING_EVALUATED, *_given(part, cases)]
                for part in formula.parts
                if (cases := self._of(part, keyword)) != _NOTHING_EVALUATED
            )
        if type(formula) is OneOf:
            return _either([(part, self._of(part, keyword)) for part in formula.parts])
        if type(formula) is Conditional:
            test, then, otherwise = formula.parts
            passed = self._of(AllOf(test, then), keyword)
            return _either([(test, passed), (~test, self._of(otherwise, keyword))])

        if (formula, keyword) not in self._known:
            self._known[formula, keyword] = _NOTHING_EVALUATED  # the algebra reports a cycle
            if opened := self._open(formula):
                fields, parts = opened
                try:
                    self._known[formula, keyword] = (
                        [_Case(first=inf)]
                        if keyword in fields.keywords
                        else self._of_schema(fields, parts, keyword)
                    )
                except _TooManyCases:
                    del self._known[formula, keyword]
                    raise
        return self._known[formula, keyword]

    def _product(self, factors: Iterable[list[_Case]]) -> list[_Case]:
        cases = _NOTHING_EVALUATED
        for factor in factors:
            if len(cases) * len(factor) > _MAX_CASES:
                raise _TooManyCases
            cases = [a.joined(b) for a in cases for b in factor]
            self._report.spend(sum(1 + len(c.names) * SCAN + len(c.matching) for c in cases))
        return cases


def _given(condition: Formula, cases: list[_Case]) -> Iterator[_Case]:
    return map(_Case((condition,)).joined, cases)


def _either(branches: list[tuple[Formula, list[_Case]]]) -> list[_Case]:
    if all(cases == _NOTHING_EVALUATED for _, cases in branches):
        return _NOTHING_EVALUATED
    return [case for condition, cases in branches for case in _given(condition, cases)]


def _items(fields: Fields) -> _Case:
    prefix, rest = items_of(fields)
    contained = fields.one("contains") if fields.draft >= 2020 else None
    return _Case(first=inf if rest else len(prefix), matching=(contained,) if contained else ())


def _members(fields: Fields) -> _Case:
    if "additionalProperties" in fields.keywords:
        return _Case(first=inf)
    keys = tuple(key for key, _ in key_patterns(fields))
    return _Case(names=frozenset(fields.mapping("properties")), matching=keys)


def _left_over(case: _Case, rest: Formula, keyword: str) -> Formula:
    if case.first == inf:
        return TRUE
    if keyword == "unevaluatedItems":
        item = AnyOf(rest, *case.matching) if case.matching else rest
        return Local(*only_constraining(Array(((),) * int(case.first), (item,))))
    key = ~AnyOf(*case.matching) if case.matching else TRUE
    additional = AdditionalProperties(case.names, key, rest)
    return Local(*only_constraining(Object(additional=(additional,))))
