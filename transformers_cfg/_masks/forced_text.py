"""Turns the text that a grammar forces next into the tokens that the model is used to.

A model reads `"name":` badly as six letters, and as badly if it had to stop at `"` where it would
have written `":"`. So the tokenizer cuts the text, in its context, and the end of it is left to the
model wherever an allowed token reaches beyond the forced text.
"""

import codecs
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from transformers_cfg._tokens.text import has_text, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary

from .matcher import Matcher, vocabulary_of

_CONTEXT = 4  # tokens that the tokenizer sees before the forced text
_STRIDE = 1024  # bytes at a time


def forced_tokens(
    matcher: Matcher, written: Sequence[int], encode: Callable[[str], list[int]]
) -> list[int]:
    """The tokens that can follow `written` with no choice of text left to the model."""
    forced = matcher.forced_text()[:_STRIDE]
    if not forced:
        return []
    vocabulary, matcher = vocabulary_of(matcher), matcher.fork()
    opens = not has_text(vocabulary, written)
    candidates, left = tokenize_after(forced, () if opens else written, vocabulary, encode)
    tokens: list[int] = []
    for token in candidates:
        spell = partial(spelling_of, vocabulary, opens=opens and not tokens)
        allowed = matcher.allowed_tokens()
        if token not in allowed or any(len(spell(t) or b"") > left for t in allowed):
            break
        matcher.advance(token)
        tokens.append(token)
        left -= len(spell(token) or b"")
    return tokens


def tokenize_after(
    forced: bytes,
    written: Sequence[int],
    vocabulary: Vocabulary,
    encode: Callable[[str], list[int]],
) -> tuple[list[int], int]:
    """The tokens of a text that comes after those `written`, and their length in bytes.

    A last space or half a character is left out. There are no tokens if the tokenizer would merge
    the text with the token before it, or rewrite it.
    """
    recent = takewhile(bool, (spelling_of(vocabulary, t) for t in reversed(written[-_CONTEXT:])))
    context = b"".join(reversed([spelling or b"" for spelling in recent]))
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    text = decoder.decode(context + forced)
    words = text.rstrip(" ")  # a last space opens the next word, and some tokenizers drop it
    length = max(0, len(forced) - len(decoder.getstate()[0]) - (len(text) - len(words)))
    rest = forced[:length]

    found = encode(words)
    for place in reversed(range(len(found))):
        spelling = spelling_of(vocabulary, found[place], opens=not written and place == 0)
        if spelling is None or not rest.endswith(spelling):
            break
        rest = rest[: len(rest) - len(spelling)]
        if not rest:
            return found[place:] if written else found, length
    return [], 0
