"""Follows the layout of a text as it is written, so that its next blanks and key can be guessed."""

from __future__ import annotations

import copy

CLOSERS = b"}]"
_BLANKS, _OPENERS = b" \t\r\n", b"{["
_QUOTE, _BACKSLASH, _COLON = b'"\\:'
_KEYS_TRIED = 16
_LONGEST_KEY = 96  # bytes


class Layout:
    """A scanner that notes the brackets, keys and blanks of a text. `keys` are those expected."""

    def __init__(self, keys: list[bytes]) -> None:
        self.brackets = b""  # those that are open
        self.string: bytes | None = None  # the contents so far of the one that is open
        self.mark = 0  # the last byte outside strings that is not a blank
        self.gap = b""  # the blanks since then
        self.is_in_key = False
        self._is_escaped = False
        self._keys = keys
        self._last_key = -1
        self._gaps: dict[tuple[int, bool], tuple[bytes, int]] = {}  # and the depth of each
        self._openings: dict[tuple[bytes, int], bytes] = {}  # how the last value at a place began
        self._indent = b"  "

    def fork(self) -> Layout:
        twin = copy.copy(self)
        # All else is replaced, never changed in place.
        twin._gaps, twin._openings = dict(self._gaps), dict(self._openings)
        return twin

    def read(self, text: bytes) -> None:
        for byte in text:
            if self.string is not None:
                self._read_in_string(byte)
            elif byte in _BLANKS:
                self.gap += bytes([byte])
            else:
                self._read_mark(byte)

    @property
    def expects_value(self) -> bool:
        return self.mark in (b"[," if self.brackets.endswith(b"[") else b":")

    def value_opening(self) -> bytes:
        """The quote or bracket with which the last value at this place began, if it did."""
        return self._openings.get(self._value_place(), b"")

    def gap_before(self, mark: int | None) -> bytes:
        """The blanks that are likely between the last mark and this one, or else a value."""
        byte = _QUOTE if mark is None else mark
        depth = len(self.brackets) - (byte in CLOSERS)
        gap, then = self._gaps.get(self._place(byte)) or self._first_gap(byte)
        if b"\n" in gap and depth != then:
            return gap[: gap.rindex(b"\n") + 1] + self._indent * depth
        return gap

    def next_keys(self) -> list[bytes]:
        """The keys that are likely next, in order: those that followed the last one elsewhere."""
        after = self._last_key + 1
        return [*self._keys[after : after + _KEYS_TRIED], *self._keys[:after]][:_KEYS_TRIED]

    def _value_place(self) -> tuple[bytes, int]:
        return self.brackets, self._last_key if self.mark == _COLON else -1

    def _place(self, byte: int) -> tuple[int, bool]:
        """The kind of gap before this byte. All values end alike, whatever their last byte."""
        is_punctuation = self.mark in b"{[,:" or not self.brackets
        return self.mark if is_punctuation else _QUOTE, byte in CLOSERS

    def _first_gap(self, byte: int) -> tuple[bytes, int]:
        """The gap for a place not yet seen. Most models indent, unless they began otherwise."""
        openings = (self._gaps.get((opener, False)) for opener in _OPENERS)
        opening, depth = next(filter(None, openings), (b"\n", -1))
        if not self.brackets or (byte in CLOSERS and self.mark in _OPENERS):
            return b"", 0
        if b"\n" in opening and (self.mark in b"{[," or byte in CLOSERS):
            return opening, depth
        if self.mark in b",:":
            return self._gaps.get((_COLON, False), (b" ", 0))
        return b"", 0

    def _read_mark(self, byte: int) -> None:
        depth = len(self.brackets) - (byte in CLOSERS)
        if self.gap or not bytes([self.mark, byte]).isalnum():  # the inside of a word is no gap
            self._gaps[self._place(byte)] = self.gap, depth
        if b"\n" in self.gap and depth == 1:
            self._indent = self.gap.rpartition(b"\n")[2]
        if self.expects_value:
            self._openings[self._value_place()] = bytes([byte]) if byte in b'"{[' else b""
        if byte == _QUOTE:
            self.string = b""
            self.is_in_key = self.brackets.endswith(b"{") and self.mark in b"{,"
        elif byte in _OPENERS:
            self.brackets += bytes([byte])
        elif byte in CLOSERS:
            self.brackets = self.brackets[:-1]
        self.mark, self.gap = byte, b""

    def _read_in_string(self, byte: int) -> None:
        assert self.string is not None
        if byte != _QUOTE or self._is_escaped:
            self._is_escaped = byte == _BACKSLASH and not self._is_escaped
            self.string = self.string[:_LONGEST_KEY] + bytes([byte])
            return
        if self.is_in_key:
            self._note_key(self.string)
        self.string, self.is_in_key = None, False

    def _note_key(self, key: bytes) -> None:
        places = [place for place, known in enumerate(self._keys) if known == key]
        if places:
            self._last_key = next((p for p in places if p > self._last_key), places[0])
        else:
            self._last_key = len(self._keys)
            self._keys = [*self._keys, key]
