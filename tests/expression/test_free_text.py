"""Free text up to a marker, and thinking before an answer."""

import random
import re

import pytest
from helpers import BYTES, masks_accept
from languages import check_masks, texts

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary, after_thinking

PIECES = "abé"
OPEN, CLOSE, OTHER = 257, 258, 259
SPECIAL = Vocabulary(
    [*BYTES._table.token_bytes, None, None, None, b"hmm"],
    0,
    special_tokens={"<think>": OPEN, "</think>": CLOSE, "<pad>": OTHER},
)
TOKENS = (Grammar.token("<think>"), Grammar.token("</think>"))
ANSWER = Grammar.from_choices(["yes", "no"])


def writes(grammar, *parts):
    """Whether the masks allow these texts and special tokens."""
    tokens = []
    for part in parts:
        tokens += [part] if isinstance(part, int) else [byte + 1 for byte in part.encode()]
    return masks_accept(grammar, SPECIAL, tokens)


def random_markers():
    """Markers that overlap themselves and each other, as strings and as a pattern."""
    rng = random.Random(0)
    for _ in range(40):
        count = rng.choice([1, 1, 2, 3])
        strings = [
            "".join(rng.choices(PIECES, [4, 2, 1], k=rng.randint(1, 3))) for _ in range(count)
        ]
        yield Grammar.from_choices(strings), strings
        yield Grammar.from_regex("|".join(strings)), strings


def test_text_without_a_marker():
    for marker, strings in random_markers():
        grammar = Grammar.free_text(without=marker)
        for text in texts(PIECES + "\n", 4):
            assert grammar.accepts(text) != any(string in text for string in strings), strings
    assert Grammar.free_text().accepts("any\n🦊")


@pytest.mark.parametrize("max_length", [None, 0, 2])
def test_text_ends_at_the_first_marker(max_length):
    short = Grammar.from_regex(f"[{PIECES}]{{0,5}}")
    for marker, strings in random_markers():
        room = "" if max_length is None else max_length
        language = [
            text
            for text in texts(PIECES, 5)
            if re.fullmatch(f".{{0,{room}}}({'|'.join(strings)})", text)
            and not any(string in text[:-1] for string in strings)
        ]
        check_masks(Grammar.until(marker, max_length=max_length) & short, language, PIECES)


def test_a_marker_may_end_inside_a_token(llama3):
    grammar = after_thinking(Grammar.builtin("json"))
    assert llama3.accepts(grammar, '<think>a < b, "</thin" and so on.</think>{"a": 1}')
    assert llama3.accepts(grammar, "<think>\n\n</think>\n\n{}")
    assert not llama3.accepts(grammar, "<think>a</think>b</think>{}")
    assert not llama3.accepts(grammar, "<think>never closed")


@pytest.mark.parametrize(
    ("thinking", "expected"),
    [
        ("required", [True, False, False]),
        ("optional", [True, True, False]),
        ("opened", [True, False, True]),
    ],
)
def test_ways_to_think(thinking, expected):
    grammar = after_thinking(ANSWER, thinking=thinking)
    assert list(map(grammar.accepts, ["<think>a</think>no", "no", "a</think>\nno"])) == expected


def test_special_tokens_as_markers():
    grammar = after_thinking(ANSWER, delimiters=TOKENS)
    assert writes(grammar, OPEN, "é <", CLOSE, "\nyes")
    assert not writes(grammar, "<think>a</think>yes")
    assert not writes(grammar, OPEN, "a</think>", CLOSE, "yes")
    assert not writes(grammar, OPEN, OTHER, CLOSE, "yes")


def test_a_marker_that_is_text_or_a_token():
    grammar = Grammar.until(Grammar.token(CLOSE) | "</think>") + ANSWER
    assert writes(grammar, "a", CLOSE, "no")
    assert writes(grammar, "a</think>no")
    assert not writes(grammar, "a</think>", CLOSE, "no")


def test_at_its_limit_only_the_marker_is_allowed():
    by_tokens = Matcher(after_thinking(ANSWER, delimiters=TOKENS, max_tokens=2), SPECIAL)
    assert all(map(by_tokens.advance, [OPEN, 260, 260]))
    assert by_tokens.allowed_tokens() == [CLOSE]
    by_length = Matcher(after_thinking(ANSWER, thinking="opened", max_length=6), SPECIAL)
    assert all(map(by_length.advance, [260, 260]))
    assert by_length.allowed_tokens() == [ord("<") + 1]
    both = after_thinking(ANSWER, delimiters=TOKENS, max_length=2)
    assert writes(both, OPEN, "éé", CLOSE, "no")
    assert not writes(both, OPEN, "abc", CLOSE, "no")


def test_a_lazy_grammar_starts_at_its_trigger():
    call = Grammar.from_gbnf('root ::= "<calc>" [0-9]+ "</calc>"')
    lazy = Grammar.free_text(without="<calc>") + call.optional()
    assert all(map(lazy.accepts, ["", "no <call>", "so <<calc>12</calc>"]))
    assert not any(map(lazy.accepts, ["<calc>x</calc>", "<calc>1", "<calc>1</calc> more"]))
    by_token = Grammar.free_text(without=TOKENS[0]) + (TOKENS[0] + ANSWER).optional()
    assert writes(by_token, "a")
    assert writes(by_token, "a", OPEN, "no")
    assert not writes(by_token, "a", OPEN, "a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Grammar.until(""), "empty text"),
        (lambda: Grammar.free_text(without=Grammar.from_regex("a*")), "empty text"),
        (lambda: Grammar.until(Grammar.builtin("json")), "or a regular grammar"),
        (lambda: Grammar.until("end", max_tokens=5), "max_length"),
        (lambda: Grammar.until("end", max_length=-1), "0 or more"),
        (lambda: Matcher(Grammar.token("</thunk>"), SPECIAL), "did you mean '</think>'"),
        (lambda: Grammar.token(-1), "token id"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(GrammarError, match=message):
        make()
