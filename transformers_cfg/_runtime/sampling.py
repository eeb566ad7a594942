"""The decoding options that mean the same on every engine."""

from __future__ import annotations

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from .adjustments import Adjustments

COLDEST = 1e-5  # below this temperature, decoding is greedy: the logits would overflow
_SEEDS = 2**32 - 1  # llama.cpp has 32 bits, and takes their last value to mean "any seed"
_BEAM_OPTIONS = ("length_penalty", "early_stopping")


@dataclass(frozen=True)
class Sampling:
    """The options that choose tokens. Temperature applies first, then top-k, then top-p."""

    do_sample: bool
    temperature: float
    top_k: int  # 0 for all tokens
    top_p: float
    seed: int | None
    num_beams: int
    num_return_sequences: int
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    num_particles: int | None = None
    adjustments: Adjustments = field(default_factory=Adjustments)  # only for the shared loops

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Sampling:
        """Checks the common options, and removes them. None stands for an option's default."""
        temperature = _real(options, "temperature", math.inf)
        top_k = _whole(options, "top_k", 0)
        top_p = _real(options, "top_p", 1)
        seed = _whole(options, "seed", -math.inf)
        beams = _whole(options, "num_beams", 1) or 1
        sequences = _whole(options, "num_return_sequences", 1) or 1
        particles = _whole(options, "num_particles", 1)
        do_sample = options.pop("do_sample", None)
        if do_sample is None:
            do_sample = (temperature, top_k, top_p, particles) != (None, None, None, None)
        do_sample = bool(do_sample) and (temperature is None or temperature >= COLDEST)

        if particles and (beams > 1 or not do_sample):
            other = "num_beams" if beams > 1 else "do_sample=False"
            if beams == 1 and temperature is not None and temperature < COLDEST:
                other = f"the temperature of {temperature:g}"
            raise ValueError(f"num_particles samples each text; leave out {other}")
        if sequences > beams and (beams > 1 or not do_sample):
            hint = "raise num_beams" if beams > 1 else "set do_sample=True, or num_beams"
            raise ValueError(f"this search cannot give {sequences} sequences for a prompt; {hint}")
        if not do_sample:
            return cls(False, 1.0, 0, 1.0, None, beams, sequences)
        if top_p == 0:  # engines disagree on whether that is one token or all of them
            top_k, top_p = 1, 1.0
        narrowing = temperature or 1.0, top_k or 0, top_p or 1.0
        return cls(True, *narrowing, seed, beams, sequences, num_particles=particles)

    def with_beam_options(self, options: dict[str, Any], defaults: Mapping[str, Any]) -> Sampling:
        """Checks the options of a beam search, and removes them."""
        given = {name: options.pop(name, None) for name in _BEAM_OPTIONS}
        penalty, early = (
            next(v for v in (given[name], defaults.get(name), getattr(self, name)) if v is not None)
            for name in _BEAM_OPTIONS
        )
        if not isinstance(penalty, Real) or not math.isfinite(penalty):
            raise ValueError(f"length_penalty must be a number, not {penalty!r}")
        if not isinstance(early, bool) and early != "never":
            raise ValueError(f'early_stopping must be True, False or "never", not {early!r}')
        return replace(self, length_penalty=float(penalty), early_stopping=early)

    @property
    def beam_rows(self) -> int:
        """The most rows that a beam search has for one prompt: some more, if it lacks answers."""
        return self.num_beams + 2 * (self.num_return_sequences - 1)

    def seed_for(self, index: int) -> int:
        """A seed for one output: its own, so that the outputs of one prompt differ."""
        return seed_for(self.seed, index)


def seed_for(seed: int | None, index: int) -> int:
    return secrets.randbelow(_SEEDS) if seed is None else (seed + index * 0x9E3779B1) % _SEEDS


def whole_number(name: str, value: Any, least: float) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        limit = f" from {least} up" if least > -math.inf else ""
        raise ValueError(f"{name} must be a whole number{limit}, not {value!r}")
    return int(value)


def _whole(options: dict[str, Any], name: str, least: float) -> int | None:
    value = options.pop(name, None)
    return None if value is None else whole_number(name, value, least)


def _real(options: dict[str, Any], name: str, most: float) -> float | None:
    value = options.pop(name, None)
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 <= float(value) <= most or math.isinf(value):
        limit = "up" if math.isinf(most) else f"to {most}"
        raise ValueError(f"{name} must be a number from 0 {limit}, not {value!r}")
    return float(value)
