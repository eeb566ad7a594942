"""`Matcher` as its callers see it, wrong arguments included."""

import copy
import threading

import numpy as np
import pytest
from helpers import BYTES, masks_accept

from transformers_cfg import Grammar, Matcher, Vocabulary

WORDS = Vocabulary([None, b"a", b"aa", b"(", b")", b"a)", b"a", None], [0, 7])
NESTED = Grammar.from_gbnf('root ::= "a"+ | "(" root ")"')


def after(grammar, text):
    matcher = Matcher(grammar, BYTES)
    assert all(matcher.advance(byte + 1) for byte in text.encode())
    return matcher


def test_a_loop_can_go_on_inside_recursion():
    assert masks_accept(NESTED, WORDS, [3, 3, 2, 5, 4])
    assert not masks_accept(NESTED, WORDS, [3, 3, 2, 5])


def test_no_lexer_takes_the_longest_match():
    assert after(Grammar.from_gbnf('root ::= w "a"\nw ::= [a-z]+'), "ba").is_complete


def test_each_end_token_ends_the_text():
    matcher = Matcher(NESTED, WORDS)
    assert not matcher.advance(7)
    assert matcher.advance(6)
    assert matcher.allowed_tokens() == [0, 1, 2, 6, 7]
    assert matcher.advance(7)
    assert matcher.allowed_tokens() == [0, 7]


@pytest.mark.parametrize("token", [4, -1, 8, 2**32 + 1, 10**30, -(10**30)])
def test_a_refused_token_changes_nothing(token):
    matcher = Matcher(NESTED, WORDS)
    assert matcher.advance(token) is False
    assert matcher.allowed_tokens() == [1, 2, 3, 6]


def test_a_token_is_any_integer_and_nothing_else():
    matcher = Matcher(NESTED, WORDS)
    assert matcher.advance(np.int64(1))
    for wrong in [1.0, "a", None]:
        with pytest.raises(TypeError):
            matcher.advance(wrong)


@pytest.mark.parametrize("fork", [Matcher.fork, copy.copy, copy.deepcopy])
def test_forks_go_their_own_ways(fork):
    matcher = after(NESTED, "(a")
    twin = fork(matcher)
    assert twin.advance(ord(")") + 1)
    assert (twin.is_complete, matcher.is_complete) == (True, False)
    twin.rollback(3)
    assert twin.allowed_tokens() == after(NESTED, "").allowed_tokens()
    assert matcher.allowed_tokens() == [ord(")") + 1, ord("a") + 1]


@pytest.mark.parametrize("count", [-1, 2, 10**30])
def test_a_rollback_past_the_start(count):
    matcher = after(NESTED, "a")
    with pytest.raises(ValueError, match="has read 1"):
        matcher.rollback(count)
    assert matcher.is_complete


def test_spare_words_of_a_bitmask_are_cleared():
    out = np.full(3, -1, np.int32)
    Matcher(NESTED, WORDS).fill_bitmask(out)
    assert out.tolist() == [0b1001110, 0, 0]


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(8, np.int32), ValueError, "needs 9"),
        (np.zeros(18, np.int32)[::2], ValueError, "contiguous"),
        (np.zeros(9, np.int32)[::-1], ValueError, "contiguous"),
        (np.zeros(37, np.uint8)[1:].view(np.int32), ValueError, "aligned"),
        (np.frombuffer(bytes(36), np.int32), ValueError, "writable"),
        (np.zeros((1, 9), np.int32), ValueError, "1-D"),
        (np.zeros(9, np.int64), TypeError, "int32"),
        (np.zeros(9, np.float32), TypeError, "int32"),
        (np.zeros(9, ">i4"), TypeError, "int32"),
        (np.zeros(9, []), TypeError, "int32"),
        ([0] * 9, TypeError, "NumPy"),
        (None, TypeError, "NumPy"),
    ],
)
def test_a_wrong_bitmask(out, error, message):
    with pytest.raises(error, match=message):
        Matcher(NESTED, BYTES).fill_bitmask(out)


@pytest.mark.parametrize(
    ("body", "text", "forced"),
    [
        ('"{name: " [a-z]+ "}"', "{", b"name: "),
        ('"{name: " [a-z]+ "}"', "{name: a", b""),
        ('"true" | "trap"', "", b"tr"),
        ('"ab" "c"?', "", b"ab"),
        ('"é" | "ü"', "", b"\xc3"),
        ('"a" ("b" | <[5]>)', "", b"a"),
        ('"a"{1000000000}', "", b"a" * 4096),
    ],
    ids=range(7),
)
def test_forced_text(body, text, forced):
    assert after(Grammar.from_gbnf("root ::= " + body), text).forced_text() == forced


def test_forced_text_sees_through_a_difference():
    assert after(Grammar.from_regex("(a|b)cd") - "acd", "").forced_text() == b"bcd"


class Logging(Matcher):
    __slots__ = ("__dict__", "count")

    def __init__(self):
        super().__init__(Grammar.from_regex("a+"), Vocabulary([None, b"a"], 0))
        self.log, self.count, self.owner = [], 3, self


@pytest.mark.parametrize("duplicate", [Matcher.fork, copy.copy, copy.deepcopy])
def test_a_copy_of_a_subclass_has_its_own_attributes(duplicate):
    first = Logging()
    second = duplicate(first)
    second.log.append(1)
    assert (first.log, second.log, second.count, second.owner) == ([], [1], 3, second)


def test_a_subclass_with_its_own_fork_decides_what_is_copied():
    class Sharing(Logging):
        def fork(self):
            return super().fork()

    first = Sharing()
    first.lock = threading.Lock()  # which cannot be copied
    assert copy.deepcopy(first).lock is first.lock
