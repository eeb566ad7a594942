"""Checks the limits on the size of a source and on the depth of a recursive parser."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers_cfg._errors import GrammarError, Source, about
from transformers_cfg._limits import limits, over_limit


def check_size(source: Source) -> None:
    if len(source.text) > limits().source_size:
        raise too_long(source.name)


def too_long(name: str) -> GrammarError:
    return about(name, over_limit("source_size", f"{name} is too long"))


def too_deep(name: str) -> GrammarError:
    return about(name, over_limit("nesting", f"{name} is nested too deeply"))


@contextmanager
def refusing_deep_nesting(name: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise too_deep(name) from None
