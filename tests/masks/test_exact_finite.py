"""Intersections, differences, tables and poor vocabularies, beside plain sets of sentences."""

import random
import re
from functools import cache, reduce
from itertools import product
from operator import sub

import pytest
from finite_languages import LETTERS, finite_language, random_tokens
from helpers import BYTES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._masks.matcher import narrowed_lengths

ALL_BYTES = sorted(set(LETTERS.encode()))


def fewest_tokens(sentences, token_bytes):
    """A function from a text to the fewest tokens that make it a sentence, or to infinity."""
    prefixes = {sentence[:end] for sentence in sentences for end in range(len(sentence) + 1)}

    @cache
    def fewest(text):
        if text in sentences or text not in prefixes:
            return 0 if text in sentences else float("inf")
        return 1 + min(fewest(text + token) for token in token_bytes[1:])

    return fewest


def cases(count):
    for seed in range(count):
        rng = random.Random(seed)
        make_grammar, sentences = finite_language(rng)
        token_bytes = random_tokens(rng, rng.sample(ALL_BYTES, rng.choice([5, 5, 4, 3])))
        if seed % 4 == 0:  # a vocabulary of whole characters is read another way
            words = (token.decode(errors="ignore").encode() for token in token_bytes[1:])
            token_bytes = [None, b"b", *filter(None, words)]
        fewest = fewest_tokens(sentences, token_bytes)
        if fewest(b"") < float("inf"):
            yield rng, make_grammar(), token_bytes, fewest
        else:
            with pytest.raises(GrammarError, match=r"no text matches|cannot spell"):
                Matcher(make_grammar(), Vocabulary(token_bytes, 0))


def vocabulary_of(token_bytes, rng):
    """The end token may have bytes too, and must still never match them."""
    end = rng.choice([None, rng.choice(token_bytes), bytes([rng.choice(ALL_BYTES)])])
    return Vocabulary([end, *token_bytes[1:]], 0)


def that_fit(text, token_bytes, fewest, left):
    rest = [t for t, token in enumerate(token_bytes) if token and fewest(text + token) < left]
    return [0] * (fewest(text) == 0) + rest


def test_masks_equal_the_sets(tuning):
    for rng, grammar, token_bytes, fewest in cases(400):
        matcher, text = Matcher(grammar, vocabulary_of(token_bytes, rng)), b""
        while True:
            allowed = that_fit(text, token_bytes, fewest, float("inf"))
            assert matcher.allowed_tokens() == allowed
            assert [t for t in range(len(token_bytes)) if matcher.fork().advance(t)] == allowed
            if allowed == [0]:
                break
            token = rng.choice([token for token in allowed if token])
            matcher.advance(token)
            text += token_bytes[token]


def test_a_budget_allows_only_what_fits_and_never_strands(tuning):
    for rng, grammar, token_bytes, fewest in cases(400):
        budget = fewest(b"") + rng.choice([0, 1, 2, 10])
        try:
            matcher = Matcher(grammar, vocabulary_of(token_bytes, rng), max_new_tokens=budget)
        except GrammarError:
            assert budget < 10  # no sentence is longer than that in bytes
            continue
        text, hurried = b"", False
        for left in range(budget, -1, -1):
            allowed = matcher.allowed_tokens()
            roomy = that_fit(text, token_bytes, fewest, float("inf"))
            assert allowed
            assert set(allowed) <= set(that_fit(text, token_bytes, fewest, left))
            assert [t for t in range(len(token_bytes)) if matcher.fork().advance(t)] == allowed
            assert allowed == roomy or budget < 10
            hurried |= allowed != roomy
            assert bool(narrowed_lengths(matcher)) == hurried
            if allowed == [0]:
                break
            token = rng.choice([token for token in allowed if token])
            matcher.advance(token)
            text += token_bytes[token]
        assert fewest(text) == 0


@pytest.mark.parametrize("excluded", ["", "|a+é", "|.*üü.*"])
def test_exceptions_to_a_loop_equal_the_sets(tuning, excluded):
    # Long enough for each token, and for a way on after it.
    keys = {"".join(letters) for size in range(6) for letters in product("aéü", repeat=size)}
    keys -= {key for key in keys if key and re.fullmatch(excluded, key)}
    for seed in range(60):
        rng = random.Random(seed)
        token_bytes = random_tokens(rng, ALL_BYTES)
        names = {"".join(rng.choices("aéü", k=rng.randint(0, 3))) for _ in range(4)}
        ends = rng.choice([["b"], ["ba", "b"], ["b", "üb"]])
        key = Grammar.from_regex("[aéü]*") - Grammar.from_regex("|".join(names) + excluded)
        matcher = Matcher(key + Grammar.from_regex("|".join(ends)), Vocabulary(token_bytes, 0))
        sentences = {(key + end).encode() for key in keys - names for end in ends}
        expected = that_fit(b"", token_bytes, fewest_tokens(sentences, token_bytes), float("inf"))
        assert matcher.allowed_tokens() == expected


