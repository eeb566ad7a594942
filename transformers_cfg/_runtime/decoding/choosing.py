"""Turns logits into the next token: the engine's penalties, the mask, and then sampling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from transformers_cfg._errors import warn
from transformers_cfg._masks.bitmasks import ALL_BANNED, Bitmask, mask_scores, unpack, word_count
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._runtime.scores import largest, log_softmax, log_sum
from transformers_cfg._runtime.stepper import EngineSettings, Logits

_LARGE = 1e30  # float32 holds this, even when it is divided by the coldest temperature
_NAN = "the model's logits are NaN; load it with a wider floating type"


class Chooser:
    """The sampling options of one call, applied to the logits of one position at a time."""

    def __init__(self, sampling: Sampling, settings: EngineSettings) -> None:
        if sampling.do_sample and sampling.seed is None:
            sampling = replace(sampling, seed=settings.draw_seed())
        self.sampling, self.settings = sampling, settings
        self._temperature = min(sampling.temperature, _LARGE)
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

    def weighed_scores(
        self, output: Output, tokens: Sequence[int], logits: Logits, mask: Bitmask
    ) -> tuple[Logits, float]:
        """The same, and the log-probability of all that the mask allows, at the temperature."""
        weight = 0.0

        def narrow(scores: Logits) -> Logits:
            nonlocal weight
            allowed = self._logprobs(scores)[unpack(mask)[: len(scores)]]
            weight = log_sum(allowed)
            return self._narrow(mask, scores)

        return self.settings.adjust(output, tokens, logits, narrow), weight

    def logprobs_of(
        self, wanted: list[int], output: Output, tokens: Sequence[int], logits: Logits
    ) -> Logits:
        """The log-probabilities of the `wanted` tokens alone, which are not renormalized."""

        def keep(scores: Logits) -> Logits:
            kept = np.full_like(scores, -np.inf)
            kept[wanted] = self._logprobs(scores)[wanted]
            return kept

        return self.settings.adjust(output, tokens, logits, keep)

    def truncate(self, scores: Logits) -> Logits:
        """The scores with minus infinity for all that top-k and top-p leave out."""
        top_k, top_p = self.sampling.top_k, self.sampling.top_p
        if (not top_k and top_p == 1) or scores.max() == -np.inf:
            return scores
        kept = _nucleus(scores, top_k, top_p)
        narrowed = np.full_like(scores, -np.inf)
        narrowed[kept] = scores[kept]
        return narrowed

    def choose(self, scores: Logits, generator: np.random.Generator) -> int:
        if not self.sampling.do_sample:
            return int(scores.argmax())
        tokens = np.flatnonzero(scores > -np.inf)
        totals = np.exp(scores[tokens] - scores.max()).cumsum(dtype=np.float64)
        return int(tokens[totals.searchsorted(generator.random() * totals[-1], "right")])

    def _logprobs(self, scores: Logits) -> Logits:
        if np.isnan(scores.max()):
            raise RuntimeError(_NAN)
        # The bounds keep a ban or an infinite bias from making everything NaN.
        return log_softmax(scores.clip(-_LARGE, _LARGE) / np.float32(self._temperature))

    def _narrow(self, mask: Bitmask, scores: Logits) -> Logits:
        scores, is_overruled = mask_scores(scores, mask)
        if is_overruled and not self._has_warned:
            self._has_warned = True
            warn(ALL_BANNED)
        sampling, best = self.sampling, scores.max()
        if np.isnan(best):
            raise RuntimeError(_NAN)
        if not sampling.do_sample:
            return scores
        if abs(best) > _LARGE:  # such as an infinite bias: only the best tokens have a chance
            scores = np.where(scores == best, np.float32(0), np.float32(-np.inf))
        with np.errstate(over="ignore"):
            scores /= np.float32(self._temperature)
        return self.truncate(scores)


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
