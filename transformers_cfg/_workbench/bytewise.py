"""Matchers that read bytes, for asking the kernel about a grammar with no model at hand."""

from functools import lru_cache

from .._grammar import Grammar
from .._matcher import Matcher
from .._vocabulary import Vocabulary

END = 256  # tokens below it are the bytes, and those above it are special


@lru_cache(maxsize=4)
def byte_vocabulary(specials: int = 0) -> Vocabulary:
    return Vocabulary([*(bytes([byte]) for byte in range(END)), *[None] * (1 + specials)], END)


def utf8(text: str) -> bytes:
    """A lone surrogate becomes ill-formed UTF-8, which no grammar matches."""
    return text.encode("utf-8", "surrogatepass")


def matcher_after(grammar: Grammar, prefix: bytes, specials: int = 0) -> Matcher:
    """`prefix` must be the start of a sentence."""
    matcher = Matcher(grammar, byte_vocabulary(specials))
    for byte in prefix:
        matcher.advance(byte)
    return matcher


def may_follow(matcher: Matcher, text: str) -> bool:
    return all(map(matcher.fork().advance, utf8(text)))
