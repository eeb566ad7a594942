"""Sequential Monte Carlo: a draw from the model's distribution, given that the text is valid.

Masking renormalizes each step by itself, so a text loses nothing for the probability that the
masks took from it. Here several texts, the particles, are sampled under the mask, and each is
weighted by the probabilities that its masks left. When the weights grow uneven, the particles are
resampled. At the end, one is drawn by its weight.

Particles with the same tokens share a row, so they cost little where the model is sure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from transformers_cfg._masks.bitmasks import unpack
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.output_text import OutputText
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import Distribution, log_sum
from transformers_cfg._runtime.stepper import Logits

from .choosing import Chooser
from .hypotheses import Hypothesis, Overrule


@dataclass(frozen=True)
class Particle(Hypothesis):
    potential: float = 0.0  # the logarithm of the weight that the user's check gave its text

    @staticmethod
    def most_tokens(output: Output) -> int:
        """A text that fills its budget takes one more step, or its end would cost it nothing."""
        return output.max_new_tokens + bool(output.budget and not output.fills_context)


class ParticleFilter:
    """The particles of one output. `beams` has those that are unfinished, without repeats."""

    def __init__(self, output: Output, request: Request, chooser: Chooser) -> None:
        self.output = output
        self.beams = [Particle(output.start(chooser.settings.width))]
        self._chooser, self._check = chooser, request.check
        self._generator = chooser.generator(output)
        self._particles = self.beams * (request.sampling.num_particles or 1)
        self._log_weights = np.zeros(len(self._particles))
        # Particles with the same tokens are one object, but may have been overruled differently.
        self._overrules: list[tuple[Overrule, ...]] = [()] * len(self._particles)
        self._last_rejected: tuple[str, ValueError | None] = "", None

    def step(self, logits: Logits) -> None:
        """Gives each unfinished particle a token. When all are finished, so is the output."""
        for row in range(len(self.beams)):
            self._advance(row, logits[row])
        self._check_survivors()
        self._resample()
        self.beams = list({id(p): p for p in self._particles if not p.is_finished}.values())
        if not self.beams:
            shares = np.exp(self._log_weights - log_sum(self._log_weights))
            drawn = self._generator.choice(len(shares), p=shares / shares.sum())
            self._particles[drawn].write_to(self.output, self._overrules[drawn])

    def _advance(self, row: int, logits: Logits) -> None:
        """Samples the next token for each particle in this row."""
        output, chooser, parent = self.output, self._chooser, self.beams[row]
        position = chooser.position(output, parent.tokens, parent.state, logits)
        mask = position.mask
        logprobs = chooser.logprobs(output, parent.tokens, logits)
        allowed = log_sum(logprobs[unpack(mask)[: len(logprobs)]])
        own = None if output.logprobs is None else Distribution(logits, mask, output.logprobs)
        children: dict[int, Particle] = {}
        for place, particle in enumerate(self._particles):
            if particle is not parent:
                continue
            token, wanted = position.choose(self._generator)
            if token != wanted:
                self._overrules[place] += (parent.overrule(wanted, output),)
            if token not in children:
                scored = [own.score(token)] if own else []
                child = parent.extend(row, token, scored, output, chooser.settings)
                children[token] = self._checked(child)
            self._particles[place] = child = children[token]
            self._log_weights[place] += allowed + child.potential - parent.potential

    def _checked(self, particle: Particle) -> Particle:
        if self._check is None:
            return particle
        shown = OutputText(() if particle.is_finished else self.output.stop)
        text = shown.add(particle.text)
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

    def _check_survivors(self) -> None:
        if self._log_weights.max() == -np.inf:
            text, reason = self._last_rejected
            raise ValueError(
                f"check has ended all {len(self._particles)} particles of completion "
                f"{self.output.index}, the last with the text {text!r:.200}; raise num_particles "
                "or the temperature, or put the rule in the grammar or the prompt"
            ) from reason

    def _resample(self) -> None:
        """Systematic resampling: each particle gets its expected number of copies, rounded.

        A finished text stays out of it. The others have yet to pay for their ends, so they would
        crowd it out.
        """
        is_open = [not particle.is_finished for particle in self._particles]
        places = np.flatnonzero(is_open | (self._log_weights == -np.inf))
        count, total = len(places), log_sum(self._log_weights[places])
        if total == -np.inf:
            return
        shares = np.exp(self._log_weights[places] - total)
        if 1 / (shares @ shares) >= count / 2:  # the effective sample size
            return
        totals, before = shares.cumsum(), list(zip(self._particles, self._overrules, strict=True))
        marks = (np.arange(count) + self._generator.random()) / count * totals[-1]
        for place, parent in zip(places, places[totals.searchsorted(marks, "right")], strict=True):
            self._particles[place], self._overrules[place] = before[parent]
        self._log_weights[places] = total - math.log(count)
