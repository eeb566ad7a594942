"""The option `on_budget`: tells the caller where the token budget overruled the model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, get_args

from transformers_cfg._errors import BudgetWarning, warn
from transformers_cfg._masks.overruling import CONSEQUENCE

from .outputs import Completion

OnBudget = Literal["warn", "raise", "ignore"]

_SHOWN = 8  # fields in one message


class BudgetError(ValueError):
    """The error of `on_budget="raise"`, for a text in which the token budget overruled the model.

    `completions` has all that the call generated. In the good ones, `overruled_at` is None.

    >>> try:
    ...     generate(model, "Once", Grammar.free_text(), max_new_tokens=2, on_budget="raise")
    ... except BudgetError as error:
    ...     len(error.completions[0].token_ids)
    2
    """

    __module__ = "transformers_cfg"

    completions: list[Completion]


def checked_on_budget(value: Any) -> str:
    if value is None:
        return "warn"
    if not isinstance(value, str) or value not in get_args(OnBudget):
        raise ValueError(f'on_budget must be "warn", "raise" or "ignore", not {value!r:.60}')
    return value


def warn_if_overruled(on_budget: str, completions: Iterable[Completion]) -> None:
    if on_budget == "warn" and (message := _message(completions)):
        warn(f'{message}, or pass on_budget="ignore"', BudgetWarning)


def raise_if_overruled(on_budget: str, completions: list[Completion]) -> None:
    if on_budget == "raise" and (message := _message(completions)):
        error = BudgetError(f"{message}. The error's completions have all results")
        error.completions = completions
        raise error


def describe(completion: Completion) -> str:
    """Where the budget overruled the model in this completion, and what follows from that."""
    fields = [each or "the top level" for each in completion.overruled_fields]
    more = f" and {len(fields) - _SHOWN} more" if len(fields) > _SHOWN else ""
    where = f", in {', '.join(fields[:_SHOWN])}{more}" if fields else ""
    return (
        f"the token budget overruled the model from character {completion.overruled_at}{where}. "
        f"The text {CONSEQUENCE}"
    )


def _message(completions: Iterable[Completion]) -> str | None:
    overruled = [each for each in completions if each.overruled_at is not None]
    if not overruled:
        return None
    others = f" So it did in {len(overruled) - 1} more completions." if overruled[1:] else ""
    first = overruled[0]
    return f"completion {first.index}: {describe(first)}.{others} Raise max_new_tokens"
