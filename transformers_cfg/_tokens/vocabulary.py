"""`Vocabulary`: the bytes that each token of a model writes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from transformers_cfg import _kernel
from transformers_cfg._threads import PerProcess

from .tokenizers import TokenTable, fingerprint, own_end_token, read_tokenizer, unwrap

_VARIANTS_KEPT = 4
_VARIANTS = PerProcess()
_BY_TOKENIZER: WeakKeyDictionary[Any, tuple[Hashable, Vocabulary]] = WeakKeyDictionary()


class Vocabulary:
    """The tokens of a model, with the caches that make its masks fast. Build it once, and share it.

    `token_bytes[i]` is the bytes of token `i`, or None for a special token. `eos_token_ids` are
    the tokens that end a text. `special_tokens` gives names to ids, for references such as
    `<think>` in a grammar; those tokens never match text. No end token, or an id out of range,
    raises a `ValueError`.

    >>> Vocabulary([None, b"a", b"b"], eos_token_ids=0)
    Vocabulary(3 tokens, eos_token_ids=(0,))
    """

    def __init__(
        self,
        token_bytes: Iterable[bytes | None],
        eos_token_ids: int | Iterable[int],
        *,
        special_tokens: Mapping[str, int] | None = None,
        _opening_bytes: Iterable[bytes | None] = (),
    ) -> None:
        table = TokenTable(list(token_bytes), dict(special_tokens or {}), list(_opening_bytes))
        self._table, self._eos_token_ids = table, token_ids(eos_token_ids)
        self._variants: dict[tuple[int, tuple[int, ...], bool], Vocabulary] = {}
        self._check()
        special, ends = list(table.special_tokens.values()), list(self._eos_token_ids)
        self._compiled = _kernel.Vocabulary(table.token_bytes, table.opening_bytes, special, ends)

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, eos_token_ids: int | Iterable[int] | None = None
    ) -> Vocabulary:
        """The vocabulary of a `tokenizer`, which is kept for as long as the tokenizer lives.

        It reads those of transformers, tokenizers, sentencepiece, tiktoken and mistral-common; any
        other raises a `TypeError`. `eos_token_ids` is by default the tokenizer's own. A grammar
        sees the text that `decode` gives for the generated tokens alone, and a decoder that does
        not work token by token raises a `ValueError`.

        >>> Vocabulary.from_tokenizer(tokenizer).eos_token_ids == (tokenizer.eos_token_id,)
        True
        """
        tokenizer = unwrap(tokenizer)
        ends = token_ids(own_end_token(tokenizer) if eos_token_ids is None else eos_token_ids)
        state = fingerprint(tokenizer)
        with suppress(KeyError, TypeError):  # not every tokenizer can be referred to weakly
            known_state, known = _BY_TOKENIZER[tokenizer]
            if known_state == state:
                return variant(known, ends=ends)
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
        return len(self._table.token_bytes)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} tokens, eos_token_ids={self._eos_token_ids})"

    def __reduce__(self) -> tuple[Any, ...]:
        special, opening = self._table.special_tokens, self._table.opening_bytes
        make = partial(Vocabulary, special_tokens=special, _opening_bytes=opening)
        return make, (self._table.token_bytes, self._eos_token_ids)

    def __deepcopy__(self, memo: object) -> Vocabulary:
        return self

    def _check(self) -> None:
        for token, spelling in enumerate(self._table.token_bytes):
            if spelling is not None and not isinstance(spelling, bytes):
                raise TypeError(
                    f"token_bytes[{token}] is a {type(spelling).__name__}; "
                    "give bytes, or None for a special token"
                )
        self._check_ids(self._table.special_tokens.values())

    def _with_end_tokens(self, ends: tuple[int, ...]) -> Vocabulary:
        """A copy that shares the tokens, their trie and its caches."""
        twin = object.__new__(Vocabulary)
        twin._table, twin._eos_token_ids, twin._variants = self._table, ends, {}
        twin._check_ids(())
        twin._compiled = self._compiled.with_end_tokens(list(ends))
        return twin

    def _check_ids(self, special: Iterable[int]) -> None:
        if not self._eos_token_ids:
            raise ValueError("no token ends a text, so generation cannot stop; give eos_token_ids")
        for token in (*self._eos_token_ids, *special):
            if not 0 <= token < len(self):
                raise ValueError(
                    f"the end or special token {token} is not one of the {len(self)} tokens; "
                    "give ids of this vocabulary"
                )


def as_vocabulary(tokenizer: Any, eos_token_ids: int | Iterable[int] | None = None) -> Vocabulary:
    """The vocabulary for an argument that may be a tokenizer or a `Vocabulary`."""
    if not isinstance(tokenizer, Vocabulary):
        return Vocabulary.from_tokenizer(tokenizer, eos_token_ids)
    if eos_token_ids is None:
        return tokenizer
    return variant(tokenizer, ends=token_ids(eos_token_ids))


def table_of(vocabulary: Vocabulary) -> TokenTable:
    return vocabulary._table


def compiled_vocabulary(vocabulary: Vocabulary) -> _kernel.Vocabulary:
    return vocabulary._compiled


def variant(
    vocabulary: Vocabulary,
    *,
    width: int | None = None,
    ends: tuple[int, ...] | None = None,
    leading_space: bool = False,
) -> Vocabulary:
    """The vocabulary as one host has it. The last few variants of each vocabulary are kept.

    Tokens beyond the `width` of the logits are left out, since cutting the masks short would leave
    branches that only those tokens finish. `leading_space` is for a host that decodes the output
    together with its prompt, so that the first token keeps its leading space.
    """
    table, variants = vocabulary._table, vocabulary._variants
    size = min(width or len(vocabulary), len(vocabulary))
    ends = vocabulary.eos_token_ids if ends is None else ends
    if size < len(vocabulary):
        if min(ends) >= size:
            raise ValueError(
                f"the logits have {size} entries, so the end token {ends[0]} is out of reach; "
                "give this model's own tokenizer, and use no assistant model with another tokenizer"
            )
        ends = tuple(token for token in ends if token < size)
    leading_space = leading_space and bool(table.opening_bytes)
    key = size, ends, leading_space
    if key == (len(vocabulary), vocabulary.eos_token_ids, False):
        return vocabulary
    with _VARIANTS.lock:
        if key in variants:
            return variants[key]
        tables = {(n, space): each for (n, _, space), each in variants.items()}
        tables[len(vocabulary), False] = vocabulary
        if (size, leading_space) in tables:
            made = tables[size, leading_space]._with_end_tokens(ends)
        else:
            made = Vocabulary(
                table.token_bytes[:size],
                ends,
                special_tokens={n: t for n, t in table.special_tokens.items() if t < size},
                _opening_bytes=() if leading_space else table.opening_bytes[:size],
            )
        if len(variants) == _VARIANTS_KEPT:
            del variants[next(iter(variants))]
        variants[key] = made
        return made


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
