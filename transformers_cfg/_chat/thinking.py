"""A grammar that leaves a reasoning model free to think first."""

from typing import Literal

from transformers_cfg._grammar import Grammar

Delimiters = tuple[Grammar | str, Grammar | str]


def after_thinking(
    grammar: Grammar,
    *,
    thinking: Literal["required", "optional", "opened"] = "required",
    delimiters: Delimiters = ("<think>", "</think>"),
    max_length: int | None = None,
    max_tokens: int | None = None,
) -> Grammar:
    """A grammar of free text between the `delimiters`, a few blanks, and a sentence of `grammar`.

    `thinking` is "required", "optional", or "opened" for chat templates that end the prompt with
    the opening delimiter; anything else raises a `ValueError`. `max_length` and `max_tokens` are
    those of `Grammar.until`, and count the thinking alone.

    >>> after_thinking(Grammar.from_choices(["yes"])).accepts("<think>Hm.</think> yes")
    True
    """
    if thinking not in ("required", "optional", "opened"):
        raise ValueError(f"thinking must be 'required', 'optional' or 'opened', not {thinking!r}")
    if not isinstance(grammar, Grammar):
        raise TypeError(f"expected a Grammar for the answer, not {type(grammar).__name__}")
    opening, closing = pair(delimiters)
    thought = Grammar.until(closing, max_length=max_length, max_tokens=max_tokens)
    thought += Grammar.from_regex(r"[ \r\n]{0,4}")
    if thinking != "opened":
        thought = opening + thought
    return (thought.optional() if thinking == "optional" else thought) + grammar


def pair(delimiters: Delimiters) -> Delimiters:
    if not isinstance(delimiters, (tuple, list)) or len(delimiters) != 2:
        raise TypeError(f"expected an opening and a closing delimiter, not {delimiters!r}")
    return delimiters
