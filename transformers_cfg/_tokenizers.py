"""Finds the bytes of each token of a tokenizer."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TokenTable:
    token_bytes: list[bytes | None]
    special_tokens: dict[str, int]
    eos_token_ids: list[int]
    opening_bytes: list[bytes | None] = field(default_factory=list)


def read_tokenizer(tokenizer: Any) -> TokenTable:
    backend = tokenizer.backend_tokenizer
    decoder = json.loads(backend.to_str())["decoder"]
    if not decoder or decoder["type"] != "ByteLevel":
        raise ValueError(
            "this tokenizer is not a byte-level one; build a Vocabulary from its bytes"
        )

    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    shifted = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(shifted)}

    pieces = backend.get_vocab(with_added_tokens=True)
    special = {t.content: i for i, t in tokenizer.added_tokens_decoder.items() if t.special}
    token_bytes: list[bytes | None] = [None] * (max(pieces.values()) + 1)
    for piece, token in pieces.items():
        if piece not in special:
            mapped = all(c in byte_of for c in piece)
            token_bytes[token] = (
                bytes(map(byte_of.__getitem__, piece)) if mapped else piece.encode()
            )
    eos = tokenizer.eos_token_id
    return TokenTable(token_bytes, special, [] if eos is None else [eos])
