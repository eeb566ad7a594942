"""What the caches keep. A low `step_work` shows that a step has found its result there."""

import gc
import random
from contextlib import contextmanager

import pytest
from helpers import BYTES

from transformers_cfg import Grammar, GrammarError, Matcher, _kernel, set_limits
from transformers_cfg._tokens.vocabulary import variant

PATTERN = "[a-m ]*[aeiou][a-z ]{0,9}[.]"


@contextmanager
def little_work(units=2000):
    before = set_limits(step_work=units)
    try:
        yield
    finally:
        set_limits(**before)


def masks(grammar, vocabulary, tokens):
    matcher, found = Matcher(grammar, vocabulary), []
    for token in tokens:
        found.append(matcher.allowed_tokens())
        assert matcher.advance(token)
    return found


@pytest.fixture
def warm(llama3):
    """A function that gives some masks, which has run once. Cold, it takes much work."""
    grammar, tokens = Grammar.from_regex(PATTERN), llama3.encode("a blind man.")
    _kernel.tune()
    with little_work(), pytest.raises(GrammarError, match="step_work"):
        masks(grammar, llama3.vocabulary, tokens)
    expected = masks(grammar, llama3.vocabulary, tokens)
    return lambda vocabulary=llama3.vocabulary: (masks(grammar, vocabulary, tokens), expected)


def test_an_error_leaves_the_masks_of_others(warm, llama3):
    failing = Matcher(Grammar.from_regex(".*[aeiou].{41}"), llama3.vocabulary)
    with little_work(10_000), pytest.raises(GrammarError, match="step_work"):
        failing.allowed_tokens()
    with little_work():
        found, expected = warm()
    assert found == expected


@pytest.mark.own_process
def test_masks_that_are_in_use_survive_collections(warm, limits):
    limits(cache_bytes=2**22)
    counts = []
    for number in range(60):
        assert Grammar.from_regex(f"x{{{5000 + number}}}y{number}").accepts("x" * 4000) is False
        counts.append(_kernel.term_count())
        with little_work():
            found, expected = warm()
        assert found == expected
    assert counts != sorted(counts)  # some terms were freed


@pytest.mark.own_process
def test_a_collection_that_is_nearly_due_comes_before_a_new_grammar(limits):
    limits(cache_bytes=2**22)
    counts = []
    for number in range(300):
        grammar = Grammar.from_regex(f"x{{{500 + number}}}y{number}")
        counts.append(_kernel.term_count())
        assert not grammar.accepts("x" * 200) and not grammar.accepts("x")
        assert _kernel.term_count() > counts[-1]
    assert counts != sorted(counts)


@pytest.mark.own_process
def test_a_new_grammar_does_not_get_the_error_of_a_growing_matcher(limits):
    limits(cache_bytes=2**26, live_bytes=2**26)
    matcher = Matcher(Grammar.from_regex("x{0,900000}"), BYTES)
    for count in range(900_000):
        try:
            matcher.advance(ord("x") + 1)
        except GrammarError as error:
            assert "live_bytes" in str(error)
            break
        if count % 2000 == 0:
            Grammar.from_regex("a123")
    else:
        pytest.fail("live_bytes was never enforced")


def test_the_formulas_of_a_schema_need_no_garbage_collection():
    def read():
        members = {f"key {n}": {"type": "string", "maxLength": n} for n in range(50)}
        Grammar.from_json_schema({"type": "object", "properties": members})

    read()
    gc.collect()
    gc.disable()
    try:
        read()
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.own_process
def test_the_lists_of_unused_grammars_count_towards_the_cache(limits):
    """A few terms can keep a megabyte of choices alive."""
    choices, counts = [f"{number}".ljust(1000) for number in range(1000)], []
    limits(cache_bytes=2**22)
    for number in range(100):
        Matcher(Grammar.from_choices([*choices, str(number)]), BYTES).allowed_tokens()
        counts.append(_kernel.term_count())
    assert counts[-1] - counts[0] < 50  # each list has a term of its own


def test_other_end_tokens_share_the_masks(warm, llama3):
    vocabulary = variant(llama3.vocabulary, ends=(128002, *llama3.encode(" made")))
    with little_work():
        found, expected = warm(vocabulary)
    ends = set(vocabulary.eos_token_ids)
    assert not ends.isdisjoint(expected[1])
    assert list(map(set, found)) == [set(each) - ends for each in expected]


def test_a_long_text_is_not_counted_again_after_a_collection(llama3, limits):
    words = [each.decode() for each in llama3.token_bytes[1000:3000] if each[1:].isalpha()]
    text = "".join(random.Random(0).choices([w for w in words if w[0] == " "], k=3000))
    tokens = llama3.encode(text)
    limits(cache_bytes=2**22)
    grammar = Grammar.tagged(text, ["person"])
    matcher = Matcher(grammar, llama3.vocabulary, max_new_tokens=len(tokens) + 20)
    with little_work(1_000_000):
        for token in tokens[:300]:
            assert token in matcher.allowed_tokens() and matcher.advance(token)
        _kernel.tune()
        with pytest.raises(GrammarError, match="step_work"):
            matcher.allowed_tokens()
