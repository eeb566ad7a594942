"""The ways to write the characters of a string: with JSON's escapes, with Python's, or raw."""

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Characters, Expression, Text, sequence

from ..text.escapes import spell, spell_class, spell_text
from ..text.patterns import Pattern
from ..text.python_escapes import spell_python_class


class Escapes:
    """A translation from decoded texts to their spellings. In this base class there are none."""

    def of_class(self, ranges: _ranges.Ranges) -> Expression:
        return Characters(ranges)

    def of_text(self, text: str) -> Expression:
        return Text(text)

    def of_expression(self, expression: Expression) -> Expression:
        return spell(expression, self.of_class, self.of_text)

    def of_pattern(self, pattern: Pattern) -> Expression:
        return self.of_expression(pattern.expression)


class _JsonEscapes(Escapes):
    of_class = staticmethod(spell_class)
    of_text = staticmethod(spell_text)

    def of_pattern(self, pattern: Pattern) -> Expression:
        return pattern.spelled


class PythonEscapes(Escapes):
    def __init__(self, quote: str) -> None:
        self._quote = quote

    def of_class(self, ranges: _ranges.Ranges) -> Expression:
        return spell_python_class(self._quote, ranges)

    def of_text(self, text: str) -> Expression:
        return sequence(*(self.of_class(_ranges.of_characters(each)) for each in text))


NO_ESCAPES, JSON_ESCAPES = Escapes(), _JsonEscapes()