# Each is near a shortcut that would be wrong for it. The second part, if any, is left out.
NEAR_MISSES = [
    ['([a-z] | "aa"){0,2} "/"'],
    ['([a-z]* "/"?) "1"'],
    ['[^é/]* "/"'],
    ['[a-z]{2,9} "/"'],
    ['[a-z1]{2} [/1] "z"'],
    ['[a-z] "zzzz" | "/"+', '"azzzz"'],
    ['[a-z1]* "/"', '("a" [a-z1]* "z" | "z" | "a1" | "zz1") "/" | "/" | "az1/"'],
]


@pytest.mark.parametrize("bodies", NEAR_MISSES, ids=" - ".join)
def test_masks_of_all_short_tokens_agree_with_single_tokens(tuning, bodies):
    words = (word for size in range(1, 5) for word in product("az1/éü", repeat=size))
    token_bytes = [None, *("".join(word).encode() for word in words), *BYTES._table.token_bytes]
    grammar = reduce(sub, (Grammar.from_gbnf(f"root ::= {body}") for body in bodies))
    matcher = Matcher(grammar, Vocabulary(token_bytes, 0))
    expected = [token for token in range(len(token_bytes)) if matcher.fork().advance(token)]
    assert matcher.allowed_tokens() == expected


WIDE = [
    lambda: Grammar.from_regex('[^"]*') - Grammar.from_regex(r"a|the|\.| t|ü| the\.|_id|"),
    lambda: Grammar.from_regex('[^"]*') - Grammar.from_regex(r".*(th|_).*|e.*s|a|an|\.| t|ü|"),
    lambda: Grammar.from_regex(r"\w+( \w+)*\.") & Grammar.from_regex(".{0,19}"),
    lambda: Grammar.from_regex("[^@]*@[a-z]{3}") & Grammar.from_regex('[^"]{3,40}'),
    lambda: Grammar.until("</", max_length=150),
    lambda: Grammar.from_regex(r'([^"\\\n]|\\["\\n]){3,30}'),
    lambda: Grammar.from_regex(r'[^"\s]{0,25}'),
    lambda: Grammar.from_regex("[a-z .]{2,}"),
    lambda: Grammar.from_regex(r"(\w{4}[_e])+"),
    lambda: Grammar.from_regex(r"(\w[\w-]{0,12}\w\.)+"),
]


@pytest.mark.parametrize("make_head", WIDE, ids=range(len(WIDE)))
def test_guided_walks_of_a_real_vocabulary_agree_with_single_tokens(make_head, llama3):
    """The sets above vouch for `advance`, but their vocabularies have no deep subtrees."""
    token_bytes = [None, *llama3.token_bytes[:256], *llama3.token_bytes[256:100_000:7]]
    matcher = Matcher(make_head() + Grammar.from_regex('"[,:} \n]*'), Vocabulary(token_bytes, 0))
    rng = random.Random(0)
    for _ in range(12):
        allowed = matcher.allowed_tokens()
        assert allowed == [t for t in range(len(token_bytes)) if matcher.fork().advance(t)]
        matcher.advance(rng.choice(allowed))


@pytest.mark.parametrize(
    "pattern", ["(a|é)*éab", "a*(éé|bbb)", "a*(\\n|bbb)", "[aé]*b[ab]{2}|éééé"]
)
def test_a_pattern_with_a_maximum_length_equals_the_set(tuning, pattern):
    """Its states share the search for a shortest sentence, which may be just too long."""
    texts = ["".join(letters) for size in range(8) for letters in product("abé", repeat=size)]
    for most in range(7, 2, -1):
        grammar = Grammar.from_regex(pattern) & Grammar.from_regex(f".{{0,{most}}}")
        sentences = {t.encode() for t in texts if len(t) <= most and re.fullmatch(pattern, t)}
        prefixes = {text[:size] for text in sentences for size in range(len(text) + 1)}
        for prefix in prefixes:
            matcher = Matcher(grammar, BYTES)
            assert all(matcher.advance(byte + 1) for byte in prefix)
            following = [
                b + 1 for b in sorted(set("abé".encode())) if prefix + bytes([b]) in prefixes
            ]
            assert matcher.allowed_tokens() == [0] * (prefix in sentences) + following
