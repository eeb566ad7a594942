"""Checks the limits on the size of a source and on the depth of a recursive parser."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._limits import limits, over_limit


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
