"""Finds likely mistakes in a pattern of Python's `re`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.nodes import Expression, Rule
from transformers_cfg._readers.regex.builder import build
from transformers_cfg._readers.regex.python import PatternReader
from transformers_cfg._work_meter import WorkMeter

from .classes import in_classes_of
from .rules import Finding, unbounded, with_unbounded_whitespace

_MAX_TRIED = 200  # repetitions that are built, each on its own, to find the place
_MAX_LENGTH = 500  # characters of one


def in_regex(source: Source) -> Iterator[Finding]:
    yield from in_classes_of(source.text, 0)
    reader = PatternReader(WorkMeter(source.name))
    if _has_unbounded_whitespace(reader.expression(source)):
        found = [unbounded("this repetition", offset) for offset in _unbounded_whitespace(reader)]
        yield from found or [unbounded("the pattern", 0)]


def _has_unbounded_whitespace(expression: Expression) -> bool:
    return any(with_unbounded_whitespace([Rule("", expression)]))


def _unbounded_whitespace(reader: PatternReader) -> Iterator[int]:
    """Yields the offset of each innermost repetition that allows unbounded whitespace."""
    reported = -1
    for span, node in islice(reader.unbounded_repetitions(), _MAX_TRIED):
        with suppress(GrammarError):  # a part can be over a limit that the whole is within
            is_candidate = span.start > reported and len(span) < _MAX_LENGTH
            if is_candidate and _has_unbounded_whitespace(build(node, WorkMeter("the pattern"))):
                yield (reported := span.start)
