"""The operators, lists of choices, automata and pickling."""

import copy
import multiprocessing
import operator
import pickle
import random
import re
from functools import reduce

import interegular
import numpy as np
import pytest
from helpers import BYTES, masks_accept
from languages import check_masks, sentences, texts

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary

PIECES = "abé"
SHORT = set(texts(PIECES, 4))
PARENTHESES = 'root ::= "(" root ")" | "x"'


def random_grammar(rng, depth):
    """A regular grammar from any reader, and its sentences among the short texts."""
    if depth == 0:
        word = "".join(rng.choices(PIECES, k=3))
        words = rng.sample(sorted(SHORT), 12)
        pattern = rng.choice(["a*b?", "[ab]*a[ab]", "(?:é|ab)+", ".{2,3}", "[^a]*", "(?s).*"])
        make, language = rng.choice(
            [
                (lambda: Grammar.from_regex(pattern), pattern),
                (lambda: Grammar.from_fsm(interegular.parse_pattern(pattern).to_fsm()), pattern),
                (lambda: Grammar.from_choices(words), "|".join(words)),
                (lambda: Grammar.span(word), "|".join([*word, word[:2], word[1:], word])),
                (lambda: Grammar.from_gbnf('root ::= "a" root | "bé" root | ""'), "(a|bé)*"),
                (lambda: Grammar.from_lark('start: start "ab" | "é" | start "a"'), "é(ab|a)*"),
                (lambda: Grammar.tagged("aa", {"x": ("b", "é")}), "(a|baé){2}|baaé"),
            ]
        )
        return make(), {text for text in SHORT if re.fullmatch(language, text)}

    def joined(left, right):
        return {x + y for x in left for y in right} & SHORT

    (a, left), (b, right) = random_grammar(rng, depth - 1), random_grammar(rng, depth - 1)
    options = [
        (lambda: a | b, left | right),
        (lambda: a + b, joined(left, right)),
        (lambda: a & b, left & right),
        (lambda: a - b, left - right),
        (lambda: b - a, right - left),
        (a.optional, left | {""}),
        (lambda: a.repeat(1, 2), left | joined(left, left)),
    ]
    make, language = rng.choice([option for option in options if option[1]])
    return make(), language


def test_random_combinations_have_exact_masks(tuning):
    rng = random.Random(0)
    short = Grammar.from_regex(f"[{PIECES}]{{0,4}}")
    for _ in range(100):
        grammar, language = random_grammar(rng, rng.randint(1, 3))
        check_masks(grammar & short, language, PIECES)


def test_a_str_is_a_literal_on_either_side():
    digit = Grammar.from_regex("[0-2]")
    assert sentences("." + digit + "*") == {".0*", ".1*", ".2*"}
    assert sentences("[" | digit | "") == {"[", "", "0", "1", "2"}
    assert sentences(digit - "1") == {"0", "2"}
    assert sentences("1" & digit) == sentences(digit & "1") == {"1"}
    assert sentences("7" - digit) == {"7"}


def test_recursive_grammars_join_and_keep_their_own_rules():
    brackets = Grammar.from_gbnf('root ::= "[" root "]" | "y"')
    grammar = (Grammar.from_gbnf(PARENTHESES) | brackets + ";").repeat(2)
    assert grammar.accepts("((x))[y];x")
    assert not any(map(grammar.accepts, ["x", "([y]);x", "[x];x"]))


def test_a_union_is_not_determinised(llama3):
    patterns = [Grammar.from_regex(f"[ab]*a[ab]{{{count}}}") for count in range(50, 90)]
    union = reduce(operator.or_, patterns)
    assert llama3.accepts(union, "ba" + "b" * 89)
    assert not llama3.accepts(union, "ba" + "b" * 90)


def test_long_chains_of_operators():
    start = Grammar.from_choices([""])
    words = [str(number) for number in range(20_000)]
    assert reduce(operator.add, words, start).accepts("".join(words))
    assert reduce(operator.or_, words[:5000], start).accepts("4999")
    doubled = reduce(lambda grammar, _: grammar | grammar, range(60), start | "a")
    assert sentences(doubled) == {"", "a"}


