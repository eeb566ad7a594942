"""The grammar of the contents of a string."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from math import inf

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import rules_of
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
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
from transformers_cfg._work_meter import LOOP, SCAN

from ..logic.costs import matching_cost
from ..logic.shapes import String
from ..report import Report
from ..text.lengths import restrict_lengths, split_lengths
from ..text.product import automaton_for, has_match
from .escapes import NO_ESCAPES, Escapes

_SEVERAL = 3  # from this many patterns on, one automaton is quicker than intersections
_MAX_DEPTH = 5000  # the longest text that the optional test for emptiness searches for
_MANY = 64  # from this many values on, a table is quicker to build than a choice


def listed_strings(shape: String) -> tuple[str, ...]:
    """Returns the values of an enumeration. A negated format is read as if it were asserted."""
    assert shape.values is not None
    if shape.patterns or shape.not_patterns:
        return tuple(filter(shape._replace(values=None).admits, shape.values))
    return shape.values


def string_contents(shape: String, escapes: Escapes, report: Report) -> Expression:
    """Returns what stands between the quotes, for a shape that is not an enumeration."""
    text = _as_automaton(shape, escapes, report) or _text(shape, escapes)
    if shape.excluded:
        return Difference(text, Choice(tuple(map(escapes.of_text, sorted(shape.excluded)))))
    return text


def string_cost(shape: String) -> float:
    """The work of a string's grammar, apart from the automaton for several patterns."""
    if shape.values is not None:
        return sum(map(len, shape.values)) * SCAN + matching_cost(shape, shape.values)
    patterns = shape.patterns + shape.not_patterns
    # Fitting a pattern to lengths is one pass over it, and finding its minterms is two.
    passes = bool(shape.min or shape.max < inf) + 2 * (len(patterns) >= _SEVERAL)
    cost = passes and passes * sum(pattern.size for pattern in patterns) * SCAN
    # Excluded strings are spelled with every escape. Only ASCII characters share their spellings.
    characters = "".join(shape.excluded)
    rare = len(characters) - len(characters.encode("ascii", "ignore"))
    return cost + (2 * len(shape.excluded) + len(characters) / 2 + 6 * rare) * LOOP


def one_of(texts: list[str]) -> Expression:
    if len(texts) >= _MANY:
        return Strings(tuple(texts))
    return choice(*map(Text, texts)) if texts else NOTHING


def has_text(shape: String, report: Report) -> bool:
    """Tells whether any validator may accept a text for this shape. True can also mean unknown."""
    patterns = shape.patterns + shape.not_patterns
    if shape.min + sum(pattern.width for pattern in patterns) > _MAX_DEPTH:
        return True
    wanted = [pattern.reading(strict=False).expression for pattern in shape.patterns]
    avoided = [pattern.expression for pattern in shape.not_patterns]
    # The kernel is quicker, but the work of its search depends on what it has cached, and so cannot
    # be charged. It gets only the few searches that have paid the maximum for ours.
    found = has_match(wanted, avoided, (shape.min, shape.max), report)
    if found is None:
        return lower(_text(shape, NO_ESCAPES, strict=False))[0].has_sentences
    return found


def _as_automaton(shape: String, escapes: Escapes, report: Report) -> Expression | None:
    if len(shape.patterns) + len(shape.not_patterns) < _SEVERAL:
        return None
    wanted, least, most = [], shape.min, shape.max
    for pattern in shape.patterns:
        expression, (shortest, longest) = split_lengths(pattern.expression)
        wanted.append(expression)
        least, most = max(least, shortest), min(most, longest)
    if least > most:
        return NOTHING
    avoided = [pattern.expression for pattern in shape.not_patterns]
    if (automaton := automaton_for(wanted, avoided, report)) is None:
        return None

    @cache
    def move(on: _ranges.Ranges, target: Expression) -> Expression:
        return Sequence((escapes.of_class(on), target))

    def alternatives(state: int, rule_of: Callable[[int], Expression]) -> Iterator[Expression]:
        yield from (move(on, rule_of(target)) for target, on in automaton.edges[state].items())
        yield EMPTY if state in automaton.finals else NOTHING

    text = rules_of(0, alternatives, report)
    if not least and most == inf:
        return text
    return Intersection(text, _text(String(least, most), escapes))


def _text(shape: String, escapes: Escapes, *, strict: bool = True) -> Expression:
    """Returns the spellings of the texts that meet a shape's patterns and lengths.

    With `strict`, they are valid for all validators, and without it, for at least one.
    """
    conditions = []
    is_counted = False
    for pattern in (pattern.reading(strict) for pattern in shape.patterns):
        fit: Expression | None = pattern.expression
        if shape.min or shape.max < inf:
            fit = restrict_lengths(pattern.expression, pattern.lengths, shape.min, shape.max)
        if fit is NOTHING:
            return NOTHING
        is_counted |= fit is not None
        if fit is None or fit is pattern.expression:
            conditions.append(escapes.of_pattern(pattern))
        else:
            conditions.append(escapes.of_expression(fit))
    if not is_counted:
        most = None if shape.max == inf else int(shape.max)
        conditions.append(Repeat(escapes.of_class(_ranges.EVERYTHING), shape.min, most))
    text: Expression = reduce(Intersection, conditions)
    if shape.not_patterns:
        avoided = map(escapes.of_pattern, shape.not_patterns)
        text = Difference(text, choice(*avoided))
    return text
