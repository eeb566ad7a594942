"""The text of an output, as it is put together from the bytes of its tokens."""

import codecs
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate


class OutputText:
    """The text of an output: the very bytes that the grammar saw, which `decode` might tidy up.

    It holds back half a character, and what may be the start of a stop string.
    """

    def __init__(self, stop: Sequence[str]) -> None:
        self.stopped = False
        self._stop = stop
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.spellings: list[bytes] = []
        self._pieces: list[str] = []
        self._held = ""

    def add(self, spelling: bytes) -> str:
        """Takes a token's bytes, and returns the new text that no later token can change."""
        self.spellings.append(spelling)
        text = self._held + self._decoder.decode(spelling)
        places = [place for stop in self._stop if (place := text.find(stop)) >= 0]
        self.stopped = bool(places)
        end = min(places or (_start_of_partial(text, stop) for stop in self._stop), default=None)
        sure = text[:end]
        self._held = "" if self.stopped else text[len(sure) :]
        self._pieces.append(sure)
        return sure

    def rest(self) -> str:
        """The text that was held back, without any half of a character at its end."""
        return self._held

    def whole(self) -> str:
        return "".join(self._pieces) + self._held

    def tokens_cut_by_stop(self) -> tuple[int, bytes]:
        """How many tokens reach into the stop string, and the text that they have before it."""
        shown = "".join(self._pieces).encode()
        starts = list(accumulate(map(len, self.spellings), initial=0))
        whole = bisect_right(starts, len(shown)) - 1
        return len(self.spellings) - whole, shown[starts[whole] :]


def _start_of_partial(text: str, stop: str) -> int:
    starts = range(max(0, len(text) - len(stop) + 1), len(text))
    return next((start for start in starts if stop.startswith(text[start:])), len(text))
