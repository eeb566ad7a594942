"""Reads the tokenizers of several libraries. They are told apart by what they can do."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .decoders import Decode, Spellings, byte_level, check, probe


@dataclass
class TokenTable:
    """The bytes of each token, and the names of the special ones."""

    token_bytes: list[bytes | None]
    special_tokens: dict[str, int]
    # The bytes of each token at the start of a text. It is empty if they are the same there.
    opening_bytes: list[bytes | None] = field(default_factory=list)


def unwrap(tokenizer: Any) -> Any:
    """The tokenizer inside a processor, such as Whisper's, or inside a wrapper of Mistral's."""
    tokenizer = getattr(tokenizer, "transformers_tokenizer", tokenizer)  # vLLM's MistralTokenizer
    inner: Any = getattr(tokenizer, "tokenizer", None)
    for wrapper in (tokenizer, inner):
        if hasattr(wrapper, "instruct_tokenizer"):
            return wrapper.instruct_tokenizer.tokenizer
    is_processor = hasattr(inner, "get_vocab") and not hasattr(tokenizer, "get_vocab")
    return inner if is_processor else tokenizer


def read_tokenizer(tokenizer: Any) -> TokenTable:
    if (backend := _backend(tokenizer)) is not None:
        return _read_backend(tokenizer, backend)
    if hasattr(tokenizer, "decode_single_token_bytes"):
        return _read_tiktoken(tokenizer)
    if hasattr(tokenizer, "id_to_piece") and hasattr(tokenizer, "n_words"):
        return _read_mistral(tokenizer)
    if hasattr(tokenizer, "is_control"):
        return _read_sentencepiece(tokenizer)
    if hasattr(tokenizer, "added_tokens_decoder"):
        return _read_python(tokenizer)
    raise TypeError(
        "expected a tokenizer of transformers, tokenizers, sentencepiece, tiktoken or "
        f"mistral-common, not {type(tokenizer).__name__}; load one with "
        "AutoTokenizer.from_pretrained(name), or give a Vocabulary(token_bytes, eos_token_ids)"
    )


def own_end_token(tokenizer: Any) -> Any:
    if "<|endoftext|>" in getattr(tokenizer, "special_tokens_set", ()):
        return tokenizer.eot_token
    end = getattr(tokenizer, "eos_token_id", getattr(tokenizer, "eos_id", None))
    end = end() if callable(end) else end
    return None if end == -1 else end  # SentencePiece's way to say that there is none


def fingerprint(tokenizer: Any) -> Hashable:
    """A cheap key that changes when tokens are added or the decoder is replaced."""
    backend = _backend(tokenizer)
    if backend is None:
        added = getattr(tokenizer, "added_tokens_decoder", {})
        rest = tuple(getattr(tokenizer, "all_special_ids", ()))
    else:
        added = backend.get_added_tokens_decoder()
        rest = backend.get_vocab_size(with_added_tokens=False), _decoder_type(backend)
    return frozenset((token, entry.content, entry.special) for token, entry in added.items()), rest


def _backend(tokenizer: Any) -> Any:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    return backend if hasattr(backend, "get_added_tokens_decoder") else None


def _decoder_type(backend: Any) -> str | None:
    try:
        return str(json.loads(backend.decoder.__getstate__())["type"])
    except Exception:  # there is none, or it is written in Python; tokenizers has no narrower type
        return None


def _read_backend(tokenizer: Any, backend: Any) -> TokenTable:
    pieces = {token: piece for piece, token in backend.get_vocab(with_added_tokens=True).items()}
    added = backend.get_added_tokens_decoder()
    decode: Decode = partial(backend.decode, skip_special_tokens=False)
    full_decode = decode if tokenizer is backend else _exact_decode(tokenizer)
    special = {
        entry.content: token
        for token, entry in added.items()
        # Whisper's timestamps are not flagged, yet vanish from the text.
        if entry.special or (entry.content.isascii() and _vanishes(token, decode, full_decode))
    }
    for token in special.values():
        pieces.pop(token, None)
    if _decoder_type(backend) == "ByteLevel":  # the usual kind, and a plain table
        inside = opening = {token: byte_level(piece) for token, piece in pieces.items()}
    else:
        inside, opening = probe(pieces, decode)
    check(inside, opening, full_decode)
    return _table(inside, opening, special)


def _vanishes(token: int, decode: Decode, full_decode: Decode) -> bool:
    return bool(decode([token]).strip()) and not full_decode([token])


def _read_python(tokenizer: Any) -> TokenTable:
    pieces = {token: piece for piece, token in tokenizer.get_vocab().items()}
    added = tokenizer.added_tokens_decoder
    flagged = {*tokenizer.all_special_ids, *(token for token in added if added[token].special)}
    special = {pieces.pop(token): token for token in sorted(flagged) if token in pieces}
    return _probed(pieces, special, _exact_decode(tokenizer))


def _read_tiktoken(encoding: Any) -> TokenTable:
    special = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    inside = {encoding.encode_single_token(text): text for text in encoding.token_byte_values()}
    return _table(inside, inside, special)


def _read_mistral(tokenizer: Any) -> TokenTable:
    flagged = {t for t in range(tokenizer.n_words) if tokenizer.is_special(t)} | {tokenizer.unk_id}
    special = {tokenizer.id_to_piece(token): token for token in sorted(flagged) if token >= 0}
    text_tokens = [token for token in range(tokenizer.n_words) if token not in flagged]
    if hasattr(tokenizer, "id_to_byte_piece"):  # Tekken
        inside = {token: tokenizer.id_to_byte_piece(token) for token in text_tokens}
        return _table(inside, inside, special)
    return _probed({t: tokenizer.id_to_piece(t) for t in text_tokens}, special, tokenizer.decode)


def _read_sentencepiece(model: Any) -> TokenTable:
    pieces = {token: model.id_to_piece(token) for token in range(model.vocab_size())}
    flagged = [token for token in pieces if model.is_control(token) or model.is_unknown(token)]
    special = {pieces.pop(token): token for token in flagged}
    return _probed(pieces, special, model.decode)


def _exact_decode(tokenizer: Any) -> Decode:
    return partial(tokenizer.decode, clean_up_tokenization_spaces=False)


def _probed(pieces: dict[int, str], special: dict[str, int], decode: Decode) -> TokenTable:
    inside, opening = probe(pieces, decode)
    check(inside, opening, decode)
    return _table(inside, opening, special)


def _table(inside: Spellings, opening: Spellings, special: dict[str, int]) -> TokenTable:
    tokens = range(max([*inside, *special.values()], default=-1) + 1)
    first = [] if opening is inside or opening == inside else list(map(opening.get, tokens))
    return TokenTable(list(map(inside.get, tokens)), special, first)
