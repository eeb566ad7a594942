"""Hostile grammars and texts work, or meet a limit that says its name. Nothing else is harmed."""

import gc
import os
import random
import signal
import threading
from itertools import product

import pytest
from helpers import BYTES, masks_accept

from transformers_cfg import Grammar, GrammarError, Matcher, _kernel, set_limits
from transformers_cfg._definition import Definition
from transformers_cfg._expression.nodes import Difference, Repeat, Sequence, Text
from transformers_cfg._grammar import grammar_of

SUMS = 'root ::= root "+" root | "1"'


def gbnf(body):
    return Grammar.from_gbnf("root ::= " + body)


def through_masks(grammar, text):
    return masks_accept(grammar, BYTES, [byte + 1 for byte in text.encode()])


def endless_search():
    """An empty language, which only a search of 2^40 states can tell."""
    return gbnf('[ab]* "a" [ab]{40}') - gbnf('[ab]* "a" [ab]{20} [ab]{20}')


def test_200_000_nested_parentheses():
    assert through_masks(gbnf("(" * 200_000 + '"a"' + ")" * 200_000), "a")
    assert through_masks(gbnf("(" * 200_000 + '"a"' + ' "b")' * 200_000), "a" + "b" * 200_000)
    assert through_masks(gbnf('("b" | ' * 20_000 + '"a"' + ' "c"?)' * 20_000), "ac")


def test_a_long_chain_of_alternatives():
    grammar = gbnf("".join(f'("{n}." | ' for n in range(50_000)) + '"a"' + ")" * 50_000)
    assert [grammar.accepts(text) for text in ("0.", "49999.", "a", "50000.")] == [1, 1, 1, 0]


def test_sixty_rules_that_each_double_the_last():
    rules = "".join(f"\nr{n + 1} ::= r{n} r{n}" for n in range(60))
    assert through_masks(gbnf('r60\nr0 ::= "a"?' + rules), "a" * 20)
    assert Matcher(gbnf('r60\nr0 ::= "a"' + rules), BYTES).allowed_tokens() == [ord("a") + 1]


def test_nested_counts():
    assert through_masks(gbnf('(("a"{1,1000}){1,1000}){1,1000}'), "a" * 5000)


def test_nested_counts_keep_their_gaps():
    for a, b, c, d in product(range(5), repeat=4):
        if a <= b and c <= d:
            grammar = gbnf(f'("x"{{{a},{b}}}){{{c},{d}}}')
            lengths = {n for rounds in range(c, d + 1) for n in range(a * rounds, b * rounds + 1)}
            assert {n for n in range(18) if grammar.accepts("x" * n)} == lengths
    assert through_masks(gbnf('(("a"{2,1000}){2,1000}){2,1000}'), "a" * 5000)


def test_many_token_references(llama3):
    assert Matcher(gbnf("<[0-127999]> " * 1000), llama3.vocabulary).advance(5)
    with pytest.raises(GrammarError, match="step_work"):
        Matcher(gbnf(" ".join(f"<[{n}-127999]>" for n in range(1000))), llama3.vocabulary)


def test_spans_of_a_repetitive_text():
    assert through_masks(Grammar.span("the cat sat. " * 20_000), "sat. the cat")


def test_a_state_that_keeps_growing(limits):
    rules = [f'r{n} ::= "a" r{n} "{n}" | "b"' for n in range(200)]
    grammar = gbnf(" | ".join(f"r{n}" for n in range(200)) + "\n" + "\n".join(rules))
    gc.collect()
    limits(cache_bytes=2**23, live_bytes=2**26)
    with pytest.raises(GrammarError, match="live_bytes"):
        grammar.accepts("a" * 100_000)
    assert grammar.accepts("ab7")


def test_text_nested_500_000_deep():
    assert through_masks(gbnf('("[" root "]")?'), "[" * 500_000 + "]" * 500_000)


