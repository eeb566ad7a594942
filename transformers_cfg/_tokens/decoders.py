"""Learns what each token writes by asking the tokenizer's decoder, whatever its kind."""

import random
import re
from collections.abc import Callable, Mapping

Decode = Callable[[list[int]], str]
Spellings = dict[int, bytes]

_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE shows the bytes that are not printable as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
# A piece that has one of them bare is ordinary text; this makes `encode` fail on it.
_TO_LATIN_1 |= dict.fromkeys(_UNPRINTABLE, 0xFFFD)


def byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return piece.encode()


def probe(pieces: Mapping[int, str], decode: Decode) -> tuple[Spellings, Spellings]:
    """What each token writes inside a text, and what it writes as the first token.

    Decoders trim the edges of a text, so each token is decoded between two plain ones.
    """
    plain = [token for token, piece in pieces.items() if piece.isascii() and piece.isalnum()]
    anchor = min(plain or pieces)
    before = decode([anchor])
    after = decode([anchor, anchor]).removeprefix(before)
    inside, opening = {}, {}
    for token, piece in pieces.items():
        text = decode([anchor, token, anchor]).removeprefix(before).removesuffix(after)
        if (fragment := _fragment(piece, text)) is not None:
            inside[token] = opening[token] = fragment
        else:
            inside[token] = text.encode()
            opening[token] = decode([token, anchor]).removesuffix(after).encode()
    return inside, opening


def check(inside: Spellings, opening: Spellings, decode: Decode) -> None:
    """Refuses a decoder whose text is not the concatenation of its tokens' bytes.

    The grammar would see another text than the user does.
    """
    words = sorted(t for t, spelling in inside.items() if spelling.isascii() and spelling.strip())
    rng = random.Random(0)
    for _ in range(16 if words else 0):
        tokens = rng.choices(words, k=4)
        tokens.append(tokens[-1])  # some decoders merge repeats
        expected = b"".join([opening[tokens[0]], *(inside[t] for t in tokens[1:])]).decode()
        if (found := decode(tokens)) != expected:
            raise ValueError(
                f"this tokenizer decodes {tokens} as {found!r}, but its tokens spell {expected!r} "
                "one by one, so a grammar cannot follow it. Give a Vocabulary(token_bytes, "
                "eos_token_ids) with the text that you want the grammar to see"
            )


def _fragment(piece: str, text: str) -> bytes | None:
    """The bytes of a token that holds part of a character, which `decode` replaces or drops."""
    if text and ("\ufffd" not in text or "\ufffd" in piece):
        return None
    if byte := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    if len(piece) == 1 and 0x80 <= ord(piece) <= 0xFF:
        return piece.encode("latin-1")
    return byte_level(piece) if text else None
