"""Picks the reason to give for a schema's refusal of a text, and words it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError
from transformers_cfg._readers.json_schema.recipe import Recipe

from .instance import Instance
from .restrictions import Restrictions
from .validator import Validator
from .verdicts import Fault

_LINES = 8

_T = TypeVar("_T")


def reason(recipe: Recipe, compiled: _kernel.Grammar, text: str, caret: int) -> str | None:
    """Returns why the text leaves the grammar at the offset `caret`, or None if it is uncertain."""
    instance = Instance(text)
    if instance.syntax_error and instance.syntax_error[0] <= caret:
        return f"JSON syntax: {instance.syntax_error[1]}"
    if recipe.snapshot is None:
        return None
    if caret == len(text):
        fault = _within_limits(partial(_fault_as_it_stands, recipe, instance))
        return _describe(fault) if fault else None

    fault = _within_limits(lambda: Validator(recipe, caret).fault(instance.root))
    restrictions = Restrictions(recipe, compiled, text, caret)
    for start, check in _checks_at(restrictions, instance, caret):
        is_explained = fault is not None and start <= fault.first <= caret
        if not is_explained and (found := _within_limits(check)):
            return found
    return _describe(fault) if fault else None


def _checks_at(
    restrictions: Restrictions, instance: Instance, caret: int
) -> Iterator[tuple[int, Callable[[], str | None]]]:
    """Yields the checks that apply at the caret, each with the start of the value that it checks.

    A keyword that fails within that value is the better reason.
    """
    yield caret + 1, restrictions.whitespace
    for value in instance.values:
        for index, key in enumerate(value.keys):
            if key.is_complete and key.lead <= caret < key.end:
                yield value.start, partial(restrictions.key, value, index)
        if value.start <= caret <= value.last and value.kind in ("string", "number"):
            yield value.start, partial(restrictions.spelling, value)


def _fault_as_it_stands(recipe: Recipe, instance: Instance) -> Fault | None:
    """Returns the fault that an unfinished text would have if its brackets were closed."""
    for value in instance.values:
        if value.kind in ("array", "object") and not value.is_complete:
            if value.keys and not value.keys[-1].is_complete:
                del value.keys[-1], value.items[-1]
            value.is_complete, value.end = True, len(instance.text) + 1
    return Validator(recipe, len(instance.text)).fault(instance.root)


def _within_limits(find: Callable[[], _T | None]) -> _T | None:
    """Returns the result of `find`, or None if it goes over a limit."""
    try:
        return find()
    except (GrammarError, RecursionError):
        return None


def _describe(fault: Fault) -> str:
    return "\n".join(islice(_lines(fault, ""), _LINES))


def _lines(fault: Fault, indent: str) -> Iterator[str]:
    yield f"{indent}{fault.keyword}: {fault.message}"
    for cause in fault.causes:
        yield from _lines(cause, indent + "  ")
