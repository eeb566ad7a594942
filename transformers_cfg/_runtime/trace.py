"""Shows, token by token, where a grammar overrules the model."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transformers_cfg._analysis.notation import show_text
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._tokens.text import name_of, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary

from .generate import stream
from .outputs import Completion
from .registry import backend_for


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
    model: Any,
    prompt: Any,
    grammar: Grammar,
    *,
    tokenizer: Any = None,
    max_new_tokens: int = 256,
    budget: bool = True,
    **options: Any,
) -> Generator[tuple[Completion, list[Step]], None, None]:
    """Like `stream`, for one text. With each piece come the steps of its tokens, and of its end."""
    if (options.get("num_beams") or 1) > 1:
        raise ValueError("a trace follows a single text; leave out the beams")
    backend = backend_for(model, tokenizer)
    vocabulary = backend.vocabulary
    seen: deque[NDArray[np.float64]] = deque()
    options.update(tokenizer=tokenizer, max_new_tokens=max_new_tokens, budget=budget)
    options["_watch"] = lambda logits: seen.append(_softmax(logits, len(vocabulary)))

    matcher = None
    with closing(stream(model, prompt, grammar, **options)) as pieces:
        for piece in pieces:
            if matcher is None:
                limit = min(
                    max_new_tokens, backend.room_after(piece.prompt_length) or max_new_tokens
                )
                matcher = Matcher(grammar, vocabulary, max_new_tokens=limit if budget else None)
            steps = [_step(seen.popleft(), token, matcher, vocabulary) for token in piece.token_ids]
            if piece.finish_reason in ("stop", "budget") and seen:  # it chose an end token
                end = max(vocabulary.eos_token_ids, key=seen[0].__getitem__)
                steps.append(_step(seen.popleft(), end, matcher, vocabulary))
            yield piece, steps


def summary(steps: Sequence[Step]) -> str:
    overruled = sum(step.is_overruled for step in steps)
    removed = sum(step.removed for step in steps) / len(steps)
    return (
        f"The grammar overruled the model at {overruled} of {len(steps)} steps, and removed "
        f"{removed:.0%} of its probability on average."
    )


def _softmax(logits: NDArray[np.float32], size: int) -> NDArray[np.float64]:
    """The probabilities, padded with zeros where the logits are narrower than the vocabulary."""
    weights = np.exp(logits.astype(np.float64) - logits.max())
    return np.pad(weights / weights.sum(), (0, max(size - len(weights), 0)))


def _step(
    chances: NDArray[np.float64], token: int, matcher: Matcher, vocabulary: Vocabulary
) -> Step:
    is_removed = np.ones(len(chances), bool)
    is_removed[matcher.allowed_tokens()] = False
    matcher.advance(token)
    wanted = int(chances.argmax())
    return Step(
        _name(token, vocabulary),
        float(chances[token]),
        _name(wanted, vocabulary),
        float(chances[wanted]),
        float(chances[is_removed].sum()),
        bool(is_removed[wanted]),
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
