"""Regular conditions on the decoded text of a string."""

from __future__ import annotations

from functools import cached_property, lru_cache

from ... import _kernel
from ..._expression import Characters, Expression, Text, walk
from ..._lowering import lower
from ..regex import read_ecma_search
from .escapes import spell
from .lengths import Lengths, lengths_in

_MAX_CACHED = 1000  # characters of a pattern that is kept for later schemas


class Pattern:
    """Where validators differ, `source` is what all take, and `lenient` what any might."""

    def __init__(self, source: str, lenient: str | None = None) -> None:
        self.expression: Expression = read_ecma_search(source)
        self._lenient = lenient

    @property
    def is_in_doubt(self) -> bool:
        return self._lenient is not None

    def reading(self, strict: bool) -> Pattern:
        return self if strict or self._lenient is None else read_pattern(self._lenient)

    @cached_property
    def size(self) -> int:
        """How many ranges and letters there are to spell."""
        nodes = list(walk(self.expression))
        classes = {node.ranges for node in nodes if type(node) is Characters}
        letters = sum(len(node.value) for node in nodes if type(node) is Text)
        return len(nodes) + letters + 2 * sum(map(len, classes))

    @cached_property
    def lengths(self) -> dict[Expression, Lengths]:
        return lengths_in(self.expression)

    @cached_property
    def spelled(self) -> Expression:
        return spell(self.expression)

    @cached_property
    def _compiled(self) -> _kernel.Grammar:
        return lower(self.expression)[0]

    def matches(self, text: str) -> bool:
        return self._compiled.accepts(text.encode("utf-8", "surrogatepass"))


_cached_pattern = lru_cache(maxsize=256)(Pattern)


def read_pattern(source: str) -> Pattern:
    return _cached_pattern(source) if len(source) <= _MAX_CACHED else Pattern(source)