def test_a_difference_closes_the_way_to_what_it_removes():
    matcher = Matcher(Grammar.from_regex("ab+|cd") - Grammar.from_regex("a.*"), BYTES)
    assert matcher.allowed_tokens() == [ord("c") + 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: Grammar.from_gbnf(PARENTHESES) & a, "the left one is not: its rule 'root' can"),
        (lambda a: a - Grammar.from_gbnf(PARENTHESES), "the right one is not"),
        (lambda a: a - Grammar.from_gbnf('root ::= "a" root* | "b"'), "must be regular"),
        (lambda a: (a + Grammar.token(0)) & a, "refers to a token"),
        (lambda a: a & "b", "no text matches"),
        (lambda a: a - Grammar.from_regex("a*"), "no text matches"),
        (lambda a: a.repeat(3, 2), "below min"),
        (lambda a: a.repeat(-1), "0 or more"),
        (lambda a: a.repeat(10**10), "over the limit"),
        (lambda a: Grammar.from_choices([]), "no choices"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(GrammarError, match=message):
        make(Grammar.from_regex("a+"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Grammar.from_choices("yes"),
        lambda: Grammar.from_choices(["1", 2]),
        lambda: Grammar.from_fsm("a+"),
        lambda: Grammar.from_regex("a") | None,
        lambda: Grammar.from_regex("a").repeat(1.5),
    ],
)
def test_wrong_types(make):
    with pytest.raises(TypeError):
        make()


def test_choices_may_be_empty_repeated_or_the_start_of_others(tuning):
    choices = ["", "a", "ab", "ab", "abé", "é", "bébé"]
    check_masks(Grammar.from_choices(iter(choices)), choices, PIECES)


def test_choices_and_spans_with_long_common_prefixes(tuning):
    # The kernel keeps the length of a common prefix in one byte.
    choices = ["a" * size + end for size in (1, *range(252, 259)) for end in texts(PIECES, 2)]
    check_masks(Grammar.from_choices(choices), choices, PIECES)
    text = "a" * 258 + "éb"
    spans = {text[begin:end] for end in range(len(text) + 1) for begin in range(end)}
    check_masks(Grammar.span(text), spans, PIECES)


def test_over_a_thousand_choices_with_one_first_letter():
    # The kernel finds the end of so large a group by binary search, and not by a scan.
    choices = texts(PIECES, 7)
    check_masks(Grammar.from_choices(choices), choices, PIECES)


def test_a_large_catalogue(llama3):
    grammar = Grammar.from_choices(f"Item {number * 7} of Zürich" for number in range(200_000))
    assert llama3.accepts(grammar, "Item 699993 of Zürich")
    assert not llama3.accepts(grammar, "Item 699994 of Zürich")


def test_the_operations_of_interegular():
    a, b = (interegular.parse_pattern(p).to_fsm() for p in ("[ab]*a[ab]{3}", "(?i)a[^b]*"))
    for fsm in (a, a & b, a - b, a | b, a ^ b, b.everythingbut(), a.reversed()):
        grammar = Grammar.from_fsm(fsm)
        assert all(grammar.accepts(text) == fsm.accepts(text) for text in texts("abAé", 5))


def test_every_kind_of_grammar_survives_pickling():
    grammar = (
        Grammar.from_gbnf(PARENTHESES)
        + (Grammar.from_regex("(?=a)[ab]+") - "ab")
        + Grammar.from_choices(["1", "2"]).repeat(2, 3)
        + Grammar.span("hello")
        + Grammar.tagged("!", ["t"])
        + Grammar.token("<t>")
    )
    vocabulary = Vocabulary([*BYTES._table.token_bytes, None], 0, special_tokens={"<t>": 257})
    twin = pickle.loads(pickle.dumps(grammar))
    for text, expected in [(b"(x)aa12ell<t>!</t>", True), (b"(x)ab12ell!", False)]:
        assert masks_accept(twin, vocabulary, [*(byte + 1 for byte in text), 257]) == expected
    assert copy.copy(grammar) is copy.deepcopy(grammar) is grammar


def test_a_very_deep_grammar_survives_pickling():
    grammar = Grammar.from_gbnf("root ::= " + '("a" ' * 50_000 + ")" * 50_000)
    twin = pickle.loads(pickle.dumps(grammar))
    assert twin.accepts("a" * 50_000)
    assert not twin.accepts("a" * 49_999)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_worker_processes(method):
    grammar = Grammar.from_lark('start: /[ab]/ "!"?')
    expected = sentences(grammar)  # the caches are warm when the process forks
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(sentences, [grammar]).get(60) == expected == {"a", "b", "a!", "b!"}


def test_counts_and_seeds_may_be_numpy_integers():
    two = np.int64(2)
    assert Grammar.from_regex("a").repeat(two, two).sample(two) == "aa"
    short = Grammar.until(".", max_length=two)
    assert short.accepts("ab.") and not short.accepts("abc.")
