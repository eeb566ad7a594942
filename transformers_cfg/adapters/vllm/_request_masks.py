"""The masks of one request to an engine's server."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from transformers_cfg._masks import bitmasks as _bitmasks
from transformers_cfg._masks.bitmasks import Bitmask
from transformers_cfg._masks.matcher import BudgetTooSmall, Matcher
from transformers_cfg._tokens.vocabulary import Vocabulary

from ._requests import read_request


class RequestMasks:
    """The masks of one request, in a worker that serves many and would die of an exception.

    So nothing here raises. After a fault, or a token that was not allowed, only end tokens are.
    """

    _matcher: Matcher | None
    _length: int

    def __init__(self, arguments: Mapping[str, Any], vocabulary: Vocabulary, budget: int) -> None:
        self._ends = _bitmasks.pack(vocabulary.eos_token_ids)
        self._start: Matcher | None = None
        with _logging_faults():
            grammar, plans = read_request(arguments)
            assert grammar is not None
            try:
                self._start = Matcher(grammar, vocabulary, max_new_tokens=budget if plans else None)
            except BudgetTooSmall:  # the engine will say that the text was cut for length
                self._start = Matcher(grammar, vocabulary)
        self._restart()

    def resume_at(self, output_length: int) -> int:
        """How much of an output of this length has been read already."""
        if output_length < self._length:
            self._restart()
        return self._length

    def read(self, tokens: Sequence[int]) -> None:
        self._length += len(tokens)
        matcher, self._matcher = self._matcher, None
        with _logging_faults():
            if matcher and all(map(matcher.advance, tokens)):
                self._matcher = matcher

    def fill(self, masks: Bitmask, drafts: Sequence[int] = ()) -> None:
        """The first row is for the tokens read; each further row, for one more draft token."""
        filled = 0
        with _logging_faults():
            if matcher := self._matcher and (self._matcher.fork() if drafts else self._matcher):
                matcher.fill_bitmask(masks[0])
                filled = 1
                # The engine rejects a draft that was masked, and with it all later rows.
                for _ in takewhile(matcher.advance, drafts):
                    matcher.fill_bitmask(masks[filled])
                    filled += 1
        for mask in masks[filled:]:
            _bitmasks.fill(mask, self._ends)

    def _restart(self) -> None:
        self._matcher = self._start and self._start.fork()
        self._length = 0


@contextmanager
def _logging_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger("transformers_cfg").error("ending a request, unfinished: %s", error)