def test_a_pattern_with_an_exponential_automaton():
    text = "".join(random.Random(0).choices("ab", k=2000))
    for letter in "ab":
        assert through_masks(gbnf('[ab]* "a" [ab]{200}'), text + letter + text[:200]) == (
            letter == "a"
        )


def test_a_200_kb_literal():
    text = "".join(random.Random(0).choices("abc ", k=200_000))
    assert through_masks(gbnf(f'"{text}"'), text)


def test_right_recursion_stays_one_state():
    grammar = gbnf('"a" root | "b" other | ""\nother ::= "c" root')
    before = _kernel.term_count()
    assert through_masks(grammar, "abc" * 133_334)
    assert _kernel.term_count() - before < 100


def test_150_ambiguous_operators():
    assert through_masks(Grammar.from_gbnf(SUMS), "+".join("1" * 151))


@pytest.mark.parametrize("limit", ["step_work", "step_bytes"])
def test_a_limit_is_named_and_leaves_the_matcher_usable(limit, limits, llama3):
    grammar = Grammar.builtin("json")
    matcher = Matcher(grammar, llama3.vocabulary, max_new_tokens=6)
    assert all(map(matcher.advance, llama3.encode('["a')))
    expected = matcher.allowed_tokens()
    for allowance in [3**power for power in range(3, 10)]:  # to stop it in many places
        _kernel.tune()  # which drops the caches
        before = limits(**{limit: allowance})
        with pytest.raises(GrammarError, match=rf"set_limits\({limit}="):
            matcher.allowed_tokens()
        limits(**before)
        assert matcher.allowed_tokens() == expected


def test_a_compilation_can_be_stopped_anywhere(limits):
    for allowance in range(0, 400, 10):
        _kernel.tune()
        before = limits(step_work=allowance)
        with pytest.raises(GrammarError, match="step_work"):
            Grammar.from_gbnf('root ::= a "x" | "(" root ")"\na ::= root? "y" | a a [^a]')
        limits(**before)
        assert through_masks(Grammar.from_gbnf(SUMS), "1+1")


def test_the_default_limits_stop_an_endless_search():
    with pytest.raises(GrammarError, match="the limit step_"):
        endless_search()


def test_differences_nested_too_deeply_for_the_stack():
    expression = gbnf("[a-z]+")._definition.expression
    for _ in range(1000):
        expression = Difference(Sequence((expression, Repeat(Text("b"), 0, 1))), Text("a"))
    with pytest.raises(GrammarError, match="nested"):
        grammar = grammar_of(Definition(expression))
        _kernel.tune()
        grammar.accepts("a")


@pytest.fixture
def press_ctrl_c_soon():
    if os.name == "nt":
        pytest.skip("needs POSIX signals")
    # A process that a shell runs in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can only run if the kernel gives up the GIL.
    yield threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_interrupts_a_long_call(limits, press_ctrl_c_soon):
    limits(step_work=2**62, step_bytes=3 * 2**30)
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt) as caught:
        endless_search()
    assert caught.value.__context__ is None
    assert through_masks(Grammar.from_gbnf(SUMS), "1+1")


@pytest.mark.own_process
def test_terms_are_freed_when_the_cache_is_full(limits):
    limits(cache_bytes=2**20)
    _kernel.tune()
    before = _kernel.term_count()
    for number in range(3000):
        word = f"{number}-{number**5}"
        assert through_masks(gbnf(f'"{word}" | "(" root ")"'), f"(({word}))")
        assert _kernel.term_count() - before < 10_000


def test_wrong_limits():
    with pytest.raises(TypeError, match="unexpected keyword argument"):
        set_limits(cache=1)
    with pytest.raises(ValueError, match="whole number"):
        set_limits(nesting=-1)


def test_a_lookahead_that_has_failed_ends_the_search():
    grammar = Grammar.from_regex(r"(?!.*(?:\.\.|__))(?!.*\bfoo\b)[\w. ]{3,200}")
    assert [grammar.accepts(text) for text in ("a foo b", "a food b")] == [False, True]
