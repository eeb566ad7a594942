"""The masks of one request, in a vLLM worker."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from transformers_cfg._masks.bitmasks import Bitmask
from transformers_cfg._masks.matcher import BudgetTooSmall
from transformers_cfg._masks.sequence import SequenceState, fill_with_ends
from transformers_cfg._tokens.vocabulary import Vocabulary

from ._requests import read_request


class RequestMasks:
    """A `SequenceState` that never raises, since an exception would kill the whole worker.

    A fault is logged, and ends the request's text.
    """

    def __init__(self, arguments: Mapping[str, Any], vocabulary: Vocabulary, budget: int) -> None:
        self._vocabulary = vocabulary
        self._start = SequenceState(None, vocabulary.eos_token_ids)
        self._start.has_ended = True  # unless the grammar can be read
        with _logging_faults():
            grammar, uses_budget = read_request(arguments)
            assert grammar is not None
            try:
                self._start = SequenceState.start(
                    grammar, vocabulary, budget if uses_budget else None
                )
            except BudgetTooSmall:  # vLLM will say that the text was cut for length
                self._start = SequenceState.start(grammar, vocabulary)
        self._state = self._start.fork()

    @property
    def length(self) -> int:
        """How many tokens have been read."""
        return self._state.length

    def resume_at(self, output_length: int) -> int:
        """How much of an output of this length has been read already."""
        if output_length < self._state.length:
            self._state = self._start.fork()
        return self._state.length

    def read(self, tokens: Sequence[int]) -> None:
        state, length = self._state, self._state.length + len(tokens)
        with _logging_faults():
            for token in tokens:
                state.read(token)
            return
        state.has_ended, state.length = True, length  # after a fault

    def fill(self, masks: Bitmask, drafts: Sequence[int] = ()) -> None:
        """Fills a row for the tokens read, and then one more for each draft token."""
        width, filled = len(self._vocabulary), 0
        with _logging_faults():
            state = self._state.fork() if drafts else self._state
            state.fill_bitmask(masks[0], width)
            filled = 1
            # vLLM rejects a draft that was masked, and with it all later rows.
            for _ in takewhile(state.advance, drafts):
                state.fill_bitmask(masks[filled], width)
                filled += 1
        for mask in masks[filled:]:
            fill_with_ends(mask, self._vocabulary.eos_token_ids, width)


@contextmanager
def _logging_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger("transformers_cfg").error("ending a request, unfinished: %s", error)
