"""Masks equal those of the reference recognizer, however the kernel is tuned."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_grammars import EDGES, STRING_LETTERS, grammars, split_tokens, strings
from reference import Reference

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary


def compare_on_a_walk(text, rules, token_bytes, seed):
    reference = Reference(rules, token_bytes, eos=0)
    if not reference.has_sentences:
        with pytest.raises(GrammarError, match=r"no text matches|cannot spell"):
            Matcher(Grammar.from_gbnf(text), Vocabulary(token_bytes, 0))
        return
    matcher = Matcher(Grammar.from_gbnf(text), Vocabulary(token_bytes, 0))
    rng = random.Random(seed)
    for _ in range(8):
        allowed = reference.allowed_tokens()
        assert matcher.allowed_tokens() == allowed
        assert matcher.is_complete == reference.is_complete
        other = rng.randrange(len(token_bytes))
        assert matcher.fork().advance(other) == (other in allowed)
        # Most single bytes would be the same step, and the end would come too soon.
        weights = [len(token_bytes[token] or b"") ** 3 + 0.05 for token in allowed]
        [token] = rng.choices(allowed, weights)
        assert matcher.advance(token)
        reference.advance(token)


@settings(max_examples=400)
@given(grammar=grammars(), token_bytes=split_tokens(), seed=st.integers(0, 999))
def test_masks_equal_the_reference(tuning, grammar, token_bytes, seed):
    compare_on_a_walk(*grammar, token_bytes, seed)


@settings(max_examples=120)
@given(grammar=grammars(letters=EDGES), token_bytes=split_tokens(EDGES), seed=st.integers(0, 999))
def test_subtrees_that_are_taken_whole_equal_the_reference(tuning, grammar, token_bytes, seed):
    compare_on_a_walk(*grammar, token_bytes, seed)


@settings(max_examples=200)
@given(grammar=strings(), token_bytes=split_tokens(STRING_LETTERS), seed=st.integers(0, 999))
def test_counted_strings_equal_the_reference(tuning, grammar, token_bytes, seed):
    compare_on_a_walk(*grammar, token_bytes, seed)


# Ids 0 to 5 can be named. The letters that remain can still spell any sentence over them.
WHOLE_CHARACTERS = [None, None, None, b"ab", b"aa", "(é".encode(), b"", b"ba", b"a(a"]


@settings(max_examples=120)
@given(grammar=grammars(token_ids=range(6)), seed=st.integers(0, 999))
def test_token_references_equal_the_reference(tuning, grammar, seed):
    text, rules = grammar
    edges = "\0'()`abcèéêûüý₫€₭🗿😀😁"  # of every class that can be drawn
    compare_on_a_walk(text, rules, WHOLE_CHARACTERS + [c.encode() for c in edges], seed)
