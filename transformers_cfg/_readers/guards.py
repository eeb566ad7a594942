"""Applies the limits to a reader: on its source, on its work, and on parsers that recurse."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import GrammarError, Source
from .._limits import limits, over_limit


class Budget:
    """The limit `expansion`, for all stages of reading the grammar with this name.

    Work is weighed so that a unit takes at most about ten microseconds, lowering included.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.spent = 0.0
        self._limit = limits().expansion

    def spend(self, work: float, fault: str = "is too large") -> None:
        self.spent += work
        if self.spent > self._limit:
            raise over_limit("expansion", f"{self.name} {fault}")


def check_size(source: Source) -> None:
    if len(source.text) > limits().source_size:
        raise over_limit("source_size", f"{source.name} is too long")


def too_deep(name: str) -> GrammarError:
    return over_limit("nesting", f"{name} is nested too deeply")


@contextmanager
def refusing_deep_nesting(name: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise too_deep(name) from None
