"""`Vocabulary`: the bytes that each token of a model writes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from transformers_cfg import _kernel

from .tokenizers import fingerprint, own_end_token, read_tokenizer, unwrap

_VARIANTS_KEPT = 4
_VARIANTS_LOCK = Lock()
_BY_TOKENIZER: WeakKeyDictionary[Any, tuple[Hashable, Vocabulary]] = WeakKeyDictionary()


class Vocabulary:
    """The tokens of a model, with the caches that make its masks fast. Build it once, and share it.

    `token_bytes[i]` is the bytes of token `i`, or None for a special token. `eos_token_ids` are
    the tokens that end a text. `special_tokens` gives names to ids, for references such as
    `<think>` in a grammar; those tokens never match text.
    """

    def __init__(
        self,
        token_bytes: Iterable[bytes | None],
        eos_token_ids: int | Iterable[int],
        *,
        special_tokens: Mapping[str, int] | None = None,
        _opening_bytes: Iterable[bytes | None] = (),
    ) -> None:
        self._token_bytes = list(token_bytes)
        # Where a decoder spells the first token of a text otherwise, these are its bytes there.
        self._opening_bytes = list(_opening_bytes)
        self._special_tokens = dict(special_tokens or {})
        self._eos_token_ids = token_ids(eos_token_ids)
        self._variants: dict[tuple[int, tuple[int, ...], bool], Vocabulary] = {}
        self._check()
        self._compiled = _kernel.Vocabulary(
            self._token_bytes,
            self._opening_bytes,
            list(self._special_tokens.values()),
            list(self._eos_token_ids),
        )

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, eos_token_ids: int | Iterable[int] | None = None
    ) -> Vocabulary:
        """Reads a tokenizer of transformers, tokenizers, sentencepiece, tiktoken or mistral-common.

        By default, its own EOS token ends a text. A grammar sees the text that `decode` gives for
        the generated tokens alone. The result is kept for as long as the tokenizer lives.
        """
        tokenizer = unwrap(tokenizer)
        ends = token_ids(own_end_token(tokenizer) if eos_token_ids is None else eos_token_ids)
        state = fingerprint(tokenizer)
        with suppress(KeyError, TypeError):  # not every tokenizer can be referred to weakly
            known_state, known = _BY_TOKENIZER[tokenizer]
            if known_state == state:
                return known._variant(len(known), ends)
        tokens = read_tokenizer(tokenizer)
        vocabulary = cls(
            tokens.token_bytes,
            ends,
            special_tokens=tokens.special_tokens,
            _opening_bytes=tokens.opening_bytes,
        )
        with suppress(TypeError):
            _BY_TOKENIZER[tokenizer] = state, vocabulary
        return vocabulary

    @property
    def eos_token_ids(self) -> tuple[int, ...]:
        return self._eos_token_ids

    def __len__(self) -> int:
        return len(self._token_bytes)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} tokens, eos_token_ids={self._eos_token_ids})"

    def __reduce__(self) -> tuple[Any, ...]:
        make = partial(
            Vocabulary, special_tokens=self._special_tokens, _opening_bytes=self._opening_bytes
        )
        return make, (self._token_bytes, self._eos_token_ids)

    def __deepcopy__(self, memo: object) -> Vocabulary:
        return self

    def _variant(self, size: int, ends: tuple[int, ...], leading_space: bool = False) -> Vocabulary:
        """The first `size` tokens, with these end tokens. The last few variants are kept.

        `leading_space` is for a host that decodes the output together with its prompt, so that the
        first token keeps its leading space.
        """
        leading_space = leading_space and bool(self._opening_bytes)
        key = size, ends, leading_space
        if key == (len(self), self._eos_token_ids, False):
            return self
        with _VARIANTS_LOCK:
            if key not in self._variants:
                if len(self._variants) == _VARIANTS_KEPT:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = Vocabulary(
                    self._token_bytes[:size],
                    ends,
                    special_tokens={n: t for n, t in self._special_tokens.items() if t < size},
                    _opening_bytes=() if leading_space else self._opening_bytes[:size],
                )
            return self._variants[key]

    def _check(self) -> None:
        for token, spelling in enumerate(self._token_bytes):
            if spelling is not None and not isinstance(spelling, bytes):
                raise TypeError(
                    f"token_bytes[{token}] is a {type(spelling).__name__}; "
                    "give bytes, or None for a special token"
                )
        if not self._eos_token_ids:
            raise ValueError("no token ends a text, so generation cannot stop; give eos_token_ids")
        for token in (*self._eos_token_ids, *self._special_tokens.values()):
            if not 0 <= token < len(self):
                raise ValueError(
                    f"the end or special token {token} is not one of the {len(self)} tokens; "
                    "give ids of this vocabulary"
                )


def as_vocabulary(tokenizer: Any, eos_token_ids: int | Iterable[int] | None = None) -> Vocabulary:
    """For arguments that take a tokenizer or a `Vocabulary`."""
    if not isinstance(tokenizer, Vocabulary):
        return Vocabulary.from_tokenizer(tokenizer, eos_token_ids)
    if eos_token_ids is None:
        return tokenizer
    return tokenizer._variant(len(tokenizer), token_ids(eos_token_ids))


def with_leading_space(vocabulary: Vocabulary) -> Vocabulary:
    """The vocabulary for a host that decodes the output together with its prompt."""
    return vocabulary._variant(len(vocabulary), vocabulary.eos_token_ids, leading_space=True)


def end_tokens(tokenizer: Any, configured: Any) -> tuple[int, ...]:
    """The end tokens of a generation config, and the tokenizer's, which fine-tunes often change."""
    is_vocabulary = isinstance(tokenizer, Vocabulary)
    own = tokenizer.eos_token_ids if is_vocabulary else own_end_token(unwrap(tokenizer))
    return token_ids([*token_ids(configured), *token_ids(own)])


def token_ids(ids: Any) -> tuple[int, ...]:
    """One id or several, as transformers' configurations have them."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    several = ids if isinstance(ids, Iterable) else [] if ids is None else [ids]
    return tuple(dict.fromkeys(map(operator.index, several)))
