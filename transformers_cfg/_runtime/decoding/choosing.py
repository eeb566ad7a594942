"""Turns logits into the next token: the engine's penalties, the mask, and then sampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from transformers_cfg._errors import warn
from transformers_cfg._masks.bitmasks import ALL_BANNED, Bitmask, contains, mask_scores, word_count
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._runtime.scores import largest, log_softmax
from transformers_cfg._runtime.stepper import EngineSettings, Logits
from transformers_cfg._threads import cached_property

# A log-probability below that of any real text. Where all texts are banned, the ban is overruled.
BANNED = -1e9
_LARGE = 1e30  # float32 holds this, even when it is divided by the coldest temperature
_NAN = "the model's logits are NaN; load it with a wider floating type"


class Chooser:
    """The sampling options of one call, applied to the logits of one position at a time."""

    def __init__(self, sampling: Sampling, settings: EngineSettings) -> None:
        if sampling.do_sample and sampling.seed is None:
            sampling = replace(sampling, seed=settings.draw_seed())
        self.sampling, self.settings = sampling, settings
        has_own_cutoffs = sampling.top_k > 0 or sampling.top_p < 1 or sampling.adjustments.min_p > 0
        self.has_cutoffs = has_own_cutoffs or (sampling.do_sample and settings.has_cutoffs)
        self._temperature = min(sampling.temperature, _LARGE)
        self._has_warned = False

    def generator(self, output: Output) -> np.random.Generator:
        """The random numbers of one output, so that its text does not depend on its batch."""
        return np.random.default_rng(self.sampling.seed_for(output.index))

    def _mask(self, state: SequenceState, logits: Logits) -> Bitmask:
        mask = np.empty(word_count(max(len(logits), self.settings.width)), np.int32)
        state.fill_bitmask(mask)
        return mask

    def scores(
        self, output: Output, tokens: Sequence[int], logits: Logits, mask: Bitmask
    ) -> Logits:
        """The scores to choose by, with minus infinity for each token that is ruled out."""
        scores = self._masked(self._penalize(output, tokens, logits), mask)
        return self.cut_off(output, tokens, scores)

    def position(
        self, output: Output, tokens: Sequence[int], state: SequenceState, logits: Logits
    ) -> Position:
        mask = self._mask(state, logits)
        wider = self._mask(state.without_budget(), logits) if state.is_narrowed else None
        return Position(self, lambda each: self.scores(output, tokens, logits, each), mask, wider)

    def logprobs(
        self, output: Output, tokens: Sequence[int], logits: Logits
    ) -> NDArray[np.float64]:
        """The distribution after the penalties and at the temperature, but before the mask.

        A token that the engine's options ban has `BANNED` plus the model's own log-probability.
        """
        scores = self._penalize(output, tokens, logits)
        logprobs = self._tempered(scores)
        if (banned := scores == -np.inf).any():
            logprobs[banned] = BANNED + self._tempered(logits)[banned]
        return logprobs

    def cut_off(self, output: Output, tokens: Sequence[int], scores: Logits) -> Logits:
        """The scores with minus infinity for all that top-k, top-p and their kin leave out."""
        top_k, top_p = self.sampling.top_k, self.sampling.top_p
        if top_k or top_p < 1:
            kept, whole = _nucleus(scores, top_k, top_p), scores
            scores = np.full_like(whole, -np.inf)
            scores[kept] = whole[kept]
        return self.settings.cut_off(output, tokens, self.sampling.adjustments.cut_off(scores))

    def choose(self, scores: Logits, generator: np.random.Generator) -> int:
        if not self.sampling.do_sample:
            return int(scores.argmax())
        tokens = np.flatnonzero(scores > -np.inf)
        totals = np.exp(scores[tokens] - scores.max()).cumsum(dtype=np.float64)
        return int(tokens[totals.searchsorted(generator.random() * totals[-1], "right")])

    def warn_of_bans(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(ALL_BANNED)

    def _penalize(self, output: Output, tokens: Sequence[int], logits: Logits) -> Logits:
        scores = self.settings.penalize(output, tokens, logits)
        return self.sampling.adjustments.penalize(output.prompt, tokens, scores)

    def _tempered(self, scores: Logits) -> NDArray[np.float64]:
        if np.isnan(scores.max()):
            raise RuntimeError(_NAN)
        # The bounds keep a ban or an infinite bias from making everything NaN.
        bounded = scores.clip(-_LARGE, _LARGE) / np.float32(self._temperature)
        return log_softmax(bounded).astype(np.float64)

    def _masked(self, scores: Logits, mask: Bitmask) -> Logits:
        scores, is_overruled = mask_scores(scores, mask)
        if is_overruled:
            self.warn_of_bans()
        sampling, best = self.sampling, scores.max()
        if np.isnan(best):
            raise RuntimeError(_NAN)
        if not sampling.do_sample:
            return scores
        if abs(best) > _LARGE:  # such as an infinite bias: only the best tokens have a chance
            scores = np.where(scores == best, np.float32(0), np.float32(-np.inf))
        with np.errstate(over="ignore"):
            scores /= np.float32(self._temperature)
        return scores


@dataclass
class Position:
    """The choice of one token. `wider` is the grammar's own mask, if the budget narrowed it."""

    chooser: Chooser
    scores_under: Callable[[Bitmask], Logits]
    mask: Bitmask
    wider: Bitmask | None

    @cached_property
    def scores(self) -> Logits:
        return self.scores_under(self.mask)

    @cached_property
    def scores_without_budget(self) -> Logits:
        return self.scores if self.wider is None else self.scores_under(self.wider)

    def choose(self, generator: np.random.Generator) -> tuple[int, int]:
        """The token, and the one that the model wanted. They differ if the budget overrules it.

        This is rejection sampling, so a text that is never overruled is the one that the same seed
        gives with no budget.
        """
        wanted = self.chooser.choose(self.scores_without_budget, generator)
        if contains(self.mask, wanted):
            return wanted, wanted
        return self.chooser.choose(self.scores, generator), wanted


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
