"""The syntax of elements that state their own type, so that no string looks like another value."""

from transformers_cfg._expression.nodes import EMPTY, NOTHING, Expression, Sequence, Text

from ..logic.shapes import String
from ..logic.unions import Form
from ..notation import TypedTags
from .bare import BareSet, bare_keys
from .literals import blanks
from .markers import marked
from .quoting import Raw, avoiding, text_without
from .syntax import Syntax
from .tags import LabelledSyntax

_TYPE_ATTRIBUTES = {"string": "raw", "array": "list", "object": "dict"}  # any other is "json"


class TypedSyntax(Syntax):
    """Objects and lists. Their punctuation is the end of one element and the start of the next."""

    empty_array = EMPTY

    def __init__(self, notation: TypedTags, tokens: frozenset[str]) -> None:
        super().__init__()
        self._notation, self._tokens = notation, tokens
        opening, closing = marked(notation.opening, tokens), marked(notation.closing, tokens)
        self.empty_object = space = blanks(notation.max_blanks)
        self.open_array, self.close_array = opening, closing
        self.comma = Sequence((closing, opening))
        self.open_object = Sequence((space, opening, Text(' name="')))
        self.between_members = Sequence((closing, self.open_object))
        self.close_object = Sequence((closing, space))
        self.keys = bare_keys('"', '"&<>', "", excludes=notation.excludes)
        self._value = _TypedValue(notation, self)

    def item(self) -> Syntax:
        return self._value

    def member(self, name: str | None) -> Syntax:
        return self._value

    def comparing(self, items: Form) -> Syntax | None:
        if set(map(type, items)) != {String}:
            return None
        start, end = self._notation.opening + _label("string"), self._notation.closing
        marks = start, end + start, end
        return BareSet(marks, self._tokens, EMPTY, excludes=self._notation.excludes)

    def after_key(self, value: Expression, name: str = "") -> Expression:
        return Sequence((Text('"'), value))


class _TypedValue(LabelledSyntax):
    """A value, with the attribute that states its type."""

    def __init__(self, notation: TypedTags, containers: TypedSyntax) -> None:
        super().__init__([Raw(avoiding(text_without(notation.closing), notation.excludes))])
        self.containers = containers

    def labelled(self, type_name: str, value: Expression) -> Expression:
        return value if value is NOTHING else Sequence((Text(_label(type_name)), value))


def _label(type_name: str) -> str:
    return f' type="{_TYPE_ATTRIBUTES.get(type_name, "json")}">'
