"""The tokens of a GGUF."""

import ctypes
from typing import Any
from weakref import WeakKeyDictionary

import llama_cpp

from transformers_cfg._tokens.vocabulary import Vocabulary

_VOCABULARIES: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


def vocabulary_of(llama: Any) -> Vocabulary:
    """The tokens of a `Llama`. Each that llama.cpp takes to end a text is an end token."""
    model = llama._model
    if model not in _VOCABULARIES:
        tokens = range(llama_cpp.llama_vocab_n_tokens(model.vocab))
        ends = {token for token in tokens if llama_cpp.llama_vocab_is_eog(model.vocab, token)}
        texts = [None if t in ends else piece_of(model.vocab, t, False) or None for t in tokens]
        names = {piece_of(model.vocab, t, True): t for t in tokens if texts[t] is None}
        special = {name.decode(errors="replace"): token for name, token in names.items() if name}
        _VOCABULARIES[model] = Vocabulary(texts, sorted(ends), special_tokens=special)
    return _VOCABULARIES[model]


def piece_of(vocab: Any, token: int, special: bool, size: int = 64) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    length = llama_cpp.llama_token_to_piece(vocab, token, buffer, size, 0, special)
    return buffer.raw[:length] if length >= 0 else piece_of(vocab, token, special, -length)
