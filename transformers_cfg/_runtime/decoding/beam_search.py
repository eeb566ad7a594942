"""Beam search whose results are different answers.

Hypotheses are ranked as in transformers: by their log-probability under the model, over their
length to the power `length_penalty`. Those with the same answer count as one, and the likeliest
stands for them (hypothesis recombination).

That alone would not do, since the best few may all be on their way to the same answer, as "p",
"pos" and "positive" are. So the search looks at each hypothesis's outlook: its answer so far,
and then the text that the grammar forces. While the outlooks promise fewer answers than were asked
for, it keeps further hypotheses, which lead where no other does.

Forced text is spelled in the tokenizer's own tokens. A model that wanted "father" would otherwise
begin "field" with "f", and judge all that follows by a spelling that it has never seen.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, pairwise

import numpy as np

from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.bitmasks import contains
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import Distribution, Score, largest, log_softmax
from transformers_cfg._runtime.stepper import Logits, shared_length

from .choosing import Chooser, Position
from .hypotheses import Hypothesis, Overrule, before_stop

_END = b"\xff"  # no UTF-8 text has this byte
_STRING_OR_BLANKS = re.compile(rb'("(?:[^"\\]|\\.)*"?)|\s+', re.DOTALL)


@dataclass(frozen=True)
class Beam(Hypothesis):
    """A hypothesis with what a beam search ranks and recombines it by."""

    total: float = 0.0  # of the scores that its tokens were chosen by
    answer: bytes = b""  # the text without its layout
    outlook: bytes = b""  # the same for the text and what is forced after it
    forced: tuple[int, ...] = ()  # the tokens that come next
    overrules: tuple[Overrule, ...] = ()


class BeamSearch:
    """The search for one prompt. Each of `beams` is a row, and `step` gives them a token more."""

    def __init__(
        self,
        outputs: list[Output],
        request: Request,
        chooser: Chooser,
        encode: Callable[[str], list[int]],
    ) -> None:
        self.output = first = outputs[0]
        self._encode = None if request.forced_text is False else encode
        self.beams = [self._with_forced(Beam(first.start(chooser.settings.width)))]
        self._outputs, self._chooser, self._sampling = outputs, chooser, request.sampling
        self._generator = chooser.generator(first)
        # This many candidates fill the beams, even if each beam's end tokens are among them.
        self._shortlist = self._sampling.num_beams * (1 + len(first.vocabulary.eos_token_ids))
        grammar = first.constraint
        self._is_json = isinstance(grammar, Grammar) and definition_of(grammar).format == "schema"
        self._answers: dict[bytes, Beam] = {}  # the best finished hypothesis for each
        self._ranks: list[float] = []  # of all finished hypotheses, repeats included
        self._lost: list[Beam] = []  # candidates that would have led, but for the token budget

    def step(self, logits: Logits, scores: Logits | None = None) -> None:
        """Takes each beam's logits, and its log-probabilities if an engine has adjusted them.

        When the search is over, there are no beams left, and the outputs are finished.
        """
        totals, distributions, removed = [], [], []
        for row, beam in enumerate(self.beams):
            own = log_softmax(logits[row]) if scores is None else scores[row]
            position = self._chooser.position(self.output, beam.tokens, beam.state, own)
            mask, total = position.mask, position.scores + beam.total
            if position.wider is not None:
                removed += self._removed_favourite(row, position)
            if beam.forced and total[beam.forced[0]] > -np.inf:
                total[np.arange(len(total)) != beam.forced[0]] = -np.inf
            totals.append(total)
            if self.output.logprobs is not None:
                distributions.append(Distribution(logits[row], mask, self.output.logprobs))
        self._lost += [each for each in removed if each.total > max(map(np.max, totals))]
        self.beams = list(map(self._with_forced, self._next_beams(np.stack(totals), distributions)))
        if not self.beams or self._cannot_improve():
            self.finish()

    def finish(self) -> None:
        """Ends the search. If an engine gave up before any text was finished, the beams count."""
        best = sorted(self._answers.values() or self.beams, key=self._rank, reverse=True)
        for output, hypothesis in zip(self._outputs, cycle(best), strict=False):
            hypothesis.write_to(output, [*self._displaced(hypothesis), *hypothesis.overrules])
        self.beams = []

    def _removed_favourite(self, row: int, position: Position) -> list[Beam]:
        """The beam's best candidate if the budget has removed it. The beam then records that."""
        beam, scores = self.beams[row], position.scores_without_budget
        if contains(position.mask, wanted := int(scores.argmax())):
            return []
        overrule = beam.overrule(wanted, self.output)
        self.beams[row] = replace(beam, overrules=(*beam.overrules, overrule))
        tokens, total = (*beam.tokens, wanted), beam.total + float(scores[wanted])
        return [replace(beam, tokens=tokens, total=total)]

    def _displaced(self, result: Beam) -> Iterator[Overrule]:
        """Where a result left the path of a better candidate, which the budget then removed.

        Such a result may never have met the budget, and yet have won only because of it.
        """
        for lost in self._lost:
            if self._rank(lost) > self._rank(result):
                shared = shared_length(lost.tokens, result.tokens)
                yield shared, self.output.spell(lost.tokens[shared], lost.tokens[:shared])

    def _next_beams(self, totals: Logits, distributions: list[Distribution]) -> list[Beam]:
        sampling = self._sampling
        kept: dict[bytes, Beam] = {}
        skipped: set[int] = set()  # rows whose candidates all lead where a kept beam does
        children = self._children(totals, distributions, skipped)
        rank = 0
        for child in children:
            if child.is_finished:
                if rank < sampling.num_beams or self._lacks_answers(kept):
                    self._keep_finished(child)
                rank += 1
            elif child.answer not in kept:
                kept[child.answer] = child
                rank += 1
            if len(kept) == sampling.num_beams or rank == self._shortlist:
                break

        while len(kept) < sampling.beam_rows and self._lacks_answers(kept):
            outlooks = self._outlooks(kept)
            skipped.update(r for r, b in enumerate(self.beams) if b.outlook.startswith(outlooks))
            if not (new := next((c for c in children if not c.outlook.startswith(outlooks)), None)):
                break
            if new.is_finished:
                self._keep_finished(new)
            else:
                kept.setdefault(new.answer, new)
        return list(kept.values())

    def _children(
        self, totals: Logits, distributions: list[Distribution], skipped: set[int]
    ) -> Iterator[Beam]:
        """The beams with one more token, the best first."""
        favourites = totals.argmax(axis=1)
        for row, token in self._candidates(totals, skipped):
            scores = [distributions[row].score(token)] if distributions else []
            child = self._extend(row, token, float(totals[row, token]), scores)
            is_blank = self._is_json and child.answer == self.beams[row].answer
            # Layout is not searched: blanks are cheap, so the length penalty would heap them up.
            if child.is_finished or not is_blank or token == favourites[row]:
                yield child

    def _candidates(self, totals: Logits, skipped: set[int]) -> Iterator[tuple[int, int]]:
        """The rows and tokens that may come next, the best first."""
        count = self._shortlist
        if not self._sampling.do_sample:
            return _descending(totals, count, skipped)
        # Gumbel noise samples without replacement. As in transformers, the first `count` draws
        # are then sorted by their scores.
        drawn = _descending(totals + self._generator.gumbel(size=totals.shape), count, skipped)
        return chain(sorted(islice(drawn, count), key=lambda place: -totals[place]), drawn)

    def _extend(self, row: int, token: int, total: float, scores: list[Score]) -> Beam:
        child = self.beams[row].extend(row, token, scores, self.output, self._chooser.settings)
        ahead, ends = child.text, True
        if not child.is_finished:
            ahead, ends = before_stop(child.text + child.state.forced_text(), self.output)
        answer, outlook = self._without_layout(child.text), self._without_layout(ahead)
        forced = child.forced[1:] if child.forced[:1] == (token,) else ()
        outlook += _END * ends
        return replace(child, total=total, answer=answer, outlook=outlook, forced=forced)

    def _with_forced(self, beam: Beam) -> Beam:
        if beam.forced or not self._encode:
            return beam
        forced = beam.state.forced_tokens(self.output.context(beam.tokens), self._encode)
        return replace(beam, forced=tuple(forced))

    def _without_layout(self, text: bytes) -> bytes:
        return _STRING_OR_BLANKS.sub(rb"\1", text) if self._is_json else text

    def _keep_finished(self, hypothesis: Beam) -> None:
        self._ranks.append(self._rank(hypothesis))
        rival = self._answers.get(hypothesis.outlook, hypothesis)
        self._answers[hypothesis.outlook] = max(rival, hypothesis, key=self._rank)

    def _outlooks(self, kept: dict[bytes, Beam]) -> tuple[bytes, ...]:
        """Those of the finished hypotheses and the kept ones, sorted and without repeats."""
        return tuple(sorted({*self._answers, *(beam.outlook for beam in kept.values())}))

    def _lacks_answers(self, kept: dict[bytes, Beam]) -> bool:
        """Whether too few answers are in sight. An outlook that begins another does not count."""
        outlooks = self._outlooks(kept)
        nested = sum(later.startswith(earlier) for earlier, later in pairwise(outlooks))
        return len(outlooks) - nested < len(self._outputs)

    def _rank(self, hypothesis: Beam, length: int = 0) -> float:
        length = length or len(hypothesis.tokens) or 1
        return float(hypothesis.total / length**self._sampling.length_penalty)

    def _cannot_improve(self) -> bool:
        """Whether the best beam ranks below enough finished ones, as `early_stopping` has it."""
        sampling, wanted = self._sampling, len(self._outputs)
        if len(self._ranks) < sampling.num_beams or len(self._answers) < wanted:
            return False
        if sampling.early_stopping is True:
            return True
        worst = min(
            sorted(self._ranks)[-sampling.num_beams],
            sorted(map(self._rank, self._answers.values()))[-wanted],
        )
        may_grow = sampling.early_stopping == "never" and sampling.length_penalty > 0
        length = self.output.max_new_tokens if may_grow else 0
        return max(self._rank(beam, length) for beam in self.beams) <= worst


def _descending(values: np.ndarray, count: int, skipped: set[int]) -> Iterator[tuple[int, int]]:
    """The places of the finite values, the largest first, outside the rows that get `skipped`.

    Few are ever read, so they are sorted `count` at first, and then ever more at a time.
    """
    values = values.copy()
    while True:
        values[list(skipped)] = -np.inf
        places = np.flatnonzero(values > -np.inf)
        if not len(places):
            return
        best = places[largest(values.flat[places], count)]
        for place in best.tolist():
            row, token = divmod(place, values.shape[1])
            if row not in skipped:
                yield row, token
        values.flat[best] = -np.inf
        count *= 4
