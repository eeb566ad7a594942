"""Sequential Monte Carlo: a draw from the model's distribution, given that the text is valid.

Masking renormalizes each step by itself, so a text loses nothing for the probability that the
masks took from it. Here several texts, the particles, are sampled under the mask, and each is
weighted by the probabilities that its masks left. When the weights grow uneven, the particles are
resampled. At the end, one is drawn by its weight.

Particles with the same tokens share a row, so they cost little where the model is sure.
"""

from __future__ import annotations

import codecs
import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import Distribution
from transformers_cfg._runtime.stepper import Logits

from .choosing import Chooser
from .hypotheses import Hypothesis

# A ban of every allowed token is overruled, as in the other loops. This is its log-probability.
_OVERRULED = -1e9


@dataclass(frozen=True)
class Particle(Hypothesis):
    potential: float = 0.0  # the logarithm of the weight that the user's check gave its text


class ParticleFilter:
    """The particles of one output. `beams` has those that are unfinished, without repeats."""

    def __init__(self, output: Output, request: Request, chooser: Chooser) -> None:
        self.output = output
        self.beams = [Particle(output.start(chooser.settings.width))]
        self._chooser, self._check = chooser, request.check
        self._generator = chooser.generator(output)
        self._particles = self.beams * (request.sampling.num_particles or 1)
        self._log_weights = np.zeros(len(self._particles))
        self._last_rejected: tuple[str, ValueError | None] = "", None

    def step(self, logits: Logits) -> None:
        """Gives each unfinished particle a token. When all are finished, so is the output."""
        for row in range(len(self.beams)):
            self._advance(row, logits[row])
        weights = self._weights()
        if 1 / (weights @ weights) < len(weights) / 2:  # the effective sample size
            self._resample(weights)
        self.beams = list({id(p): p for p in self._particles if not p.is_finished}.values())
        if not self.beams:
            drawn = self._particles[self._generator.choice(len(weights), p=self._weights())]
            self.output.add(drawn.tokens, drawn.scores)

    def _advance(self, row: int, logits: Logits) -> None:
        """Samples the next token for each particle in this row."""
        output, chooser, parent = self.output, self._chooser, self.beams[row]
        mask = chooser.mask(parent.state, logits)
        scores, allowed = chooser.weighed_scores(output, parent.tokens, logits, mask)
        own = None if output.logprobs is None else Distribution(logits, mask, output.logprobs)
        children: dict[int, Particle] = {}
        for place, particle in enumerate(self._particles):
            if particle is not parent:
                continue
            token = chooser.choose(scores, self._generator)
            if token not in children:
                scored = [own.score(token)] if own else []
                child = parent.extend(row, token, scored, output, chooser.settings)
                children[token] = self._checked(child)
            self._particles[place] = child = children[token]
            self._log_weights[place] += (
                max(allowed, _OVERRULED) + child.potential - parent.potential
            )

    def _checked(self, particle: Particle) -> Particle:
        if self._check is None:
            return particle
        # Like the output, this leaves out half a character at the end.
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(particle.text)
        try:
            weight, reason = self._check(text, particle.is_finished), None
        except ValueError as error:
            weight, reason = 0, error
        if not isinstance(weight, (Real, np.bool_)) or not 0 <= float(weight) < math.inf:
            raise TypeError(
                f"check returned {weight!r:.60} for the text {text!r:.60}; it must return True, "
                "False or a weight from 0 up"
            )
        if weight:
            return replace(particle, potential=math.log(weight))
        self._last_rejected = text, reason
        return replace(particle, potential=-math.inf, is_finished=True)

    def _weights(self) -> np.ndarray:
        best = self._log_weights.max()
        if best == -np.inf:
            text, reason = self._last_rejected
            raise ValueError(
                f"check has ended all {len(self._particles)} particles of completion "
                f"{self.output.index}, the last with the text {text!r:.200}; raise num_particles "
                "or the temperature, or put the rule in the grammar or the prompt"
            ) from reason
        weights: np.ndarray = np.exp(self._log_weights - best)
        weights /= weights.sum()
        return weights

    def _resample(self, weights: np.ndarray) -> None:
        """Systematic resampling: each particle gets its expected number of copies, rounded."""
        count, totals = len(weights), weights.cumsum()
        marks = (np.arange(count) + self._generator.random()) / count * totals[-1]
        self._particles = [self._particles[place] for place in totals.searchsorted(marks, "right")]
        self._log_weights[:] = 0
