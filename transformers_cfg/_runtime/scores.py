"""What the model itself thought of each token, before any mask, penalty or temperature."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transformers_cfg._masks.bitmasks import Bitmask, contains, unpack

from .stepper import Logits


class Score(NamedTuple):
    """One generated token in the model's distribution."""

    token: int
    logprob: float
    likeliest: dict[int, float]  # tokens with their log-probabilities, the likeliest first
    allowed: float  # the probability of all the tokens that the mask allowed
    is_overruled: bool  # the mask removed the likeliest token


class Distribution:
    """The model's distribution at one step, with its `count` likeliest tokens."""

    def __init__(self, logits: Logits, mask: Bitmask, count: int) -> None:
        self._logprobs = logprobs = log_softmax(logits)
        self._likeliest = {t: float(logprobs[t]) for t in largest(logprobs, count).tolist()}
        allowed = np.flatnonzero(unpack(mask)[: len(logprobs)])
        self._allowed = min(1.0, float(np.exp(logprobs[allowed], dtype=np.float64).sum()))
        self._is_overruled = not contains(mask, int(logprobs.argmax()))

    def score(self, token: int) -> Score:
        logprob = float(self._logprobs[token])
        return Score(token, logprob, self._likeliest, self._allowed, self._is_overruled)


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max()
    result: Logits = shifted - np.log(np.exp(shifted).sum())
    return result


def log_sum(logprobs: NDArray[np.floating]) -> float:
    """The logarithm of the sum of these probabilities."""
    best = float(logprobs.max(initial=-np.inf))
    return best + float(np.log(np.exp(logprobs - best).sum())) if best > -np.inf else best


def largest(values: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The indices of the `count` largest values, the largest first, and the lowest among equals."""
    if count < 1:
        return np.empty(0, np.intp)
    rest = max(0, len(values) - count)
    indices = np.flatnonzero(values >= np.partition(values, rest)[rest])
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
