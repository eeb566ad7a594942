"""A position in a text that arrives in pieces, and the JSON text that has been made of it."""

import re
from collections.abc import Generator
from json.encoder import encode_basestring
from typing import TypeVar

from transformers_cfg._readers.json_schema.notation import BLANKS

_T = TypeVar("_T")
# A generator that yields whenever it needs more text, and then returns its result.
Steps = Generator[None, None, _T]

_BLANKS = re.compile(f"[{BLANKS}]*")


class Cursor:
    """A cursor that keeps only unread text, and what it may have to read again."""

    def __init__(self) -> None:
        self.is_final = False  # whether all the text has arrived
        self._text, self._at = "", 0
        self._dropped = 0  # the length of the text before `_text`
        self._output: list[str] = []
        # During an attempt: where it began, the text since then that has left `_text`, and the
        # output from before it.
        self._mark = 0
        self._kept: list[str] = []
        self._settled: list[str] | None = None

    def extend(self, text: str) -> None:
        if self._settled is not None:
            self._kept.append(self._text[self._mark : self._at])
        self._dropped += self._at
        self._text, self._at, self._mark = self.unread() + text, 0, 0

    def unread(self) -> str:
        return self._text[self._at :]

    def write(self, json_text: str) -> None:
        self._output.append(json_text)

    def write_characters(self, text: str) -> None:
        """Writes a part of a string."""
        self._output.append(encode_basestring(text)[1:-1])

    def take_output(self) -> str:
        """Removes and returns the output that no attempt can take back."""
        settled = self._output if self._settled is None else self._settled
        text = "".join(settled)
        settled.clear()
        return text

    def attempt(self, steps: Steps[bool]) -> Steps[bool]:
        """Runs `steps`, and undoes them if they raise or return false. Attempts do not nest."""
        settled = self._settled = self._output
        self._output, self._mark = [], self._at
        try:
            succeeded = yield from steps
        except ValueError:
            succeeded = False
        if succeeded:
            settled += self._output
        elif again := "".join(self._kept):
            self._text, self._at = again + self._text, 0
            self._dropped -= len(again)
        else:
            self._at = self._mark
        self._output, self._settled, self._kept = settled, None, []
        return succeeded

    def looks_at(self, text: str) -> Steps[bool]:
        """Tells whether this text is next, as soon as that is certain."""
        while self._lacks(len(text)) and text.startswith(self.unread()):
            yield
        return self._text.startswith(text, self._at)

    def skip(self, text: str) -> Steps[bool]:
        """Reads this text if it is next, and tells whether it was."""
        if found := (yield from self.looks_at(text)):
            self._at += len(text)
        return found

    def expect(self, text: str) -> Steps[None]:
        if not (yield from self.skip(text)):
            raise self.error(f"{text!r:.60}")

    def take(self, length: int) -> Steps[str]:
        while self._lacks(length):
            yield
        text = self._text[self._at : self._at + length]
        if len(text) < length:
            raise self.error("more text")
        self._at += length
        return text

    def take_run(self, characters: re.Pattern[str]) -> Steps[str]:
        """Reads the longest run of a character class, given a pattern such as [a-z]*."""
        parts = [self._match(characters)]
        while self._lacks(1):
            yield
            parts.append(self._match(characters))
        return "".join(parts)

    def skip_blanks(self) -> Steps[str]:
        return self.take_run(_BLANKS)

    def copy_run(self, characters: re.Pattern[str]) -> Steps[None]:
        """Reads a run as `take_run` does, and writes it to a string as it arrives."""
        self.write_characters(self._match(characters))
        while self._lacks(1):
            yield
            self.write_characters(self._match(characters))

    def copy_before(self, marker: str, gap: str = "") -> Steps[None]:
        """Writes the text up to a marker to a string as it arrives, less a `gap` at its end."""
        while (end := self._text.find(marker, self._at)) < 0:
            if self.is_final:
                raise self.error(f"a string that ends with {marker!r}")
            text = self.unread()
            safe = len(text) - max(_overlap(text, marker), _overlap(text, gap + marker))
            self.write_characters(text[:safe])
            self._at += safe
            yield
        self.write_characters(self._text[self._at : end].removesuffix(gap))
        self._at = end

    def error(self, expected: str) -> ValueError:
        return ValueError(
            f"expected {expected} at offset {self._dropped + self._at} of the arguments"
        )

    def _lacks(self, length: int) -> bool:
        """Tells whether fewer characters than this are unread, and more may come."""
        return len(self._text) - self._at < length and not self.is_final

    def _match(self, characters: re.Pattern[str]) -> str:
        match = characters.match(self._text, self._at)
        assert match
        self._at = match.end()
        return match[0]


def _overlap(text: str, marker: str) -> int:
    """Returns the length of the longest end of the text that is a start of the marker."""
    start = text.find(marker[0], max(len(text) - len(marker), 0))
    while start >= 0 and not marker.startswith(text[start:]):
        start = text.find(marker[0], start + 1)
    return 0 if start < 0 else len(text) - start
