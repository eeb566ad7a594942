"""The algebra that brings formulas to disjunctive normal form, which is a union of shapes.

Negation is pushed down to single keywords, and conjunction is distributed over disjunction.
Unsatisfiable combinations are dropped along the way. That only saves work, since the kernel finds
any that are missed.

A validator may ignore any format, so the logic has three values: a string that lacks a format
satisfies neither the keyword nor its negation. A grammar has the values that all validators accept,
while a schema counts as empty only if no validator accepts any value.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from transformers_cfg._errors import GrammarError
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import LOOP, SCAN

from ..emit.strings import has_text
from ..report import Report
from .complement import complement
from .costs import intersection_cost, lookup_cost, propagation_cost, union_cost
from .formulas import (
    TRUE,
    UNKNOWN,
    AllOf,
    AnyOf,
    Conditional,
    Formula,
    OneOf,
    Schema,
    Subschema,
    both,
)
from .intersection import intersect
from .shapes import (
    EVERYTHING,
    AdditionalProperties,
    Array,
    Clause,
    Local,
    Member,
    Object,
    Shape,
    String,
    requiring,
)
from .unions import Form, merge, only_required

_PROBE_DEPTH = 5  # how far into a value we look for a contradiction


class _Cycle(GrammarError):
    """The error for a subschema whose normal form depends on itself."""


class Algebra:
    """The normal forms of one schema's formulas, and tests of emptiness and implication on them."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._forms: dict[Formula | Schema, Form] = {(): EVERYTHING, UNKNOWN: EVERYTHING}
        self._unfinished: set[Formula] = set()
        self._empty: dict[Schema, bool] = {(): False}
        self._probes = 0

    def shapes(self, schema: Schema) -> Form:
        if len(schema) == 1:
            return self._form(schema[0])
        if schema not in self._forms:
            # Most schemas are an earlier one with a part added.
            start = self._forms.get(schema[:-1]) or self._all(schema[:-1])
            self._forms[schema] = self._product(start, self._form(schema[-1]))
        return self._forms[schema]

    def is_empty(self, schema: Schema) -> bool:
        """Tells whether the schema is provably unsatisfiable. False can also mean unknown."""
        # This is the charge for every loop that splits cases, since each asks about each case.
        self._report.spend(LOOP if schema in self._empty else 1)
        if schema not in self._empty:
            if self._probes == _PROBE_DEPTH:
                return False
            self._empty[schema] = False
            self._probes += 1
            try:
                self._empty[schema] = all(self.simplify(s) is None for s in self.shapes(schema))
            except _Cycle:
                pass  # the schema is recursive, and its normal form is not known yet
            finally:
                self._probes -= 1
        return self._empty[schema]

    def implies(self, schema: Schema, formula: Formula) -> bool:
        """Tells whether every value of the schema provably satisfies the formula."""
        return formula is TRUE or self.is_empty(both(schema, (~formula,)))

    def covers(self, additional: AdditionalProperties, name: str, *, surely: bool = False) -> bool:
        """Tells whether the rule applies to this key for some validator, or `surely` for all."""
        is_plain = name in additional.exempt or additional.key is TRUE
        form = () if is_plain else self._form(additional.key if surely else ~additional.key)
        self._report.spend(lookup_cost(form, name))
        if is_plain:
            return name not in additional.exempt
        return any(type(shape) is String and shape.admits(name) for shape in form) == surely

    def value_of(self, shape: Object, name: str) -> Schema:
        """Returns the schema that the value of this key has to satisfy."""
        schema = shape.properties.get(name, ())
        for additional in shape.additional:
            if self.covers(additional, name):
                schema = both(schema, (additional.value,))
        return schema

    def _form(self, formula: Formula) -> Form:
        if type(formula) is Local:
            return formula.shapes
        form = self._forms.get(formula)
        if form is None:
            form = self._forms[formula] = self._expand(formula)
        return form

    def _expand(self, formula: Formula) -> Form:
        if type(formula) is Subschema:
            return self._enter(formula, formula, formula.formula())
        if type(formula) is AllOf:
            return self._all(formula.parts)
        if type(formula) is AnyOf:
            return self._union(map(self._form, formula.parts))
        if type(formula) is OneOf:
            return self._exactly_one(formula.parts)
        if type(formula) is Conditional:
            return self._conditional(formula, *formula.parts[1:])

        negated = ~formula
        if type(negated) is Subschema:
            return self._enter(formula, negated, ~negated.formula())
        if type(negated) is Local:
            return self._union([shape] for shape in complement(negated))
        if type(negated) is AllOf:
            return self._union([self._form(~part) for part in negated.parts])
        if type(negated) is AnyOf:
            return self._all([~part for part in negated.parts])
        if type(negated) is Conditional:
            _, then, otherwise = negated.parts
            return self._conditional(negated, ~then, ~otherwise)
        assert type(negated) is OneOf
        parts = negated.parts
        twice = (AllOf(part, AnyOf(*parts[:index])) for index, part in enumerate(parts))
        return self._union(map(self._form, chain([~AnyOf(*parts)], twice)))

    def _enter(self, formula: Formula, subschema: Subschema, content: Formula) -> Form:
        if type(content) is Local:
            return content.shapes
        if formula in self._unfinished:
            raise _Cycle(
                f"{subschema.place}: this schema refers to itself for the same value, which is "
                "past any limit on nesting. Let the $ref describe an item or a property",
                pointer=str(subschema.place),
            )
        if len(self._unfinished) > limits().nesting:
            raise subschema.place.over_limit("nesting", "too many schemas refer to each other")
        self._unfinished.add(formula)
        try:
            return self._form(content)
        finally:
            self._unfinished.remove(formula)

    def _all(self, parts: Iterable[Formula]) -> Form:
        form: Form = EVERYTHING
        for part in parts:
            form = self._product(form, self._form(part))
        return form

    def _conditional(self, formula: Conditional, then: Formula, otherwise: Formula) -> Form:
        test = formula.parts[0]
        if then is otherwise:
            return self._form(then)
        if otherwise is TRUE and (names := only_required(self._form(then))):
            # These become clauses, so that many such conditions do not multiply.
            return self._all(AnyOf(~test, requiring(name)) for name in names)
        cases = [(test, then), (~test, otherwise)]
        if formula.tests_format:  # where validators differ over the test, both branches must hold
            cases.append((then, otherwise))
        return self._union([self._all(case) for case in cases])

    def _product(self, left: Form, right: Form) -> Form:
        if left is EVERYTHING or right is EVERYTHING:
            return right if left is EVERYTHING else left
        shapes: list[Shape] = []
        for a in left:
            partners = [b for b in right if type(b) is type(a)]
            cost = sum(intersection_cost(a, b) for b in partners)
            self._report.spend(len(right) * SCAN / 2 + cost)
            common = [shape for b in partners if (shape := intersect(a, b))]
            if len(common) > 1 and a in common:
                common = [a]
            elif len(common) > 1 and isinstance(a, (Array, Object)):
                common = list(filter(None, map(self.simplify, common)))
            shapes += common
        return shapes if len(shapes) <= len(left) else self._union([shapes])

    def _union(self, forms: Iterable[Form]) -> Form:
        kinds: dict[type, list[Shape]] = defaultdict(list)
        for form in forms:
            self._report.spend(union_cost(form))
            for shape in form:
                kinds[type(shape)].append(shape)
        return [shape for shapes in kinds.values() for shape in merge(shapes)]

    def _exactly_one(self, parts: Sequence[Formula]) -> Form:
        forms = [self._form(part) for part in parts]
        tag = self._discriminator([s for form in forms for s in form if type(s) is Object])
        labelled = [
            (index, shape, self._labels(shape, tag))
            for index, form in enumerate(forms)
            for shape in form
        ]
        # Most shapes overlap no other branch, so an index finds the few that each must be
        # subtracted from.
        owners: dict[object, set[int]] = defaultdict(set)
        for index, shape, labels in labelled:
            for label in [type(shape), *(labels or [(type(shape), None)])]:
                owners[label].add(index)

        pieces: list[Form] = []
        for index, shape, labels in labelled:
            sought = [(type(shape), None), *labels] if labels else [type(shape)]
            piece: Form = [shape]
            overlaps = [owners[label] for label in sought]
            candidates = sorted(set().union(*overlaps) - {index})
            pairs = sum(len(forms[candidate]) for candidate in candidates)
            self._report.spend(pairs + sum(map(len, overlaps)) * SCAN / 8)
            for candidate in candidates:
                if not all(self._are_disjoint(shape, other) for other in forms[candidate]):
                    piece = self._product(piece, self._form(~parts[candidate]))
            pieces.append(piece)
        return self._union(pieces)

    def _discriminator(self, objects: list[Object]) -> str | None:
        """Finds a discriminator: a key that all objects require, and that the first enumerates."""
        if len(objects) < 3:
            return None
        first = objects[0]
        shared = set(first.required).intersection(*(shape.required for shape in objects))
        return next((n for n in first.required if n in shared and self._labels(first, n)), None)

    def _labels(self, shape: Shape, tag: str | None) -> list[object]:
        """Returns the enumerated values of a shape or its discriminator, or [] if there are none.

        Two shapes that both have labels, and share none, are disjoint.
        """
        if not isinstance(shape, (Array, Object)):
            self._report.spend((1 + len(shape.values or ())) * LOOP)
            return [(type(shape), value) for value in shape.values or ()]
        if isinstance(shape, Array) or tag is None:
            return []
        try:
            labels = [self._labels(part, None) for part in self.shapes(self.value_of(shape, tag))]
        except _Cycle:
            return []
        return [(tag, label) for found in labels for label in found] if all(labels) else []

    def _are_disjoint(self, a: Shape, b: Shape) -> bool:
        """Tells whether two shapes have different types, or conflict in a key that one requires."""
        if type(a) is not Object or type(b) is not Object:
            return type(a) is not type(b)
        return any(
            self.is_empty(both(self.value_of(a, name), self.value_of(b, name)))
            for name in chain(a.required, b.required)
        )

    def simplify(self, shape: Shape) -> Shape | None:
        """Returns an equivalent shape, or None if the shape is provably empty."""
        if type(shape) is Object:
            return self.simplify_object(shape)
        if type(shape) is String and (shape.not_patterns or len(shape.patterns) > 1):
            return shape if has_text(shape, self._report) else None
        if type(shape) is Array:
            needed = map(shape.item, range(min(shape.min, len(shape.prefix) + 1)))
            counted = [
                both(shape.rest, (count.item,))
                for count in shape.counts
                if count.min and count.start >= len(shape.prefix)
            ]
            if any(map(self.is_empty, [*needed, *counted])):
                return None
        return shape

    def simplify_object(self, shape: Object) -> Object | None:
        """Simplifies an object's clauses by unit propagation. Returns None on a contradiction."""
        while True:
            self._report.spend(propagation_cost(shape))
            if any(self.is_empty(self.value_of(shape, name)) for name in shape.required):
                return None
            clauses: list[Clause] = []
            units: list[Member] = []
            for clause in dict.fromkeys(shape.clauses):
                if any(self._must_hold(shape, disjunct) for disjunct in clause):
                    continue
                disjuncts = tuple(each for each in clause if self._may_hold(shape, each))
                if not disjuncts:
                    return None
                if len(disjuncts) == 1 and type(disjuncts[0]) is Member:
                    units.append(disjuncts[0])
                else:
                    clauses.append(disjuncts)
            shape = shape._replace(clauses=tuple(clauses))
            if not units:
                return shape
            properties, required = dict(shape.properties), dict.fromkeys(shape.required)
            for name, value in units:
                properties[name] = both(properties.get(name, ()), (value or ~TRUE,))
                if value:
                    required[name] = None
            shape = shape._replace(properties=properties, required=tuple(required))

    def _must_hold(self, shape: Object, disjunct: Member | AdditionalProperties) -> bool:
        if isinstance(disjunct, AdditionalProperties):
            names = [name for name in shape.required if self.covers(disjunct, name, surely=True)]
        elif disjunct.value is None:
            return self.is_empty(self.value_of(shape, disjunct.name))
        else:
            names = [disjunct.name] if disjunct.name in shape.required else []
        assert disjunct.value
        return any(self.implies(self.value_of(shape, name), disjunct.value) for name in names)

    def _may_hold(self, shape: Object, disjunct: Member | AdditionalProperties) -> bool:
        if isinstance(disjunct, AdditionalProperties):
            return True
        if disjunct.value is None:
            return disjunct.name not in shape.required
        return not self.is_empty(both(self.value_of(shape, disjunct.name), (disjunct.value,)))
