"""Finds likely mistakes in a pattern of Python's `re`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.nodes import NOTHING, Expression, Rule
from transformers_cfg._readers.regex.builder import build
from transformers_cfg._readers.regex.python import PatternReader
from transformers_cfg._work_meter import WorkMeter

from .classes import in_classes_of
from .linter import Finding, Linter
from .rules import unbounded, with_unbounded_whitespace

_MAX_TRIED = 200  # repetitions that are built, each on its own, to find the place
_MAX_LENGTH = 500  # characters of one


class FormatLinter(Linter):
    _root: Expression = NOTHING

    def read(self) -> Definition:
        self._reader = PatternReader(WorkMeter(self.source.name))
        self._root = self._reader.expression(self.source)
        return Definition(self._root, self.source.name, self.source, "regex")

    def mistakes(self) -> Iterator[Finding]:
        yield from in_classes_of(self.source.text, 0)
        if _has_unbounded_whitespace(self._root):
            found = [unbounded("this repetition", at) for at in _unbounded_whitespace(self._reader)]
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
