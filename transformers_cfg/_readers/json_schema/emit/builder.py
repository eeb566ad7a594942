"""Makes the grammar of a formula, one schema at a time."""

from dataclasses import replace
from itertools import chain

from transformers_cfg._expression.containers import compares_keys, shortfall
from transformers_cfg._expression.nodes import NOTHING, Expression, Rule, Unordered, choice
from transformers_cfg._expression.regularity import groups
from transformers_cfg._work_meter import LOOP

from ..logic.algebra import Algebra
from ..logic.formulas import Formula, Schema, Subschema
from ..logic.shapes import EVERYTHING, Array, Literal, Local, Number, Object, Shape, String
from ..logic.unions import Form
from ..report import Place, Report
from .arrays import array_grammar
from .context import Context
from .members import names_in
from .numbers import number_cost, number_grammar
from .objects import ObjectOptions, object_grammar
from .strings import string_cost
from .syntax import Syntax, any_of

_CONTAINERS = {Array, Object}


class Builder:
    """A builder that makes one expression for each distinct schema."""

    def __init__(
        self,
        syntax: Syntax,
        options: ObjectOptions,
        report: Report,
        *,
        strict: bool = True,
        algebra: Algebra | None = None,
    ) -> None:
        self.negated_format: Place | None = None  # the first format whose negation omitted strings
        self._options, self._strict = options, strict
        self._report, self._algebra = report, algebra or Algebra(report)
        self._root = syntax
        self._built: dict[Syntax, dict[Schema | int, Expression]] = {}
        self._waiting: list[tuple[Rule, Form, Place, Syntax]] = []
        self._long_sets: dict[Expression, tuple[Rule, Array, Context]] = {}

    def build(self, root: Formula) -> Expression:
        grammar = self._value(self._root, (root,))
        while self._waiting:
            rule, form, self._report.place, syntax = self._waiting.pop()
            rule.body = self._union(form, syntax)
            if self._long_sets and not self._waiting:
                self._refuse_recursive_sets()
        return NOTHING if isinstance(grammar, Rule) and grammar.body is NOTHING else grammar

    def _refuse_recursive_sets(self) -> None:
        """The kernel lists the shortest items that a set needs before it builds that set."""
        sets, self._long_sets = self._long_sets, {}
        for group in list(groups(choice(*sets))):
            for rule, shape, context in (sets[n] for n in group if len(group) > 1 and n in sets):
                assert shape.unique
                reason = "beside contains or a minItems above 1, an item cannot hold such an array"
                self._report.refuse(shape.unique, reason)
                rule.body = array_grammar(shape._replace(unique=None), context)

    def _value(self, syntax: Syntax, schema: Schema) -> Expression:
        """Returns a schema's grammar. A container's rule is filled in later, to avoid recursion."""
        built = self._built.get(syntax)
        if built is None:
            built = {id(EVERYTHING): syntax.any_value} if syntax.any_value else {}
            self._built[syntax] = built
        grammar = built.get(schema)
        if grammar is None:
            report = self._report
            outer = report.place
            if schema and type(schema[0]) is Subschema:
                report.place = schema[0].place
            # The algebra keeps each form alive, and all references to one schema share its form.
            form = self._algebra.shapes(schema)
            grammar = built.get(id(form))
            if grammar is None:
                if not _CONTAINERS.isdisjoint(map(type, form)):
                    grammar = Rule(report.place.name(), NOTHING)
                    self._waiting.append((grammar, form, report.place, syntax))
                elif _needs_failed_format(schema, form):
                    grammar = self._failing_formats(form, syntax)
                else:
                    grammar = self._union(form, syntax)
            built[schema] = built[id(form)] = grammar
            report.place = outer
        return grammar

    def _failing_formats(self, form: Form, syntax: Syntax) -> Expression:
        """Returns the strings that must fail a format. With `strict` there are none."""
        report = self._report
        strings = [shape for shape in form if isinstance(shape, String)]
        if self._strict:
            report.remark(
                f"no value is ever written here, since it has to fail {strings[0].format_keyword}, "
                "which many validators ignore. Write anyOf for oneOf, or pass strict=False"
            )
            return self._union(form, syntax)
        for shape in strings:
            assert shape.format_keyword
            report.refuse(shape.format_keyword, "a string fails it only where formats are asserted")
        return self._union(tuple(shape._replace(format_keyword=None) for shape in strings), syntax)

    def _union(self, form: Form, syntax: Syntax) -> Expression:
        if len(form) == 1:
            return self._shape(form[0], syntax)
        return any_of([self._shape(shape, syntax) for shape in form])

    def _shape(self, shape: Shape, syntax: Syntax) -> Expression:
        report = self._report
        report.spend(1 + self._cost(shape))
        if isinstance(shape, String):
            if shape.format_keyword:  # no string fails a format that the validator ignores
                self.negated_format = self.negated_format or shape.format_keyword
                return NOTHING
            return syntax.string(shape, report)
        if isinstance(shape, Number):
            numerals = number_grammar(shape, report, is_compared=syntax.is_compared)
            return syntax.labelled("number", numerals)
        if isinstance(shape, Literal):
            return choice(*chain.from_iterable(map(syntax.constant, shape.values)))
        context = Context(self._algebra, syntax.containers, report, self._value)
        if isinstance(shape, Array):
            return syntax.labelled("array", self._array(shape, context))
        grammar = object_grammar(shape, context, self._options)
        return syntax.labelled("object", self._with_waiver(grammar))

    def _array(self, shape: Array, context: Context) -> Expression:
        grammar = self._with_waiver(array_grammar(shape, context))
        if not (compares_keys(grammar) and (shape.min > 1 or shape.counts)):
            return grammar
        rule = Rule("", grammar)
        self._long_sets[grammar] = rule, shape, context
        return rule

    def _with_waiver(self, grammar: Expression) -> Expression:
        """Without `strict`, a keyword that compares texts gives way to `&`, `-` or a marker."""
        if self._strict or not isinstance(grammar, Unordered):
            return grammar
        if not grammar.is_set and shortfall(grammar) <= 1:
            return grammar
        keyword = "uniqueItems" if grammar.is_set else "minProperties"
        reason = "is not enforced inside &, - or a marker, so output may not validate"
        return replace(grammar, waiver=f"{self._report.place}: {keyword} {reason}")

    def _cost(self, shape: Shape) -> float:
        """The work of a shape's grammar, apart from its items, values and automaton states."""
        if isinstance(shape, String):
            return string_cost(shape)
        if isinstance(shape, Number):
            return number_cost(shape)
        if isinstance(shape, Object):
            names = [*self._options.first_keys, *names_in(shape)]
            return len(names) + sum(map(len, names)) * LOOP / 2
        return len(shape.prefix) if isinstance(shape, Array) else 0


def _needs_failed_format(schema: Schema, form: Form) -> bool:
    """Tells whether each value of a schema is a string that has to fail a format.

    A schema that negates another does not count, since it is only one of the ways to fail a branch.
    """
    return (
        bool(form)
        and all(isinstance(shape, String) and shape.format_keyword for shape in form)
        and all(isinstance(part, Subschema | Local) for part in schema)
    )
