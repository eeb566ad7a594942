"""A set of answers as a tree of tokens. A large one is tokenized only where a search goes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.stepper import Path
from transformers_cfg._tokens.text import spelling_of

_FEW = 256  # so many texts are quick to tokenize


class Catalogue:
    """The `texts`, each with one path of tokens: that which the model's tokenizer gives."""

    def __init__(self, choices: Iterable[str], backend: Backend) -> None:
        listed = choices if isinstance(choices, str) else list(choices)
        self._grammar = Grammar.from_choices(listed)  # which also checks them
        self.texts = list(dict.fromkeys(listed))
        self.most_bytes = max(len(text.encode()) for text in self.texts)
        self._encode, self._vocabulary = backend.encode_text, backend.vocabulary
        self._paths: dict[str, Path] = {}

    def path_of(self, text: str) -> Path:
        if text not in self._paths:
            path = tuple(self._encode(text))
            # A tokenizer may rewrite a text, or read it as the name of a special token.
            is_exact = self._spelling(path) == text.encode()
            self._paths[text] = path if is_exact else self._longest_tokens(text)
        return self._paths[text]

    def text_at(self, path: Path) -> str | None:
        """The text that has this path, if there is one."""
        first = self._beginning_with(path)[:1]
        found = self._sorted[first[0]].decode() if first else None
        return found if found is not None and self.path_of(found) == path else None

    def tokens_after(self, path: Path) -> Iterable[int]:
        """The tokens with which a text's path goes on from here, and perhaps some more."""
        places = self._beginning_with(path)
        if len(places) <= _FEW:
            paths = (self.path_of(self._sorted[place].decode()) for place in places)
            return {each[len(path)] for each in paths if _extends(each, path)}
        matcher = Matcher(self._grammar, self._vocabulary)
        for token in path:
            matcher.advance(token)
        return set(matcher.allowed_tokens()).difference(self._vocabulary.eos_token_ids)

    @cached_property
    def _sorted(self) -> list[bytes]:
        return sorted(text.encode() for text in self.texts)

    def _beginning_with(self, path: Path) -> range:
        """The places in `_sorted` of the texts that begin with these tokens' text."""
        start = self._spelling(path) or b""
        return range(bisect_left(self._sorted, start), bisect_left(self._sorted, start + b"\xff"))

    def _spelling(self, path: Path) -> bytes | None:
        """The bytes of these tokens at the start of a text, or None if one is special."""
        parts = [spelling_of(self._vocabulary, t, opens=not place) for place, t in enumerate(path)]
        return None if None in parts else b"".join(filter(None, parts))

    def _longest_tokens(self, text: str) -> Path:
        try:
            matcher = Matcher(Grammar.from_choices([text]), self._vocabulary)
        except GrammarError:
            raise GrammarError(
                f"this vocabulary cannot spell the choice {text!r:.60}; reword it or leave it out"
            ) from None
        path: Path = ()
        while not matcher.is_complete:
            longer = ((*path, token) for token in matcher.allowed_tokens())
            path = max(longer, key=lambda each: len(self._spelling(each) or b""))
            matcher.advance(path[-1])
        return path


def _extends(longer: Path, path: Path) -> bool:
    return len(longer) > len(path) and longer[: len(path)] == path
