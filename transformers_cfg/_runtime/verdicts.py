"""Works out from where the token budget overruled the model in a finished text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from .fields import Fields
from .stepper import shared_length

# For a place among a text's tokens, the bytes that the model wanted there and did not get, or None
# if it had its way. A place that is missing was chosen by an engine that shows no logits.
Verdicts = Mapping[int, bytes | None]

_WORD_START = re.compile(rb"\b\w")


class Overrules:
    """The places at which the budget overruled the model, in a text with these token `spellings`.

    Where it `narrowed` a mask and there is no verdict, it may have done so, and that counts.
    """

    def __init__(
        self, spellings: Sequence[bytes], verdicts: Verdicts, narrowed: Iterable[int]
    ) -> None:
        self._text = b"".join(spellings)
        self._starts = list(accumulate(map(len, spellings), initial=0))
        wanted: dict[int, bytes | None] = {n: None for n in narrowed if n not in verdicts}
        wanted |= {n: text for n, text in verdicts.items() if text is not None}
        self._wanted = {n: wanted[n] for n in sorted(wanted) if n <= len(spellings)}

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def offset(self) -> int:
        """The number of characters before the first overruled token."""
        return self._characters(self._starts[min(self._wanted)])

    def fields(self, fields: Fields) -> tuple[str, ...]:
        return fields.affected(self._departures())

    def _departures(self) -> Iterator[tuple[int, str | None]]:
        """Each offset at which the text may depart from what the model wanted, and that rest."""
        for place, wanted in self._wanted.items():
            start = self._starts[place]
            end = max([start + 1, *self._starts[place + 1 : place + 2]])
            if wanted is None:
                yield from ((self._characters(offset), None) for offset in range(start, end))
                continue
            shared = shared_length(wanted, self._text[start:])
            if rest := wanted[shared:]:
                yield self._characters(start + shared), rest.decode(errors="replace")
            elif word := _WORD_START.search(self._text, start + shared, end):
                # The token that fitted goes beyond the wanted one, and may have begun a value.
                yield self._characters(word.start()), None

    def _characters(self, offset: int) -> int:
        return len(self._text[:offset].decode(errors="ignore"))
