"""The grammar of a string."""

import json
from collections.abc import Callable
from math import inf
from operator import attrgetter

from ... import _ranges
from ..._expression import (
    NOTHING,
    Characters,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Sequence,
    Strings,
    Text,
    choice,
)
from ..._lowering import lower
from .escapes import spell_character, spell_class
from .patterns import Pattern
from .shapes import STRING, String

_QUOTE = Text('"')
_MANY = 64  # from this many values on, a table is quicker to build than a choice

ANY_STRING = Sequence((_QUOTE, Repeat(spell_class(_ranges.EVERYTHING), 0, None), _QUOTE))

# Constants and declared keys have this one spelling, so that their text can be forced.
quoted = json.JSONEncoder(ensure_ascii=False).encode


def string_grammar(shape: String) -> Expression:
    if shape is STRING:
        return ANY_STRING
    if shape.values is not None:
        return one_of([quoted(value) for value in shape.values])
    text = _text(shape, attrgetter("spelled"), spell_class)
    if shape.excluded:
        names = (Sequence(tuple(map(spell_character, name))) for name in sorted(shape.excluded))
        text = Difference(text, Choice(tuple(names)))
    return Sequence((_QUOTE, text, _QUOTE))


def one_of(texts: list[str]) -> Expression:
    return Strings(tuple(texts)) if len(texts) >= _MANY else choice(*map(Text, texts))


def has_text(shape: String) -> bool:
    """Whether any text meets its patterns and lengths."""
    return lower(_text(shape, attrgetter("expression"), Characters))[0].has_sentences


def _text(
    shape: String,
    of_pattern: Callable[[Pattern], Expression],
    of_class: Callable[[_ranges.Ranges], Expression],
) -> Expression:
    """The patterns and lengths of a shape, decoded or spelled as the two functions choose."""
    letters, least, most = _ranges.EVERYTHING, shape.min, shape.max
    conditions = []
    for pattern in shape.patterns:
        # A counted class, as in ^[a-z]+$, merges with the lengths, which spares an intersection.
        loop = pattern.expression
        if type(loop) is Repeat and type(loop.body) is Characters:
            letters, least = _ranges.intersection(letters, loop.body.ranges), max(least, loop.min)
            most = most if loop.max is None else min(most, loop.max)
        else:
            conditions.append(of_pattern(pattern))
    if least > most:
        return NOTHING
    if least or most < inf or letters != _ranges.EVERYTHING or not conditions:
        conditions.append(Repeat(of_class(letters), least, None if most == inf else int(most)))
    text = conditions[0]
    for condition in conditions[1:]:
        text = Intersection(text, condition)
    if shape.off_patterns:
        text = Difference(text, choice(*map(of_pattern, shape.off_patterns)))
    return text
