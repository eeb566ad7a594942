"""`choose`: the probability of each of some answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from transformers_cfg._runtime.prompts import AnyPrompt, as_batch, encode_prompt, is_batch
from transformers_cfg._runtime.registry import backend_for
from transformers_cfg._runtime.sampling import whole_number

from .catalogue import Catalogue
from .search import score_all, score_best
from .tree_reader import TreeReader


@dataclass(frozen=True)
class Choice:
    """One answer of `choose`, with its `text`.

    `logprob` is the model's log-probability of that text and then an end token. `probability` is
    its share among the choices that were returned, after any calibration.

    >>> [choice] = choose(model, "The sky is", [" blue"])
    >>> choice.probability, choice.logprob < 0
    (1.0, True)
    """

    __module__ = "transformers_cfg"

    text: str
    probability: float
    logprob: float


def choose(
    model: Any,
    prompt: AnyPrompt | Sequence[AnyPrompt],
    choices: Iterable[str],
    *,
    tokenizer: Any = None,
    calibrate: AnyPrompt | Sequence[AnyPrompt] | None = None,
    top_k: int | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """A list with a `Choice` for each of `choices`, the likeliest first.

    Each is scored whole, so no first token commits the model to an answer that it finds unlikely.

    Args:
        model, tokenizer, chat_template_kwargs: As for `generate`.
        prompt: A text, chat messages or token ids. For a list of those, there is a list of results.
        choices: The possible answers, exactly as the model would write them.
        calibrate: The prompt with no content in it, such as "N/A" for the question, or several.
            Each choice's probability is divided by its mean probability after those.
        top_k: Returns only so many. Without `calibrate`, hopeless choices are then never scored.

    Raises:
        GrammarError: There are no choices, or the tokenizer cannot spell one.
        ValueError: The engine cannot give this model's logits, or the context is too short.

    >>> chat = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]
    >>> choose(model, chat, ["Rome", "Paris"])[0].text
    'Paris'
    """
    top_k = None if top_k is None else whole_number("top_k", top_k, 1)
    backend = backend_for(model, tokenizer)
    prompts, blanks = (
        [encode_prompt(backend, each, chat_template_kwargs or {}) for each in as_batch(given)]
        for given in (prompt, [] if calibrate is None else calibrate)
    )
    catalogue = Catalogue(choices, backend)
    if not prompts:
        return []
    results = []
    with closing(TreeReader(backend, [*prompts, *blanks], catalogue)) as reader:
        priors = [score_all(reader, blank, catalogue) for blank in blanks]
        for each in prompts:
            if top_k and top_k < len(catalogue.texts) and not priors:
                logprobs = score_best(reader, each, catalogue, top_k)
            else:
                logprobs = score_all(reader, each, catalogue)
            results.append(_ranked(logprobs, priors, top_k))
    return results if is_batch(prompt) else results[0]


def _ranked(
    logprobs: dict[str, float], priors: list[dict[str, float]], top_k: int | None
) -> list[Choice]:
    texts, scores = list(logprobs), np.array(list(logprobs.values()))
    if priors:
        # Their sum will do for their mean, since a common factor cancels.
        scores -= np.logaddexp.reduce([[prior[text] for text in texts] for prior in priors])
    if not np.isfinite(scores.max()):
        raise RuntimeError(
            "the model gives no probability to any choice, or to one after the prompt of calibrate"
        )
    best = np.argsort(-scores, kind="stable")[:top_k]
    shares = np.exp(scores[best] - np.logaddexp.reduce(scores[best]))
    return [
        Choice(texts[place], float(share), logprobs[texts[place]])
        for place, share in zip(best, shares, strict=True)
    ]
