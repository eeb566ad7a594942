"""The verdict of the jsonschema library, and random walks over masks to put before it."""

import json
import re
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import cache
from math import inf
from types import SimpleNamespace
from unittest.mock import patch

import jsonschema
import numpy as np
import referencing
import regex

from transformers_cfg import Matcher

_ECMA = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    r"\d": "[0-9]",
    r"\w": "[A-Za-z0-9_]",
    r"\s": r"[\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]",
    r"\b": r"(?a:\b)",
}
_ECMA |= {name.upper(): "[^" + _ECMA[name][1:] for name in (r"\d", r"\w", r"\s")}


@cache
def _as_ecma(pattern):
    def in_class(match):
        found = match[0]
        if found[0] == "\\":
            return found if found == r"\b" else _ECMA.get(found, found)
        return "\\" + found

    def outside(match):
        if match[0][0] != "[":
            return _ECMA.get(match[0], match[0])
        return "[" + re.sub(r"\\.|[\[&|~]", in_class, match[0][1:])

    return regex.compile(re.sub(r"\[(?:\\.|[^\]\\])*\]|\\.|[$.]", outside, pattern), regex.V1)


_ECMA_RE = SimpleNamespace(search=lambda pattern, text: _as_ecma(pattern).search(text))


def _multiple_of(validator, size, instance, schema):
    if validator.is_type(instance, "number") and (
        abs(instance) == inf or Fraction(str(instance)) % Fraction(str(size))
    ):
        yield jsonschema.ValidationError(f"{instance} is not a multiple of {size}")


@contextmanager
def validators(schema):
    """The library's own, with a format checker and without, and mended to fit the specification.

    It matches patterns with Python's `re`, and it holds that 0.07 is not a multiple of 0.01.
    """
    base = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    with ExitStack() as stack:
        stack.enter_context(patch.dict(base.VALIDATORS, multipleOf=_multiple_of))
        for module in ("_keywords", "_legacy_keywords", "_utils"):
            stack.enter_context(patch(f"jsonschema.{module}.re", _ECMA_RE))
        yield [
            base(schema, format_checker=checker, registry=referencing.Registry())
            for checker in (base.FORMAT_CHECKER, None)
        ]


def validator_for(schema):
    """A test of whether an instance is valid both when formats are asserted and when not."""

    def is_valid(instance):
        with validators(schema) as both:
            return all(validator.is_valid(instance) for validator in both)

    return is_valid


class Walker:
    """Picks allowed tokens at random, and leans more and more to those that close something."""

    def __init__(self, vocabulary, token_bytes):
        self.vocabulary, self.token_bytes = vocabulary, token_bytes
        self.mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)
        single = {text: token for token, text in enumerate(token_bytes) if text and len(text) == 1}
        self.closers = [single[bytes([byte])] for byte in b'"}],:@']
        self.plain = [single[bytes([byte])] for byte in b'abcx0123456789.-e[{"\\']

    def walk(self, grammar, rng, steps=400):
        """The text, or None if it has not ended in time. A dead end fails the test."""
        matcher, end = Matcher(grammar, self.vocabulary), self.vocabulary.eos_token_ids[0]
        written, mask = b"", self.mask
        for step in range(steps):
            matcher.fill_bitmask(mask)
            words = np.flatnonzero(mask)
            assert len(words), f"dead end after {written}"
            if matcher.is_complete and rng.random() < 0.4:
                return written.decode()
            pool = self.closers if rng.random() < 0.25 + step / 100 else self.plain
            pool = [token for token in pool if mask[token >> 5] >> (token & 31) & 1]
            if pool and rng.random() < 0.9:
                token = rng.choice(pool)
            else:
                word = int(rng.choice(words))
                token = 32 * word + rng.choice([n for n in range(32) if mask[word] >> n & 1])
            assert matcher.advance(token)
            if token == end or self.token_bytes[token] is None:
                return written.decode()
            written += self.token_bytes[token]
        return None


def dumps(value):
    return json.dumps(value, ensure_ascii=False)
