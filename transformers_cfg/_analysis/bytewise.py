"""Matchers that read bytes, for asking the kernel about an expression with no model at hand."""

from functools import lru_cache
from typing import cast

from transformers_cfg import _kernel
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import Expression

END = 256  # tokens below it are the bytes, and those above it are special


def viable_prefix(compiled: _kernel.Grammar, text: str) -> str:
    """Returns the longest prefix of the text that is also a prefix of a sentence."""
    data = utf8(text)
    return data[: compiled.viable_length(data)].decode("utf-8", "ignore")


def byte_language(root: Expression, specials: int = 0) -> _kernel.Language:
    """Compiles an expression over bytes and `specials` special tokens, which it names by id."""
    compiled, references = lower(root)
    ranges = (cast(range, tokens.which[0]) for tokens in references)
    ids = [([(span.start, span.stop)], False) for span in ranges]
    return _kernel.Language(compiled, _byte_vocabulary(specials), ids)


def text_language(root: Expression) -> _kernel.Language:
    """Compiles an expression over bytes alone, so that its token references match nothing."""
    compiled, references = lower(root)
    return _kernel.Language(compiled, _byte_vocabulary(0), [([], False)] * len(references))


def matcher_after(language: _kernel.Language, prefix: bytes) -> _kernel.Matcher:
    """Returns a matcher that has read `prefix`, which must be a prefix of a sentence."""
    matcher = _kernel.Matcher(language, _kernel.UNBOUNDED)
    for byte in prefix:
        matcher.advance(byte)
    return matcher


def may_follow(matcher: _kernel.Matcher, text: str) -> bool:
    return all(map(matcher.fork().advance, utf8(text)))


@lru_cache(maxsize=4)
def _byte_vocabulary(specials: int) -> _kernel.Vocabulary:
    spellings = [*(bytes([byte]) for byte in range(END)), *[None] * (1 + specials)]
    return _kernel.Vocabulary(spellings, [], [], [END])
