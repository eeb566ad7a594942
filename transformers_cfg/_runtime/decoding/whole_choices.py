"""`score_choices`: decides a finite choice by the probabilities of its whole alternatives.

No text is likelier than its first tokens, so the search is by branch and bound. Where the model
agrees with the grammar, it reads only the favourite, which it would have had to read anyway.
Sampling adds Gumbel noise to each score beforehand, and then searches in the same way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import log_sum
from transformers_cfg._runtime.stepper import Logits, Path

from .alternatives import Alternative, Speller
from .choosing import BANNED, Chooser
from .lookahead import Lookahead


@dataclass
class _Candidate:
    """An alternative with its score so far."""

    path: Path
    last: tuple[int, ...]
    read: int = 0  # how many of its tokens `logprob` counts
    logprob: float = 0.0
    last_logprobs: NDArray[np.float64] = field(init=False)

    @property
    def is_scored(self) -> bool:
        return self.read > len(self.path)

    def count_next(self, logprobs: NDArray[np.float64]) -> None:
        self.last_logprobs = logprobs[list(self.path[self.read : self.read + 1] or self.last)]
        self.logprob += log_sum(self.last_logprobs)
        self.read += 1


class ChoiceScorer:
    """The scorer for one output, whose row is in `lookahead`. `encode` is the model's tokenizer."""

    def __init__(
        self,
        output: Output,
        lookahead: Lookahead,
        chooser: Chooser,
        encode: Callable[[str], list[int]],
    ) -> None:
        self._output, self._lookahead, self._chooser = output, lookahead, chooser
        self._speller = Speller(output, encode)

    def decide(
        self,
        state: SequenceState,
        favourite: int,
        wanted: int,
        logits: Logits,
        generator: np.random.Generator,
    ) -> list[int]:
        """The tokens of the winning alternative, or none if there is no finite choice here.

        `logits` are those for the next token. `favourite` is the one that masking would take, and
        `wanted` is the one that it would take with no budget.
        """
        output, speller = self._output, self._speller
        alternatives = speller.alternatives(state.without_budget(), wanted, is_cut_at_limit=True)
        winner = self._best_of(alternatives, logits, generator)
        if not winner:
            return []
        fits = len(output.tokens) + len(winner) < output.max_new_tokens and state.allows(winner)
        if output.budget and not fits:
            fitting = speller.alternatives(state, favourite)
            if not any(list(path) == winner[:-1] and winner[-1] in last for path, last in fitting):
                texts = (output.spell(t, output.tokens + winner[:n]) for n, t in enumerate(winner))
                output.verdicts[len(output.tokens)] = b"".join(texts)
                return self._best_of(fitting, logits, generator)
        output.judge(output.tokens, None)
        return winner

    def _best_of(
        self, alternatives: list[Alternative], logits: Logits, generator: np.random.Generator
    ) -> list[int]:
        candidates = [_Candidate(*each) for each in alternatives]
        if len(candidates) < 2:
            return []
        self._count(candidates, [((), logits)])
        winner = self._search(candidates, generator)
        if winner.logprob <= BANNED:
            self._chooser.warn_of_bans()
        last = self._chooser.choose(self._cut_off(winner.last_logprobs), generator)
        return [*winner.path, winner.last[last]]

    def _search(self, candidates: list[_Candidate], generator: np.random.Generator) -> _Candidate:
        noise = np.zeros(len(candidates))
        if self._chooser.sampling.do_sample:
            noise = generator.gumbel(size=len(candidates))
        if self._chooser.has_cutoffs:
            self._read([each for each in candidates if not each.is_scored], candidates)
            kept = self._cut_off(np.array([each.logprob for each in candidates]))
            noise[kept == -np.inf] = -np.inf
        while True:
            bounds = noise + [each.logprob for each in candidates]
            ranked = [candidates[int(place)] for place in np.argsort(-bounds, kind="stable")]
            scored = next((rank for rank, each in enumerate(ranked) if each.is_scored), None)
            if scored == 0:
                return ranked[0]
            # A tree reads all rivals of the best whole score in one pass.
            self._read(ranked[: scored if scored and self._lookahead.takes_trees else 1], ranked)

    def _cut_off(self, logprobs: NDArray[np.float64]) -> Logits:
        scores = (logprobs - logprobs.max()).astype(np.float32)
        return self._chooser.cut_off(self._output, self._output.tokens, scores)

    def _read(self, wanted: list[_Candidate], candidates: list[_Candidate]) -> None:
        """Scores the wanted candidates, and the others as far as they have the same tokens."""
        base, lookahead = tuple(self._output.tokens), self._lookahead
        if len(wanted) > 1 and lookahead.takes_trees:
            self._count(candidates, lookahead.logits_over(base, [each.path for each in wanted]))
            return
        for each in wanted:
            prefixes = [each.path[:length] for length in range(each.read, len(each.path) + 1)]
            logits = lookahead.logits_along(base + each.path, len(prefixes))
            self._count(candidates, zip(prefixes, logits, strict=True))

    def _count(self, candidates: list[_Candidate], nodes: Iterable[tuple[Path, Logits]]) -> None:
        """Adds the next token after each path to the scores of the candidates that wait there."""
        waiting: dict[Path, list[_Candidate]] = defaultdict(list)

        def wait(some: list[_Candidate]) -> None:
            for each in some:
                if not each.is_scored:
                    waiting[each.path[: each.read]].append(each)

        wait(candidates)
        for path, logits in nodes:
            if here := waiting.pop(path, None):
                tokens = [*self._output.tokens, *path]
                logprobs = self._chooser.logprobs(self._output, tokens, logits)
                for each in here:
                    each.count_next(logprobs)
                wait(here)
