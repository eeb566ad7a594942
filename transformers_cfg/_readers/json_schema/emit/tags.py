"""The syntax of the notations with a tag for each argument, whose strings are raw text.

Raw text can look like a value of another type, as 7 does. It is then read as that value if the
schema allows its type there. So the grammar leaves those strings out, and only those.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Expression,
    Repeat,
    Sequence,
    Text,
    choice,
)

from ..logic.shapes import STRING, Number, String
from ..logic.unions import Form
from ..notation import EITHER_WORDS, Literals, NestedTags, Tags, Words, slash_ends_tag, split_blanks
from ..report import Report
from .bare import BareSet, bare_keys
from .digits import NATURAL
from .literals import WHITESPACE, syntax_for
from .markers import marked
from .numbers import ANY_NUMBER
from .quoting import Raw, avoiding, quoting_for, text_without
from .syntax import Syntax, any_of
from .value_types import ValueTypes, type_of_constant

_ANY_TEXT = Repeat(ANY_CHARACTER, 0, None)
_ANY_INTEGER = Sequence((Repeat(Text("-"), 0, 1), NATURAL))
_CONSTANTS = ("null", "true", "false")


class TagSyntax(Syntax):
    """The object of the arguments. Its punctuation is all that stands between a value and a key."""

    def __init__(
        self, notation: Tags, whitespace: str, tokens: frozenset[str], types: ValueTypes
    ) -> None:
        super().__init__()
        self._notation, self._whitespace, self._tokens = notation, whitespace, tokens
        self._types, self._members = types, dict[str | None, Syntax]()
        self._unlabelled = notation.types_after(notation.before_value("string")) - {"string"}
        opening, closing = marked(notation.before_key, tokens), marked(notation.after_value, tokens)
        self.empty_object = space = _space(notation, whitespace, tokens)
        if notation.is_spaced:
            self.open_object = Sequence((space, opening))
            self.between_members = Sequence((closing, space, opening))
            self.close_object = Sequence((closing, space))
        else:
            between = notation.after_value + notation.separator + notation.before_key
            self.open_object, self.close_object = opening, closing
            self.between_members = marked(between, tokens)
        self.keys = _keys(notation.before_key, notation.after_key[0], "", notation.values.excludes)

    def member(self, name: str | None) -> Syntax:
        if name not in self._members:
            rivals = self._unlabelled and self._unlabelled & self._types.under(name).names
            self._members[name] = _tag_value(self._notation, self._whitespace, self._tokens, rivals)
        return self._members[name]

    def after_key(self, value: Expression, name: str = "") -> Expression:
        return value


class LabelledSyntax(Syntax):
    """The syntax of a value that follows a label, which a subclass adds in `labelled`."""

    def string(self, shape: String, report: Report) -> Expression:
        return self.labelled("string", super().string(shape, report))

    def constant(self, constant: str) -> list[Expression]:
        return [self.labelled(type_of_constant(constant), choice(*super().constant(constant)))]


class _TagValue(LabelledSyntax):
    """The value of one argument, with its label: the text between the key and it.

    `rivals` are the other types that the schema allows after the same label as a string.
    """

    def __init__(
        self, notation: Tags, whitespace: str, tokens: frozenset[str], rivals: frozenset[str]
    ) -> None:
        words = notation.words or notation.values.words
        gap, marker, _ = split_blanks(notation.after_value)
        lookalikes = [
            *_scalars(rivals, words),
            *_container_starts(rivals, notation.values),
            *(_starting_with(quote.opening, notation.after_value) for quote in notation.quotes),
        ]
        excluded = any_of(lookalikes)
        if notation.is_spaced and lookalikes:
            excluded = Sequence((WHITESPACE["any"], excluded, WHITESPACE["any"]))
        text = avoiding(text_without(marker, gap), notation.values.excludes)
        self._raw = Raw(text, excluded)
        raws = _padded(text, excluded, notation.padding) if notation.padding else [self._raw]
        super().__init__([*raws, *(quoting_for(quote, tokens) for quote in notation.quotes)], words)
        self.containers = syntax_for(whitespace, notation.values, tokens)
        self._notation, self._tokens = notation, tokens
        self._space = _space(notation, whitespace, tokens)

    def labelled(self, type_name: str, value: Expression) -> Expression:
        label, space = self._notation.before_value(type_name), self._space
        if value is NOTHING:
            return value
        if not self._notation.is_spaced:
            return Sequence((marked(label, self._tokens), value))
        first, *lines = (marked(line, self._tokens) for line in label.split("\n"))
        value = value if type_name == "string" else Sequence((space, value, space))
        return Sequence((first, *(Sequence((space, line)) for line in lines), value))

    def string(self, shape: String, report: Report) -> Expression:
        if shape is STRING and self._notation.padding:  # any text includes its own padding
            return self.labelled("string", self._raw.any_string)
        return super().string(shape, report)


_tag_value = lru_cache(maxsize=256)(_TagValue)


def _space(notation: Tags, whitespace: str, tokens: frozenset[str]) -> Expression:
    return syntax_for(whitespace, notation.values, tokens).space if notation.is_spaced else EMPTY


def _padded(text: Expression, excluded: Expression, padding: str) -> list[Raw]:
    """Returns the ways to write a raw string, if a reader strips one `padding` from each side."""
    pad, optional = Text(padding), Repeat(Text(padding), 0, 1)
    needs_padding = choice(Sequence((pad, _ANY_TEXT)), Sequence((_ANY_TEXT, pad)))
    return [
        Raw(text, excluded, (pad, pad)),
        Raw(text, any_of([excluded, needs_padding]), (optional, optional)),
    ]


class NestedSyntax(Syntax):
    """The contents of an element whose value has one of these types."""

    def __init__(
        self,
        notation: NestedTags,
        tokens: frozenset[str],
        types: ValueTypes,
        known: dict[ValueTypes, NestedSyntax],
    ) -> None:
        self._raw = _nested_text(notation, types.names)
        super().__init__([self._raw], notation.words)
        self._notation, self._tokens, self._types, self._known = notation, tokens, types, known
        start, end = notation.start_tag(notation.item), notation.end_tag(notation.item)
        self._item_marks = start, end + start, end
        self.open_array, self.comma, self.close_array = (
            marked(mark, tokens) for mark in self._item_marks
        )
        self.open_object = marked(notation.before_key, tokens)
        self.between_members = marked(notation.after_end_key + notation.before_key, tokens)
        self.close_object = marked(notation.after_end_key, tokens)
        self._empty_type = notation.type_of_empty(types.names)
        self.empty_array = EMPTY if self._empty_type == "array" else NOTHING
        self.empty_object = EMPTY if self._empty_type == "object" else NOTHING
        after = notation.after_key[0] + notation.after_end_key[0]
        reserved = notation.item if "array" in types.names else ""
        self.keys = _keys(notation.before_key, after, reserved, notation.excludes)

    def item(self) -> NestedSyntax:
        return self._for(self._types.items)

    def member(self, name: str | None) -> Syntax:
        return self._for(self._types.under(name))

    def comparing(self, items: Form) -> Syntax | None:
        for shape in items:
            if not (isinstance(shape, String) or (isinstance(shape, Number) and shape.integer)):
                return None
        assert self.empty_array
        excluded, excludes = self.item()._raw.excluded, self._notation.excludes
        return BareSet(self._item_marks, self._tokens, self.empty_array, excluded, excludes)

    def constant(self, constant: str) -> list[Expression]:
        return super().constant(constant) + [EMPTY] * (constant == self._empty_type)

    def after_key(self, value: Expression, name: str = "") -> Expression:
        after_key = marked(self._notation.after_key, self._tokens)
        before_end_key = marked(self._notation.before_end_key, self._tokens)
        # A grammar cannot make an end tag repeat an undeclared key, so the start tag alone counts.
        end_key = Text(name) if name else self.keys.quotings[0].any_string
        return Sequence((after_key, value, before_end_key, end_key))

    def _for(self, types: ValueTypes) -> NestedSyntax:
        """Each place's syntax is made once, which is why a recursive schema comes to an end."""
        if types not in self._known:
            self._known[types] = NestedSyntax(self._notation, self._tokens, types, self._known)
        return self._known[types]


