"""`fill_bitmasks` gives each row its matcher's own mask, wherever that matcher has to move."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import BYTES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary, _kernel, fill_bitmasks
from transformers_cfg._masks.bitmasks import unpack
from transformers_cfg._masks.matcher import matcher_with_reserve

PIECES = [b'{"', b'":', b'","', b'"a', b'":1,"', b"[1,", b"ab", b"))", None]
VOCABULARY = Vocabulary([None, *(bytes([byte]) for byte in b'ab1{}[]()":,+ \n'), *PIECES], 0)
KEYS = {"propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": {"const": 1}}
GRAMMARS = [
    Grammar.builtin("json"),
    Grammar.from_json_schema({"type": "object", **KEYS}, whitespace="compact"),
    Grammar.from_json_schema({"type": "array", "items": {"enum": [1, 11]}, "uniqueItems": True}),
    Grammar.from_gbnf(f'root ::= "(" root ")" | <[{len(VOCABULARY) - 1}]> "a"*'),
    Grammar.from_choices(["a", "ab", "abab", "b1"]),
]


def new_rows(count):
    budgets = None, 6, 12
    return [
        matcher_with_reserve(GRAMMARS[row % len(GRAMMARS)], VOCABULARY, budgets[row % 3])
        for row in range(count)
    ]


def ids_in(mask):
    return np.flatnonzero(unpack(mask)).tolist()


def walk_in_a_batch(seed, threads):
    """Returns the ids of each mask. Without `threads`, each matcher is asked alone."""
    rng, matchers, found = random.Random(seed), new_rows(30), []
    out = np.full((30, 2), -1, np.int32)
    for step in range(14):
        # The batch starts late, so that matchers move with a history.
        if threads and step >= 4:
            fill_bitmasks(matchers, out, threads=threads)
            found.append(list(map(ids_in, out)))
        else:
            found.append([matcher.allowed_tokens() for matcher in matchers])
        for matcher, allowed in zip(matchers, found[-1], strict=True):
            assert matcher.advance(rng.choice(allowed))
            if step == 8:
                matcher.rollback(6)
        matchers = [matcher.fork() for matcher in rng.sample(matchers, len(matchers))]
    return found


@pytest.mark.parametrize("threads", [1, 2, 5, 100])
def test_a_batch_has_the_masks_of_its_matchers(threads):
    assert walk_in_a_batch(threads, threads) == walk_in_a_batch(threads, None)


@pytest.mark.drops_caches
def test_batches_in_eight_threads(limits):
    expected = [walk_in_a_batch(seed, None) for seed in range(16)]
    limits(cache_bytes=100_000)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(walk_in_a_batch, range(16), [3] * 16)) == expected


def test_one_matcher_in_many_rows_and_in_eight_threads():
    [matcher] = new_rows(1)

    def masks(_):
        out = np.zeros((200, 1), np.int32)
        fill_bitmasks([matcher] * 200, out)
        return {tuple(ids_in(mask)) for mask in out}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(masks, range(32))) == [{tuple(matcher.allowed_tokens())}] * 32


def test_rows_of_a_larger_array_and_different_vocabularies():
    matchers, out = [*new_rows(1), Matcher(GRAMMARS[0], BYTES)], np.full((4, 12), -1, np.int32)
    fill_bitmasks(iter(matchers), out[::2, :10])
    assert [ids_in(mask[:10]) for mask in out[::2]] == [m.allowed_tokens() for m in matchers]
    assert (out[1::2] == -1).all() and (out[:, 10:] == -1).all()
    fill_bitmasks([], out[:0])


def test_a_tensor_is_filled_in_place():
    import torch

    matchers, out = new_rows(2), torch.zeros(2, 1, dtype=torch.int32)
    fill_bitmasks(matchers, out)
    assert list(map(ids_in, out.numpy())) == [matcher.allowed_tokens() for matcher in matchers]


def test_a_subclass_fills_its_own_row():
    class OnlyFirst(Matcher):
        def fill_bitmask(self, out):
            super().fill_bitmask(out)
            out &= -out

    plain, out = Matcher(GRAMMARS[0], VOCABULARY), np.zeros((2, 1), np.int32)
    fill_bitmasks([plain, OnlyFirst(GRAMMARS[0], VOCABULARY)], out)
    assert list(map(ids_in, out)) == [plain.allowed_tokens(), plain.allowed_tokens()[:1]]


@pytest.mark.parametrize(
    ("matchers", "out", "error", "message"),
    [
        ([*new_rows(1), None], np.zeros((2, 1), np.int32), TypeError, r"matchers\[1\] is a None"),
        (new_rows(2), np.zeros((3, 1), np.int32), ValueError, "3 rows for 2 matchers"),
        (new_rows(1), np.zeros(1, np.int32), ValueError, "2-D"),
        (new_rows(1), np.zeros((1, 1), np.int64), TypeError, "int32"),
        (new_rows(1), None, TypeError, "NumPy array"),
        ([Matcher(GRAMMARS[0], BYTES)], np.zeros((1, 8), np.int32), ValueError, "needs 9"),
    ],
)
def test_wrong_arguments(matchers, out, error, message):
    with pytest.raises(error, match=message):
        fill_bitmasks(matchers, out)


def test_no_threads():
    with pytest.raises(ValueError, match="threads must be 1 or more"):
        fill_bitmasks(new_rows(1), np.zeros((1, 1), np.int32), threads=0)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_limit_names_its_row_and_leaves_the_batch_usable(limits, llama3, threads):
    _kernel.tune()  # empties the caches, since a cached mask takes no work
    patterns = "a", "b", ".*[aeiou].{31}", "c"
    matchers = [Matcher(Grammar.from_regex(each), llama3.vocabulary) for each in patterns]
    out = np.zeros((4, len(llama3.vocabulary) // 32), np.int32)
    before = limits(step_work=20_000)
    with pytest.raises(GrammarError, match=r"^row 2: .*step_work"):
        fill_bitmasks(matchers, out, threads=threads)
    limits(**before)
    fill_bitmasks(matchers, out, threads=threads)
    assert list(map(ids_in, out)) == [matcher.allowed_tokens() for matcher in matchers]
