"""A set of answers as a tree of tokens. A large one is tokenized only where a search goes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._readers.literals import read_choices
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.stepper import Path
from transformers_cfg._threads import cached_property
from transformers_cfg._tokens.text import spelling_of, text_of
from transformers_cfg._tokens.vocabulary import table_of

_FEW = 256  # up to so many texts are tokenized; for more, a grammar's mask gives the next tokens


class Catalogue:
    """The `texts`, each with one path of tokens: that which the model's tokenizer gives."""

    def __init__(self, choices: Iterable[str], backend: Backend) -> None:
        self.texts = list(dict.fromkeys(read_choices(choices).values))
        try:
            self.most_bytes = max(len(text.encode()) for text in self.texts)
        except UnicodeEncodeError as error:
            raise GrammarError(
                f"the choice {error.object!r:.60} is not Unicode text at character {error.start}"
            ) from None
        self._encode, self._vocabulary = backend.encode_text, backend.vocabulary
        self._paths: dict[str, Path] = {}

    def path_of(self, text: str) -> Path:
        if text not in self._paths:
            path = tuple(self._encode(self._bare(text)))
            # A tokenizer may rewrite a text, or read it as the name of a special token.
            is_exact = self._spelling(path) == self._bytes(text)
            self._paths[text] = path if is_exact else self._longest_tokens(text)
        return self._paths[text]

    def texts_at(self, path: Path) -> list[str]:
        """The texts that have this path."""
        start = self._spelling(path)
        # Two texts have the same bytes only if one has a space that `_bare` removes.
        firsts = (self._sorted[place] for place in self._beginning_with(path)[:2])
        return [t for t in firsts if self._bytes(t) == start and self.path_of(t) == path]

    def tokens_after(self, path: Path) -> Iterable[int]:
        """The tokens with which a text's path goes on from here, and perhaps some more."""
        places = self._beginning_with(path)
        if len(places) <= _FEW:
            paths = (self.path_of(self._sorted[place]) for place in places)
            return {each[len(path)] for each in paths if _extends(each, path)}
        matcher = Matcher(self._grammar, self._vocabulary)
        for token in path:
            matcher.advance(token)
        return set(matcher.allowed_tokens()).difference(self._vocabulary.eos_token_ids)

    def _bare(self, text: str) -> str:
        """The text without the leading space that a tokenizer such as SentencePiece adds itself."""
        return text[1:] if text.startswith(" ") and text != " " and self._adds_space else text

    def _bytes(self, text: str) -> bytes:
        return self._bare(text).encode()

    @cached_property
    def _adds_space(self) -> bool:
        """Whether the tokenizer puts a space before a text, and its decoder strips that again."""
        if not table_of(self._vocabulary).opening_bytes:
            return False
        return text_of(self._vocabulary, self._encode("a")) == " a"

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar.from_choices(map(self._bare, self.texts))

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.texts, key=self._bytes)

    def _beginning_with(self, path: Path) -> range:
        """The places in `_sorted` of the texts that begin with these tokens' text."""
        start = self._spelling(path) or b""
        bounds = start, start + b"\xff"  # UTF-8 has no such byte
        return range(*(bisect_left(self._sorted, each, key=self._bytes) for each in bounds))

    def _spelling(self, path: Path) -> bytes | None:
        """The bytes of these tokens at the start of a text, or None if one is special."""
        parts = [spelling_of(self._vocabulary, t, opens=not place) for place, t in enumerate(path)]
        return None if None in parts else b"".join(filter(None, parts))

    def _longest_tokens(self, text: str) -> Path:
        """A path that takes the longest token that fits at each place."""
        try:
            matcher = Matcher(Grammar.from_choices([self._bare(text)]), self._vocabulary)
        except GrammarError:
            raise GrammarError(
                f"this vocabulary cannot spell the choice {text!r:.60}; reword it or leave it out"
            ) from None

        def rank(token: int) -> tuple[int, int]:
            # A byte-fallback token comes before the ordinary one with the same text.
            return len(spelling_of(self._vocabulary, token) or b""), token

        path = []
        while not matcher.is_complete:
            path.append(max(matcher.allowed_tokens(), key=rank))
            matcher.advance(path[-1])
        return tuple(path)


def _extends(longer: Path, path: Path) -> bool:
    return len(longer) > len(path) and longer[: len(path)] == path
