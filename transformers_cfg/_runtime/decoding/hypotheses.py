"""What beam search and particles share: candidate texts that grow by a token in each pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import Score
from transformers_cfg._runtime.stepper import EngineSettings, Logits, Stepper

Self = TypeVar("Self", bound="Hypothesis")
Overrule = tuple[int, bytes]  # a place among the tokens, and what the model wanted there


@dataclass(frozen=True)
class Hypothesis:
    """A sequence of tokens that a search has reached."""

    state: SequenceState
    tokens: tuple[int, ...] = ()
    scores: tuple[Score, ...] = ()  # if the caller wants them
    parent: int = 0  # the row that it continues
    text: bytes = b""
    is_finished: bool = False

    @staticmethod
    def most_tokens(output: Output) -> int:
        return output.max_new_tokens

    def overrule(self, wanted: int, output: Output) -> Overrule:
        """The record that the budget removed the token which the model wanted next."""
        return len(self.tokens), output.spell(wanted, self.tokens)

    def write_to(self, output: Output, overrules: Iterable[Overrule]) -> None:
        output.verdicts = dict.fromkeys(range(len(self.tokens))) | dict(overrules)
        output.add(self.tokens, self.scores)

    def extend(
        self: Self,
        row: int,
        token: int,
        scores: list[Score],
        output: Output,
        settings: EngineSettings,
    ) -> Self:
        """This hypothesis, which is in that row, with one more token."""
        state, tokens, text = self.state.fork(), (*self.tokens, token), self.text
        state.advance(token)
        is_finished = token in output.vocabulary.eos_token_ids
        if not is_finished:
            text, has_stop = before_stop(text + output.spell(token, self.tokens), output)
            is_finished = (
                has_stop
                or len(tokens) == self.most_tokens(output)
                or settings.should_stop(output, tokens)
            )
        return replace(
            self,
            state=state,
            tokens=tokens,
            scores=(*self.scores, *scores),
            parent=row,
            text=text,
            is_finished=is_finished,
        )


def before_stop(text: bytes, output: Output) -> tuple[bytes, bool]:
    """The text before the output's first stop string, and whether it has one."""
    places = [place for stop in output.stop if (place := text.find(stop.encode())) >= 0]
    return text[: min(places, default=None)], bool(places)


class Search(Protocol):
    """A search for the text of `output`. Each of `beams` is a row. With none, it is over."""

    output: Output

    @property
    def beams(self) -> Sequence[Hypothesis]: ...

    def step(self, logits: Logits) -> None: ...


def run_searches(stepper: Stepper, searches: Sequence[Search], on_step: Callable[[], None]) -> None:
    """Runs the searches together until all are over."""
    stepper.start([search.output for search in searches])
    while True:
        on_step()
        tokens = [list(beam.tokens[-1:]) for search in searches for beam in search.beams]
        logits = np.concatenate(stepper.append(tokens, [1] * len(tokens)))
        parents, first = [], 0
        for search in searches:
            if count := len(search.beams):
                search.step(logits[first : first + count])
                parents += [first + beam.parent for beam in search.beams]
                first += count
        if not parents:
            return
        stepper.select(parents)
