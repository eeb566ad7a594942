"""Makes the grammar of a formula, one schema at a time."""

from transformers_cfg._expression.nodes import NOTHING, Expression, Rule, Text, choice
from transformers_cfg._work_meter import LOOP

from ..logic.algebra import Algebra
from ..logic.formulas import Formula, Schema, Subschema
from ..logic.shapes import EVERYTHING, Array, Local, Number, Object, Shape, String
from ..logic.unions import Form
from ..report import Place, Report
from .arrays import array_grammar
from .context import Context
from .members import names_in
from .numbers import number_cost, number_grammar
from .objects import ObjectOptions, object_grammar
from .strings import string_cost, string_grammar
from .syntax import Syntax

_CONTAINERS = {Array, Object}


class Builder:
    """A builder that makes one expression for each distinct schema."""

    def __init__(
        self, syntax: Syntax, options: ObjectOptions, report: Report, *, strict: bool = True
    ) -> None:
        self.negated_format: Place | None = None  # the first format whose negation omitted strings
        self._options, self._strict = options, strict
        self._context = Context(Algebra(report), syntax, report, self._value)
        self._built: dict[Schema | int, Expression] = {id(EVERYTHING): syntax.any_value}
        self._waiting: list[tuple[Rule, Form, Place]] = []

    def build(self, root: Formula) -> Expression:
        grammar = self._value((root,))
        while self._waiting:
            rule, form, self._context.report.place = self._waiting.pop()
            rule.body = self._union(form)
        return NOTHING if isinstance(grammar, Rule) and grammar.body is NOTHING else grammar

    def _value(self, schema: Schema) -> Expression:
        """Returns a schema's grammar. A container's rule is filled in later, to avoid recursion."""
        grammar = self._built.get(schema)
        if grammar is None:
            report = self._context.report
            outer = report.place
            if schema and type(schema[0]) is Subschema:
                report.place = schema[0].place
            # The algebra keeps each form alive, and all references to one schema share its form.
            form = self._context.algebra.shapes(schema)
            grammar = self._built.get(id(form))
            if grammar is None:
                if not _CONTAINERS.isdisjoint(map(type, form)):
                    grammar = Rule(report.place.name(), NOTHING)
                    self._waiting.append((grammar, form, report.place))
                elif _needs_failed_format(schema, form):
                    grammar = self._failing_formats(form)
                else:
                    grammar = self._union(form)
            self._built[schema] = self._built[id(form)] = grammar
            report.place = outer
        return grammar

    def _failing_formats(self, form: Form) -> Expression:
        """Returns the strings that must fail a format. With `strict` there are none."""
        report = self._context.report
        strings = [shape for shape in form if isinstance(shape, String)]
        if self._strict:
            report.remark(
                f"no value is ever written here, since it has to fail {strings[0].format_keyword}, "
                "which many validators ignore. Write anyOf for oneOf, or pass strict=False"
            )
            return self._union(form)
        for shape in strings:
            assert shape.format_keyword
            report.refuse(shape.format_keyword, "a string fails it only where formats are asserted")
        return self._union(tuple(shape._replace(format_keyword=None) for shape in strings))

    def _union(self, form: Form) -> Expression:
        if len(form) == 1:
            return self._shape(form[0])
        options = [grammar for grammar in map(self._shape, form) if grammar is not NOTHING]
        return choice(*options) if options else NOTHING

    def _shape(self, shape: Shape) -> Expression:
        self._context.report.spend(1 + self._cost(shape))
        if isinstance(shape, String):
            if shape.format_keyword:  # no string fails a format that the validator ignores
                self.negated_format = self.negated_format or shape.format_keyword
                return NOTHING
            return string_grammar(shape, self._context.report)
        if isinstance(shape, Object):
            return object_grammar(shape, self._context, self._options)
        if isinstance(shape, Array):
            return array_grammar(shape, self._context)
        if isinstance(shape, Number):
            return number_grammar(shape, self._context.report)
        return choice(*map(Text, shape.values))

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
