"""Parts of a schema that no value satisfies, and that the model can therefore never write."""

from collections.abc import Callable, Iterator

from transformers_cfg._analysis.lengths import least_costs
from transformers_cfg._errors import did_you_mean
from transformers_cfg._expression.nodes import Difference, Intersection, walk
from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.document.references import Site
from transformers_cfg._readers.json_schema.emit.builder import Builder
from transformers_cfg._readers.json_schema.emit.literals import syntax_for
from transformers_cfg._readers.json_schema.emit.objects import ObjectOptions
from transformers_cfg._readers.json_schema.logic.algebra import Algebra
from transformers_cfg._readers.json_schema.logic.constants import NotJson, any_of_values
from transformers_cfg._readers.json_schema.logic.formulas import FALSE, Formula
from transformers_cfg._readers.json_schema.logic.shapes import Object
from transformers_cfg._readers.json_schema.report import Place, Report
from transformers_cfg._work_meter import LOOP

_COMPARISON_WORK = 20  # for difflib to compare two names of up to 100 characters

_NO_VALUE = "no value satisfies this schema; look for keywords that conflict"
_NEGATED_FORMAT = (
    "no value satisfies the schema around this for all validators: a string has to fail this "
    "format, which many of them ignore; write anyOf for oneOf, or a pattern for the format"
)
_DEAD_BRANCH = {
    "anyOf": "no value can take this branch: it conflicts with the keywords around it",
    "oneOf": "no value can take this branch alone: it conflicts with the keywords around it, or "
    "other branches have all its values. If branches may overlap, write anyOf",
}


def impossible_parts(
    schemas: list[Fields], formula_at: Callable[[Site], Formula], report: Report
) -> Iterator[tuple[Place, str]]:
    """Yields the unsatisfiable parts of a schema. Of nested ones, only the innermost is named."""
    satisfiability = _Satisfiability(schemas, formula_at, report)
    explained: set[Place] = set()
    for fields in sorted(schemas, key=lambda each: -each.site.place.depth):
        place: Place | None = fields.site.place
        if place in explained or not satisfiability.is_empty(fields.site):
            continue
        if found := list(satisfiability.why_empty(fields)):
            yield from found
            while place:
                explained.add(place)
                place = place.parent
    for fields in schemas:
        if not satisfiability.is_empty(fields.site):
            yield from satisfiability.dead_options(fields)


class _Satisfiability:
    """A test of which subschemas are unsatisfiable, and why."""

    def __init__(
        self, schemas: list[Fields], formula_at: Callable[[Site], Formula], report: Report
    ) -> None:
        self._formula_at, self._report = formula_at, report
        self._algebra = Algebra(report)
        # The algebra alone would miss endless recursion, and a pattern that its lengths rule out.
        builder = self._new_builder()
        grammars = {id(each.schema): builder.build(formula_at(each.site)) for each in schemas}
        self._negates_formats = builder.negated_format is not None
        for node in walk(*grammars.values()):
            if isinstance(node, Intersection | Difference):  # each is compiled by itself
                report.spend(2 * sum(1 for _ in walk(node)) * LOOP)
        costs = least_costs(*grammars.values())
        self._empty = {key for key, grammar in grammars.items() if grammar not in costs}

    def is_empty(self, site: Site) -> bool:
        return site.schema is False or id(site.schema) in self._empty

    def why_empty(self, fields: Fields) -> Iterator[tuple[Place, str]]:
        """Yields why a schema is empty, unless it is only a reference or a deliberate `not`."""
        if fields.keywords in ({"$ref"}, {"not"}):
            return
        found = [*self._bad_requirements(fields), *self._excluded_values(fields)]
        if found:
            yield from found
        elif keyword := self._negated_format(fields.site):
            yield keyword, _NEGATED_FORMAT
        else:
            yield fields.site.place, _NO_VALUE

    def dead_options(self, fields: Fields) -> Iterator[tuple[Place, str]]:
        yield from self._excluded_values(fields)
        yield from self._bad_requirements(fields)
        whole = self._formula_at(fields.site)
        for keyword, message in _DEAD_BRANCH.items():
            for index, schema in enumerate(fields.get(keyword, list, "a list") or ()):
                branch = fields.site.child(schema, keyword, index)
                if not self.is_empty(branch) and self._conflict(whole, self._formula_at(branch)):
                    yield branch.place, message

    def _new_builder(self) -> Builder:
        return Builder(syntax_for("compact"), ObjectOptions("declared", True), self._report)

    def _negated_format(self, site: Site) -> Place | None:
        """Returns the place of the negated format that makes this schema empty, if there is one."""
        if not self._negates_formats:
            return None
        builder = self._new_builder()  # a builder records only the first negated format
        builder.build(self._formula_at(site))
        return builder.negated_format

    def _bad_requirements(self, fields: Fields) -> Iterator[tuple[Place, str]]:
        required = fields.get("required", list, "a list") or []
        declared = fields.mapping("properties")
        optional = [name[:100] for name in sorted(declared.keys() - set(map(str, required)))]
        for index, name in enumerate(required):
            if not isinstance(name, str):
                continue
            place, fault = fields.site.place.child("required", index), f"{name!r:.100} is required"
            if name in declared:
                if self.is_empty(fields.site.child(declared[name], "properties", name)):
                    hint = "make it optional, or mend that schema"
                    yield place, f"{fault}, but no finite value satisfies its schema; {hint}"
                continue
            self._report.spend(
                len(fields.schema) + len(declared) + _COMPARISON_WORK * len(optional)
            )
            hint = did_you_mean(name, optional)
            if self._is_forbidden(fields, name):
                hint = hint or "; declare it there"
                yield place, f"{fault}, but forbidden, since it is not among the properties{hint}"
            elif hint and fields.keywords <= {"type", "properties", "required"}:
                yield place, f"{fault}, but is not among the properties{hint}"

    def _is_forbidden(self, fields: Fields, name: str) -> bool:
        if fields.one("additionalProperties") is not FALSE:
            return False
        shapes = self._algebra.shapes((self._without("required", fields),))
        values = [self._algebra.value_of(s, name) for s in shapes if isinstance(s, Object)]
        return bool(values) and all(map(self._algebra.is_empty, values))

    def _excluded_values(self, fields: Fields) -> Iterator[tuple[Place, str]]:
        if len(fields.keywords) == 1 or not (values := fields.get("enum", list, "a list")):
            return
        rest = self._without("enum", fields)
        for index, value in enumerate(values):
            try:
                if self._conflict(rest, any_of_values([value], self._report)):
                    place = fields.site.place.child("enum", index)
                    yield place, "this value is never written: the keywords beside it rule it out"
            except NotJson:  # the reader has refused it
                return

    def _without(self, keyword: str, fields: Fields) -> Formula:
        rest = {key: value for key, value in fields.schema.items() if key != keyword}
        return self._formula_at(fields.site._replace(schema=rest))

    def _conflict(self, one: Formula, other: Formula) -> bool:
        return self._algebra.is_empty((one, other))