@lru_cache(maxsize=256)
def _nested_text(notation: NestedTags, rivals: frozenset[str]) -> Raw:
    lookalikes = list(_scalars(rivals, notation.words))
    if rivals & {"array", "object"}:
        lookalikes.append(_starting_with(notation.before_key, notation.before_end_key))
    text = avoiding(text_without(notation.before_end_key), notation.excludes)
    return Raw(text, any_of(lookalikes))


def _keys(before_key: str, after: str, reserved: str, excludes: tuple[str, ...]) -> Syntax:
    not_first = "/" if slash_ends_tag(before_key) else ""
    return bare_keys(before_key[-1], after, not_first, reserved, excludes)


def _scalars(types: frozenset[str], words: Words) -> Iterator[Expression]:
    """Yields the texts of the numbers and constants of these types."""
    if "integer" in types:
        yield ANY_NUMBER if "number" in types else _ANY_INTEGER
    for constant in _CONSTANTS:
        if type_of_constant(constant) in types:
            yield from map(Text, words.spellings(constant))


def _container_starts(types: frozenset[str], notation: Literals) -> Iterator[Expression]:
    """Yields the texts that begin as an array or an object does, up to its first element.

    Such a text is a container for the reader even if that ends only after the closing marker.
    """

    def opened(bracket: str, firsts: list[str]) -> Expression:
        rest = Sequence((choice(*map(Text, firsts)), _ANY_TEXT))
        return Sequence((Text(bracket), WHITESPACE["any"], Repeat(rest, 0, 1)))

    quotes = [quote.opening for quote in notation.quotes]
    if "array" in types:
        words = [word for each in _CONSTANTS for word in EITHER_WORDS.spellings(each)]
        yield opened("[", [*quotes, *words, *"[]{-0123456789"])
    if "object" in types:
        yield opened("{", [""] if notation.bare_keys else [*quotes, "}"])


def _starting_with(start: str, closing: str) -> Expression:
    """Returns the texts that begin with `start`, by themselves or with `closing` after them."""
    heads = (start[:length] for length in range(1, len(start)))
    overlapping = (Text(head) for head in heads if (head + closing).startswith(start))
    return choice(Sequence((Text(start), _ANY_TEXT)), *overlapping)
