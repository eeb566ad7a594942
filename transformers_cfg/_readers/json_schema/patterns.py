"""Regular conditions on the decoded text of a string."""

from __future__ import annotations

from functools import cached_property, lru_cache

from ... import _kernel
from ..._expression import Expression
from ..._lowering import lower
from ..regex import read_ecma_search


class Pattern:
    """Where validators differ, `source` is what all take, and `lenient` what any might."""

    def __init__(self, source: str, lenient: str | None = None) -> None:
        self.expression: Expression = read_ecma_search(source)
        self._lenient = lenient

    @cached_property
    def lenient(self) -> Pattern:
        """What a string has to avoid in order to fail this condition for sure."""
        return self if self._lenient is None else Pattern(self._lenient)

    @cached_property
    def _compiled(self) -> _kernel.Grammar:
        return lower(self.expression)[0]

    def matches(self, text: str) -> bool:
        return self._compiled.accepts(text.encode("utf-8", "surrogatepass"))


@lru_cache(maxsize=256)
def read_pattern(source: str) -> Pattern:
    return Pattern(source)
