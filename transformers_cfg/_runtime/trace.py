"""Shows, token by token, where a grammar overrules the model."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import exp
from typing import Any

from transformers_cfg._analysis.notation import show_text
from transformers_cfg._grammar import Grammar
from transformers_cfg._tokens.text import name_of, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary

from .generate import stream
from .outputs import Completion
from .registry import backend_for
from .scores import Score


@dataclass(frozen=True)
class Step:
    """One token. Probabilities are the model's, before the mask and before any temperature."""

    got: str
    got_probability: float
    wanted: str  # the likeliest token
    wanted_probability: float
    removed: float  # the probability of all the tokens that were not allowed
    is_overruled: bool  # the likeliest token was one of those


def traced(
    model: Any, prompt: Any, grammar: Grammar, *, tokenizer: Any = None, **options: Any
) -> Generator[tuple[Completion, list[Step]], None, None]:
    """Like `stream`, for one text. With each piece come the steps of its tokens, and of its end."""
    if (options.get("num_beams") or 1) > 1:
        raise ValueError("a trace follows a single text; leave out the beams")
    vocabulary = backend_for(model, tokenizer).vocabulary
    scores: deque[list[Score]] = deque()
    options.update(tokenizer=tokenizer, logprobs=1, _on_scores=scores.append)
    with closing(stream(model, prompt, grammar, **options)) as pieces:
        for piece in pieces:
            yield piece, [_step(score, vocabulary) for score in scores.popleft()]


def summary(steps: Sequence[Step]) -> str:
    overruled = sum(step.is_overruled for step in steps)
    removed = sum(step.removed for step in steps) / len(steps)
    return (
        f"The grammar overruled the model at {overruled} of {len(steps)} steps, and removed "
        f"{removed:.0%} of its probability on average."
    )


def _step(score: Score, vocabulary: Vocabulary) -> Step:
    [(wanted, wanted_logprob)] = score.likeliest.items()
    return Step(
        _name(score.token, vocabulary),
        exp(score.logprob),
        _name(wanted, vocabulary),
        exp(wanted_logprob),
        1 - score.allowed,
        score.is_overruled,
    )


def _name(token: int, vocabulary: Vocabulary) -> str:
    if token in vocabulary.eos_token_ids:
        return "(end)"
    if (spelling := spelling_of(vocabulary, token)) is None:
        return show_text(name_of(vocabulary, token) or f"<[{token}]>")[1:-1]
    try:
        return show_text(spelling.decode())
    except UnicodeDecodeError:  # part of a character
        return repr(spelling)
