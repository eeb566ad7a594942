"""Turns logits into the next token: the engine's penalties, the mask, and then sampling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from transformers_cfg._errors import warn
from transformers_cfg._masks.bitmasks import ALL_BANNED, Bitmask, mask_scores, word_count
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._runtime.scores import largest
from transformers_cfg._runtime.stepper import EngineSettings, Logits

_LARGE = 1e30  # float32 holds this, even when it is divided by the coldest temperature


class Chooser:
    """The sampling options of one call, applied to the logits of one position at a time."""

    def __init__(self, sampling: Sampling, settings: EngineSettings) -> None:
        if sampling.do_sample and sampling.seed is None:
            sampling = replace(sampling, seed=settings.draw_seed())
        self.sampling, self.settings = sampling, settings
        self._has_warned = False

    def generator(self, output: Output) -> np.random.Generator:
        """The random numbers of one output, so that its text does not depend on its batch."""
        return np.random.default_rng(self.sampling.seed_for(output.index))

    def mask(self, state: SequenceState, logits: Logits) -> Bitmask:
        mask = np.empty(word_count(max(len(logits), self.settings.width)), np.int32)
        state.fill_bitmask(mask)
        return mask

    def scores(
        self, output: Output, tokens: Sequence[int], logits: Logits, mask: Bitmask
    ) -> Logits:
        """The scores to choose by, with minus infinity for each token that is ruled out."""
        return self.settings.adjust(output, tokens, logits, partial(self._narrow, mask))

    def choose(self, scores: Logits, generator: np.random.Generator) -> int:
        if not self.sampling.do_sample:
            return int(scores.argmax())
        tokens = np.flatnonzero(scores > -np.inf)
        totals = np.exp(scores[tokens] - scores.max()).cumsum(dtype=np.float64)
        return int(tokens[totals.searchsorted(generator.random() * totals[-1], "right")])

    def _narrow(self, mask: Bitmask, scores: Logits) -> Logits:
        scores, is_overruled = mask_scores(scores, mask)
        if is_overruled and not self._has_warned:
            self._has_warned = True
            warn(ALL_BANNED)
        sampling, best = self.sampling, scores.max()
        if np.isnan(best):
            raise RuntimeError("the model's logits are NaN; load it with a wider floating type")
        if not sampling.do_sample:
            return scores
        if abs(best) > _LARGE:  # such as an infinite bias: only the best tokens have a chance
            scores = np.where(scores == best, np.float32(0), np.float32(-np.inf))
        with np.errstate(over="ignore"):
            scores /= np.float32(min(sampling.temperature, _LARGE))
        if not sampling.top_k and sampling.top_p == 1:
            return scores
        kept = _nucleus(scores, sampling.top_k, sampling.top_p)
        narrowed = np.full_like(scores, -np.inf)
        narrowed[kept] = scores[kept]
        return narrowed


def _nucleus(scores: Logits, top_k: int, top_p: float) -> np.ndarray:
    """The fewest of the `top_k` likeliest tokens that have `top_p` of their probability."""
    tokens = np.flatnonzero(scores > -np.inf)  # partitioning is slow among many equal values
    if top_k:
        tokens = tokens[largest(scores[tokens], top_k)]
    weights = np.exp(scores[tokens] - scores.max())
    total = weights.sum(dtype=np.float64)
    # The tokens under this bound have less than 1 - top_p together, so they need no sorting.
    heavy = np.flatnonzero(weights >= (1 - top_p) * total / len(tokens) / 2)
    order = heavy[np.argsort(-weights[heavy], kind="stable")]
    count = weights[order].cumsum(dtype=np.float64).searchsorted(top_p * total) + 1
    return tokens[order[:count]]
