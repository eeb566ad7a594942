"""Validates a value that may be unfinished, and finds the fault that is nearest to a caret."""

from collections.abc import Iterator
from typing import Any

from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.document.keywords import Reader
from transformers_cfg._readers.json_schema.document.references import Site, Unresolved
from transformers_cfg._readers.json_schema.recipe import Recipe
from transformers_cfg._readers.json_schema.report import Place, Report
from transformers_cfg._work_meter import LOOP, SCAN

from .assertions import assertions
from .children import Children
from .instance import Value
from .verdicts import HOLDS, UNDECIDED, Fault, Verdict, all_of, evaluated_by, fault_in

_BRANCHES = 3  # the most branches whose faults are named


class Validator:
    """A validator whose work counts against the limit `expansion`. The kernel runs its patterns."""

    def __init__(self, recipe: Recipe, caret: int) -> None:
        self._left_out, self._caret = recipe.left_out, caret
        self._report = Report(strict=False)
        self._documents = recipe.documents(self._report)
        self._formula_at = Reader(self._documents).formula_at
        self._verdicts: dict[tuple[int, str, Value], Verdict] = {}

    def fault(self, root: Value) -> Fault | None:
        return self._judge(self._documents.root, root).fault

    def _judge(self, site: Site, value: Value) -> Verdict:
        self._report.spend(_cost(site.schema, value))
        if site.schema is False:
            fault = Fault(site.place, "no value is allowed here", value.lead, value.start)
            return Verdict(fault, fails=True)
        if not isinstance(site.schema, dict) or value.kind is None:
            return HOLDS if site.schema is True else UNDECIDED
        key = (id(site.schema), site.resource.uri, value)
        if key not in self._verdicts:
            self._verdicts[key] = UNDECIDED  # for a schema that refers to itself
            self._verdicts[key] = self._keywords(Fields(site, self._formula_at), value)
        return self._verdicts[key]

    def _keywords(self, fields: Fields, value: Value) -> Verdict:
        if value.kind == "null" and fields.always_allows_null():
            return HOLDS
        if self._left_out:
            dropped = {key for key in fields.keywords if str(fields.place(key)) in self._left_out}
            fields.keywords -= dropped
            fields.is_complete = not dropped
        children = Children(fields, value, self._judge)
        found = [
            *assertions(fields, value),
            *children.verdicts(),
            *self._references(fields, value),
            *self._combinations(fields, value),
        ]
        found += children.unevaluated(evaluated_by(found))
        if not (value.is_complete and fields.is_complete):
            found.append(UNDECIDED)
        return all_of(found, self._caret)

    def _references(self, fields: Fields, value: Value) -> Iterator[Verdict]:
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if (reference := fields.get(keyword, str, "a string")) is not None:
                try:
                    yield self._judge(
                        self._documents.resolve(reference, fields.site.resource, keyword), value
                    )
                except Unresolved:  # and so it might evaluate anything
                    yield UNDECIDED._replace(evaluated=frozenset(range(len(value.items))))

    def _combinations(self, fields: Fields, value: Value) -> Iterator[Verdict]:
        def judge(schema: Any, *keys: str | int) -> Verdict:
            return self._judge(fields.site.child(schema, *keys), value)

        for keyword in ("allOf", "anyOf", "oneOf"):
            if (schemas := fields.get(keyword, (list, tuple), "a list of schemas")) is None:
                continue
            branches = [judge(schema, keyword, index) for index, schema in enumerate(schemas)]
            if keyword == "allOf":
                yield from branches
                continue
            combine = self._any_of if keyword == "anyOf" else self._one_of
            yield combine(fields.place(keyword), branches, value)
        if "not" in fields.keywords:
            yield self._not(fields.place("not"), judge(fields.schema["not"], "not"), value)
        if "if" in fields.keywords:
            yield self._if(*(judge(*schema) for schema in fields.conditional()))
        present = {key.scalar for key in value.keys if key.is_complete}
        for keyword in ("dependentSchemas", "dependencies"):
            for name, schema in fields.mapping(keyword).items():
                if isinstance(schema, (list, tuple)):
                    continue
                if name in present:
                    yield judge(schema, keyword, name)
                elif not value.is_complete:  # the key may yet come
                    yield Verdict(evaluated=judge(schema, keyword, name).evaluated)

    def _any_of(self, place: Place, branches: list[Verdict], value: Value) -> Verdict:
        alive = [branch for branch in branches if not branch.fails]
        evaluated = evaluated_by(alive or branches)
        is_final = all(branch.is_final for branch in alive)
        faults = [branch.fault for branch in branches if branch.fault]
        if len(faults) < len(branches):
            return Verdict(is_final=is_final, evaluated=evaluated)
        # The branches that the grammar had given up before the caret are of less interest.
        causes = [fault for fault in faults if fault.last >= self._caret] or faults
        causes.sort(key=lambda fault: fault.rank(self._caret))
        first, last = (causes[0].first, causes[0].last) if causes else (value.lead, value.start)
        message = f"{value} matches none of the branches"
        fault = Fault(place, message, first, last, tuple(causes[:_BRANCHES]))
        return Verdict(fault, not alive, is_final, evaluated)

    def _one_of(self, place: Place, branches: list[Verdict], value: Value) -> Verdict:
        verdict = self._any_of(place, branches, value)
        holding = [index for index, branch in enumerate(branches) if branch.holds]
        if len(holding) > 1:
            predicate = f"matches both branch {holding[0]} and branch {holding[1]}"
            return verdict._replace(fault=fault_in(place, value, predicate), fails=True)
        for index, branch in enumerate(branches):
            if holding and branch.is_disputed:
                predicate = f"matches branch {holding[0]}, and for some validators branch {index}"
                return verdict._replace(fault=fault_in(place, value, predicate, branch.fault))
        return verdict

    def _not(self, place: Place, inner: Verdict, value: Value) -> Verdict:
        if inner.holds:
            predicate = "matches the schema that it must not"
            return Verdict(fault_in(place, value, predicate), True)
        if inner.is_disputed:
            predicate = "matches, for some validators, the schema that it must not"
            return Verdict(fault_in(place, value, predicate, inner.fault))
        return HOLDS if inner.fails else UNDECIDED

    def _if(self, test: Verdict, then: Verdict, otherwise: Verdict) -> Verdict:
        if test.fails:
            return otherwise
        if test.holds:
            return then._replace(evaluated=evaluated_by([test, then]))
        evaluated = evaluated_by([test, then, otherwise])
        if test.is_disputed:  # some validators take one branch, and some the other
            both = all_of([then, otherwise], self._caret)
            return both._replace(fails=then.fails and otherwise.fails, evaluated=evaluated)
        return UNDECIDED._replace(evaluated=evaluated)


def _cost(schema: Any, value: Value) -> float:
    """The work of a verdict: a pass over the items, and for `uniqueItems` over all their text."""
    is_compared = value.kind == "array" and isinstance(schema, dict) and schema.get("uniqueItems")
    hashed = 2 * (value.end - value.start) if is_compared else 0
    return 1 + len(value.items) * LOOP / 2 + hashed * SCAN
