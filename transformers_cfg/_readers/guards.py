"""Applies the limits to a reader: on its source, on its work, and on parsers that recurse."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import GrammarError, Source
from .._limits import limits, over_limit


class Budget:
    """What is left of the limit `expansion`, for the grammar with this name."""

    def __init__(self, name: str, extra: int = 0) -> None:
        self.name = name
        self.left = limits().expansion + extra

    def spend(self, work: int, fault: str) -> None:
        self.left -= work
        if self.left < 0:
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
