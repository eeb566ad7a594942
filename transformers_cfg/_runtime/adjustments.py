"""OpenAI's and vLLM's sampling parameters, which the shared loops apply for every engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .stepper import Logits


@dataclass(frozen=True)
class Adjustments:
    """Changes to the model's scores. The names are those of a request to the server."""

    logit_bias: Mapping[int, float] = field(default_factory=dict)
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    min_p: float = 0.0

    @property
    def given(self) -> list[str]:
        """The names of those that change anything."""
        neutral = vars(Adjustments())
        return [name for name, value in vars(self).items() if value != neutral[name]]

    def penalize(self, prompt: Sequence[int], tokens: Sequence[int], scores: Logits) -> Logits:
        """The scores for the token after `tokens`. Only `repetition_penalty` sees the prompt."""
        is_counted = self.frequency_penalty or self.presence_penalty
        if not (self.logit_bias or self.repetition_penalty != 1 or is_counted):
            return scores
        scores, width = scores.copy(), len(scores)  # which may be less than the vocabulary's
        for token, bias in self.logit_bias.items():
            if token < width:
                scores[token] += bias
        if (factor := self.repetition_penalty) != 1:
            seen = [token for token in {*prompt, *tokens} if token < width]
            scores[seen] *= np.where(scores[seen] < 0, factor, 1 / factor)
        if is_counted:
            counts = np.bincount(np.array(tokens, np.intp), minlength=width)[:width]
            scores -= self.frequency_penalty * counts + self.presence_penalty * (counts > 0)
        return scores

    def cut_off(self, scores: Logits) -> Logits:
        """The scores without the tokens that have under `min_p` of the best one's probability."""
        if not self.min_p:
            return scores
        return np.where(scores < scores.max() + math.log(self.min_p), np.float32(-np.inf), scores)
