"""Guesses the text that a grammar makes likely: the layout so far, the next key, a closing quote.

The guess is made byte by byte, and then tokenized. It knows JSON's brackets and strings, and in
other languages it still repeats the blanks. A wrong guess only costs time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.forced_text import tokenize_after
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._tokens.text import has_text, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of

from .layout import CLOSERS, Layout

_LONGEST = 96  # bytes in one guess
_VISIBLE = bytes(range(0x21, 0x7F))

_BYTE_TOKENS: WeakKeyDictionary[Vocabulary, dict[int, int]] = WeakKeyDictionary()


class Drafter:
    """The source of drafts for one text. `encode` is the model's tokenizer."""

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, encode: Callable[[str], list[int]]
    ) -> None:
        self._vocabulary, self._encode = vocabulary, encode
        self._matcher = Matcher(grammar, vocabulary)  # with no budget, which bytes would use up
        self._read = 0
        self._last: list[int] = []  # the draft after the tokens that were read
        self._misses = self._paused_until = 0
        recipe = definition_of(grammar).recipe
        keys = recipe.property_names() if recipe else []
        self._layout = Layout([key.encode(errors="replace") for key in keys])

    def draft(self, tokens: Sequence[int], is_bold: bool) -> list[int]:
        """The tokens that may well follow these, which begin with those of the last call.

        A bold draft also guesses that a string or a number ends here.
        """
        if self._last and len(tokens) > self._read:
            self._misses = 0 if tokens[self._read] == self._last[0] else self._misses + 1
            self._paused_until = len(tokens) + 2**self._misses // 4
        self._last = []
        # Where tokens are not cheap, drafts that keep failing are tried ever more rarely.
        if is_bold or len(tokens) >= self._paused_until:
            # A guess may meet a limit on the kernel's work where the real text would not.
            with suppress(GrammarError):
                self._last = self._guess_after(tokens, is_bold)
        return self._last

    def _guess_after(self, tokens: Sequence[int], is_bold: bool) -> list[int]:
        for token in tokens[self._read :]:
            self._matcher.advance(token)
            self._layout.read(spelling_of(self._vocabulary, token) or b"")
            self._read += 1
        guess = _Guess(self._matcher.fork(), self._layout.fork(), _byte_tokens(self._vocabulary))
        while len(guess.text) < _LONGEST and guess.extend(is_bold and not guess.text):
            pass
        if not guess.text:
            return []
        # One more letter shows whether the guess ends at a token's edge. Its token is dropped.
        letter = guess.any_letter()
        written = tokens if has_text(self._vocabulary, tokens) else ()
        draft, _ = tokenize_after(guess.text + letter, written, self._vocabulary, self._encode)
        return draft[:-1] if letter else draft


class _Guess:
    """A text that is being guessed, and the states of the grammar and the layout after it."""

    def __init__(self, matcher: Matcher, layout: Layout, byte_tokens: dict[int, int]) -> None:
        self.text = b""
        self._matcher, self._layout, self._byte_tokens = matcher, layout, byte_tokens

    def extend(self, is_bold: bool) -> bool:
        """Adds the next piece. Returns False at the first choice that it cannot guess."""
        layout = self._layout
        if forced := self._matcher.forced_text()[:_LONGEST]:
            return self._take(forced)
        if layout.string is not None:
            if layout.is_in_key:
                keys = (key for key in layout.next_keys() if key.startswith(layout.string))
                return any(self._take(key[len(layout.string) :] + b'"') for key in keys)
            return is_bold and bool(layout.string) and self._take(b'"')
        if self._matcher.is_complete:
            return False
        marks = self._allowed(_VISIBLE)
        for mark in self._likely_marks(marks, is_bold):
            gap = layout.gap_before(mark)
            if gap.startswith(layout.gap):
                return self._take(gap[len(layout.gap) :] + bytes([mark])) or self._take(
                    bytes([mark])
                )
        # The blanks before a value are likely whatever the value is, as are those that must come.
        gap = layout.gap_before(None)
        if (layout.expects_value or not marks) and gap.startswith(layout.gap):
            return self._take(gap[len(layout.gap) :])
        return False

    def any_letter(self) -> bytes:
        """A letter or a digit that may come next, if there is one."""
        return self._allowed(b"zyxtnf910")[:1]

    def _likely_marks(self, marks: bytes, is_bold: bool) -> bytes:
        """Those that are worth a guess, the likeliest first. Going on is likelier than closing."""
        going_on = marks.translate(None, CLOSERS)
        if len(going_on) <= 1:
            return going_on + marks.translate(None, going_on)
        if self._layout.expects_value:
            return self._allowed(self._layout.value_opening())
        return self._allowed(b",") if is_bold and self._layout.brackets else b""

    def _allowed(self, candidates: bytes) -> bytes:
        tokens = self._byte_tokens
        return bytes(b for b in candidates if self._matcher.fork().advance(tokens.get(b, -1)))

    def _take(self, text: bytes) -> bool:
        matcher = self._matcher.fork()
        if not text or not all(matcher.advance(self._byte_tokens.get(b, -1)) for b in text):
            return False
        self._matcher = matcher
        self._layout.read(text)
        self.text += text
        return True


def _byte_tokens(vocabulary: Vocabulary) -> dict[int, int]:
    """For each byte that is a token by itself, that token."""
    if vocabulary not in _BYTE_TOKENS:
        spellings = enumerate(table_of(vocabulary).token_bytes)
        _BYTE_TOKENS[vocabulary] = {s[0]: token for token, s in spellings if s and len(s) == 1}
    return _BYTE_TOKENS[vocabulary]
