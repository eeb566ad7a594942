"""The grammar of a string."""

from functools import cache, reduce
from itertools import starmap
from json.encoder import encode_basestring
from math import inf

from transformers_cfg import _kernel
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Sequence,
    Strings,
    Text,
    choice,
)

from ..logic.costs import matching_cost
from ..logic.shapes import STRING, String
from ..report import Report
from ..text.escapes import spell, spell_class, spell_text
from ..text.lengths import fitted, uncounted
from ..text.patterns import Pattern
from ..text.product import automaton_for

_QUOTE = Text('"')
_SEVERAL = 3  # from this many patterns on, one automaton is quicker than intersections
_MAX_DEPTH = 5000  # of a search that is worth its time, when it can only save work
_MANY = 64  # from this many values on, a table is quicker to build than a choice

_CHARACTER = spell_class(_ranges.EVERYTHING)
ANY_STRING = Sequence((_QUOTE, Repeat(_CHARACTER, 0, None), _QUOTE))

# Constants and declared keys have this one spelling, so that their text can be forced.
quoted = encode_basestring


def string_grammar(shape: String, report: Report) -> Expression:
    """A negated format is read as a validator that asserts formats would read it."""
    if shape is STRING:
        return ANY_STRING
    if shape.values is not None:
        values = shape.values
        report.spend(sum(map(len, values)) / 32)
        if shape.patterns or shape.off_patterns:
            report.spend(matching_cost(shape, values))
            values = tuple(filter(shape._replace(values=None).admits, values))
        return one_of(list(map(quoted, values)))
    if shape.min or shape.max < inf:
        report.spend(sum(pattern.size for pattern in shape.patterns) / 32)
    text = _as_automaton(shape, report) or _text(shape, spelled=True)
    if shape.excluded:
        letters = "".join(shape.excluded)
        rare = len(letters) - len(letters.encode("ascii", "ignore"))  # their spellings are new
        report.spend(len(shape.excluded) / 2 + len(letters) / 8 + 1.5 * rare)
        text = Difference(text, Choice(tuple(map(spell_text, sorted(shape.excluded)))))
    return Sequence((_QUOTE, text, _QUOTE))


def one_of(texts: list[str]) -> Expression:
    if len(texts) >= _MANY:
        return Strings(tuple(texts))
    return choice(*map(Text, texts)) if texts else NOTHING


def has_text(shape: String, report: Report) -> bool:
    """False only if no text meets its patterns and lengths, for any validator."""
    patterns = shape.patterns + shape.off_patterns
    if (depth := shape.min + sum(pattern.width for pattern in patterns)) > _MAX_DEPTH:
        return True
    report.spend(depth / 8 + sum(20 + pattern.size / 16 for pattern in patterns))
    # The kernel limits each search, but not their sum. The states that one made stand for its work.
    before = _kernel.term_count()
    compiled, _ = lower(_text(shape, spelled=False))
    report.spend(max(_kernel.term_count() - before, 0) / 4)
    return compiled.has_sentences


def _as_automaton(shape: String, report: Report) -> Expression | None:
    if len(shape.patterns) + len(shape.off_patterns) < _SEVERAL:
        return None
    report.spend(sum(pattern.size for pattern in shape.patterns + shape.off_patterns) / 16)
    wanted, least, most = [], shape.min, shape.max
    for pattern in shape.patterns:
        expression, (shortest, longest) = uncounted(pattern.expression)
        wanted.append(expression)
        least, most = max(least, shortest), min(most, longest)
    if least > most:
        return NOTHING
    avoided = [pattern.expression for pattern in shape.off_patterns]
    if (automaton := automaton_for(wanted, avoided, report.spend)) is None:
        return None
    rules = [Rule("", NOTHING) for _ in automaton.edges]

    @cache
    def move(target: int, on: _ranges.Ranges | Expression) -> Expression:
        return Sequence((spell_class(on), rules[target]))

    for state, edges in enumerate(automaton.edges):
        report.spend(len(edges))
        options = starmap(move, edges.items())
        rules[state].body = choice(*options, EMPTY if state in automaton.finals else NOTHING)
    if not least and most == inf:
        return rules[0]
    return Intersection(rules[0], _text(String(least, most), spelled=True))


def _text(shape: String, *, spelled: bool) -> Expression:
    """Spelled, what all validators take for its patterns and lengths. Decoded, what any might."""

    def written(pattern: Pattern) -> Expression:
        return pattern.spelled if spelled else pattern.expression

    conditions = []
    is_counted = False
    for pattern in (pattern.reading(strict=spelled) for pattern in shape.patterns):
        fit: Expression | None = pattern.expression
        if shape.min or shape.max < inf:
            fit = fitted(pattern.expression, pattern.lengths, shape.min, shape.max)
        if fit is NOTHING:
            return NOTHING
        is_counted |= fit is not None
        if fit is None or fit is pattern.expression:
            conditions.append(written(pattern))
        else:
            conditions.append(spell(fit) if spelled else fit)
    if not is_counted:
        most = None if shape.max == inf else int(shape.max)
        conditions.append(Repeat(_CHARACTER if spelled else ANY_CHARACTER, shape.min, most))
    text: Expression = reduce(Intersection, conditions)
    if shape.off_patterns:
        avoided = map(written, shape.off_patterns)
        text = Difference(text, choice(*avoided))
    return text
