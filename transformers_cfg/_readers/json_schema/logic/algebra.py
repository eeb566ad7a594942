"""Brings formulas to their normal form, a union of shapes.

Negation is pushed down to single keywords, and conjunctions are multiplied out. Combinations that
have no value are dropped along the way. That only saves work: the kernel finds any that are missed.

A validator may ignore any format, so the logic has three values: a string that lacks a format
satisfies neither the keyword nor its negation. A grammar has the values that all validators take,
while "no value" means none for any of them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

from transformers_cfg._errors import GrammarError
from transformers_cfg._limits import limits

from ..emit.strings import has_text
from ..report import LOOP, SCAN, Report
from .complement import complement
from .costs import complement_cost, intersection_cost, matching_cost, propagation_cost, union_cost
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
    Array,
    Clause,
    Local,
    Member,
    Object,
    Others,
    Shape,
    String,
    requiring,
)
from .unions import Form, merge, only_required

_PROBE_DEPTH = 5  # how far into a value we look for a contradiction


class _Cycle(GrammarError):
    """The form of a subschema is needed in order to find that same form."""


class Algebra:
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
        """True only if no value satisfies it. False may also mean that it is hard to tell."""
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
                pass  # a value may hold one like itself, whose form is not known yet
            finally:
                self._probes -= 1
        return self._empty[schema]

    def implies(self, schema: Schema, formula: Formula) -> bool:
        """True only if every value of the schema satisfies the formula."""
        return formula is TRUE or self.is_empty(both(schema, (~formula,)))

    def covers(self, others: Others, name: str, *, surely: bool = False) -> bool:
        """Tells whether the rule applies to this key for some validator, or `surely` for all."""
        if name in others.exempt or others.key is TRUE:
            self._report.spend(LOOP / 2)
            return name not in others.exempt
        form = self._form(others.key if surely else ~others.key)
        strings = [shape for shape in form if type(shape) is String]
        # A lookup among listed values is far quicker than a copy of them.
        costs = (len(s.values or ()) * SCAN / 8 + matching_cost(s, [name]) for s in strings)
        self._report.spend(LOOP + len(form) * SCAN + sum(costs))
        return any(shape.admits(name) for shape in strings) == surely

    def value_of(self, shape: Object, name: str) -> Schema:
        """What the value of this key has to satisfy."""
        schema = shape.properties.get(name, ())
        for others in shape.others:
            if self.covers(others, name):
                schema = both(schema, (others.value,))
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
            self._report.spend(sum(map(complement_cost, negated.shapes)))
            return complement(negated)
        if type(negated) is AllOf:
            return self._union([self._form(~part) for part in negated.parts])
        if type(negated) is AnyOf:
            return self._all([~part for part in negated.parts])
        if type(negated) is Conditional:
            _, then, otherwise = negated.parts
            return self._conditional(negated, ~then, ~otherwise)
        assert type(negated) is OneOf
        parts = negated.parts
        self._report.spend(len(parts) ** 2 * LOOP / 2)
        twice = (AllOf(part, AnyOf(*parts[:index])) for index, part in enumerate(parts))
        return self._form(AnyOf(~AnyOf(*parts), *twice))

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
            self._report.spend(
                len(right) * SCAN / 2 + sum(intersection_cost(a, b) for b in partners)
            )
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
        tag = self._tag([shape for form in forms for shape in form if type(shape) is Object])
        labelled = [
            (index, shape, self._labels(shape, tag))
            for index, form in enumerate(forms)
            for shape in form
        ]
        # Each shape is set only against the parts that it can overlap, as most overlap none.
        owners: dict[object, set[int]] = defaultdict(set)
        for index, shape, labels in labelled:
            for label in [type(shape), *(labels or [(type(shape), None)])]:
                owners[label].add(index)

        pieces: list[Form] = []
        for index, shape, labels in labelled:
            sought = [(type(shape), None), *labels] if labels else [type(shape)]
            piece: Form = [shape]
            overlaps = [owners[label] for label in sought]
            rivals = sorted(set().union(*overlaps) - {index})
            self._report.spend(
                sum(map(len, overlaps)) * SCAN / 8 + sum(len(forms[r]) for r in rivals)
            )
            for rival in rivals:
                if not all(self._are_apart(shape, other) for other in forms[rival]):
                    piece = self._product(piece, self._form(~parts[rival]))
            pieces.append(piece)
        return self._union(pieces)

    def _tag(self, objects: list[Object]) -> str | None:
        """A key that all of them require, and that has listed values in the first."""
        if len(objects) < 3:
            return None
        first = objects[0]
        shared = set(first.required).intersection(*(shape.required for shape in objects))
        return next((n for n in first.required if n in shared and self._labels(first, n)), None)

    def _labels(self, shape: Shape, tag: str | None) -> list[object]:
        """Its values, or those of its tag, if they are listed. Shapes that share none are apart."""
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

    def _are_apart(self, a: Shape, b: Shape) -> bool:
        """A quick test for the usual case, objects that differ in a key that one requires."""
        if type(a) is not Object or type(b) is not Object:
            return type(a) is not type(b)
        return any(
            self.is_empty(both(self.value_of(a, name), self.value_of(b, name)))
            for name in chain(a.required, b.required)
        )

    def simplify(self, shape: Shape) -> Shape | None:
        """The same values, or None if there surely are none."""
        if type(shape) is Object:
            return self.simplify_object(shape)
        if type(shape) is String and (shape.off_patterns or len(shape.patterns) > 1):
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
        """Decides what it can of the clauses, by unit propagation."""
        while True:
            self._report.spend(propagation_cost(shape))
            if any(self.is_empty(self.value_of(shape, name)) for name in shape.required):
                return None
            clauses: list[Clause] = []
            units: list[Member] = []
            for clause in dict.fromkeys(shape.clauses):
                if any(self._must_hold(shape, way) for way in clause):
                    continue
                ways = tuple(way for way in clause if self._may_hold(shape, way))
                if not ways:
                    return None
                if len(ways) == 1 and type(ways[0]) is Member:
                    units.append(ways[0])
                else:
                    clauses.append(ways)
            shape = shape._replace(clauses=tuple(clauses))
            if not units:
                return shape
            properties, required = dict(shape.properties), dict.fromkeys(shape.required)
            for name, value in units:
                properties[name] = both(properties.get(name, ()), (value or ~TRUE,))
                if value:
                    required[name] = None
            shape = shape._replace(properties=properties, required=tuple(required))

    def _must_hold(self, shape: Object, way: Member | Others) -> bool:
        if isinstance(way, Others):
            names = [name for name in shape.required if self.covers(way, name, surely=True)]
        elif way.value is None:
            return self.is_empty(self.value_of(shape, way.name))
        else:
            names = [way.name] if way.name in shape.required else []
        assert way.value
        return any(self.implies(self.value_of(shape, name), way.value) for name in names)

    def _may_hold(self, shape: Object, way: Member | Others) -> bool:
        if isinstance(way, Others):
            return True
        if way.value is None:
            return way.name not in shape.required
        return not self.is_empty(both(self.value_of(shape, way.name), (way.value,)))
