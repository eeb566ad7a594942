"""Compares a grammar with a Python predicate, over every short text."""

from itertools import product

from helpers import BYTES

from transformers_cfg import GrammarError, Matcher, Vocabulary


def texts(pieces, most):
    return ["".join(text) for count in range(most + 1) for text in product(pieces, repeat=count)]


def acceptor(make, *arguments):
    """`accepts` of a grammar, also of one that is refused for having no sentence."""
    try:
        return make(*arguments).accepts
    except GrammarError as error:
        if "no text matches" not in str(error):
            raise
        return lambda text: False


def sentences(grammar, most=10_000):
    """All of a finite language, as the masks give it. A dead end fails."""
    found = set()
    stack = [(b"", Matcher(grammar, BYTES))]
    while stack:
        text, matcher = stack.pop()
        allowed = matcher.allowed_tokens()
        assert allowed, f"a dead end after {text!r}"
        assert len(found) + len(stack) < most
        if matcher.is_complete:
            found.add(text.decode())
        for token in filter(None, allowed):
            after = matcher.fork()
            assert after.advance(token)
            stack.append((text + bytes([token - 1]), after))
    return found


def check_masks(grammar, language, pieces):
    """The masks over tokens of one to three pieces, at each start of a finite language."""
    tokens = [None, *dict.fromkeys(text.encode() for text in texts(pieces, 3)[1:])]
    vocabulary = Vocabulary(tokens, 0)
    whole = {text.encode() for text in language}
    starts = {text[:end] for text in whole for end in range(len(text) + 1)}
    seen, stack = {b""}, [(b"", Matcher(grammar, vocabulary))]
    while stack:
        text, matcher = stack.pop()
        expected = [t for t, token in enumerate(tokens) if token and text + token in starts]
        assert matcher.allowed_tokens() == [0] * (text in whole) + expected, text
        for token in expected:
            if text + tokens[token] not in seen:
                seen.add(text + tokens[token])
                stack.append((text + tokens[token], matcher.fork()))
                assert stack[-1][1].advance(token)
