"""The user's own constraints: one object for each beam, and their unions and intersections."""

import gc
import random
import threading
import weakref

import numpy as np
import pytest
import torch
from hosts import (
    AB,
    CLOSE,
    END,
    NESTED,
    OPEN,
    PIECES,
    SMALL,
    A,
    B,
    Z,
    allowed,
    always_prefers,
    distilgpt2,
    generate_ids,
    tiny_gpt2,
)

from transformers_cfg import (
    Grammar,
    Matcher,
    StatefulLogitsProcessor,
    TokenConstraint,
    all_of,
    any_of,
)

EVERY = set(range(len(PIECES)))


def after(tokens, salt=0):
    """What `Scrambled` allows: it depends on every token so far, and is never empty."""
    rng = random.Random(hash((salt, *tokens)))
    return sorted(rng.sample(range(1, len(PIECES)), rng.randint(2, 5)))


class Scrambled:
    def __init__(self, salt=0):
        self.salt, self.seen = salt, []

    def allowed_tokens(self):
        return after(self.seen, self.salt)

    def advance(self, token_id):
        assert type(token_id) is int
        assert token_id in self.allowed_tokens()
        self.seen.append(token_id)


class Fixed:
    def __init__(self, answer):
        self.answer = answer

    def allowed_tokens(self):
        return self.answer

    def advance(self, token_id):
        pass


def obeys(tokens):
    return all(token in after(tokens[:place]) for place, token in enumerate(tokens))


def tokens_of(constraint):
    answer = constraint.allowed_tokens()
    return EVERY if answer is None else set(np.flatnonzero(answer))


def matcher(gbnf):
    return Matcher(Grammar.from_gbnf(f"root ::= {gbnf}"), SMALL)


@pytest.mark.main_mode
@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"do_sample": True, "num_return_sequences": 4},
        {"num_beams": 4, "num_return_sequences": 4},
        {"num_beams": 12, "num_return_sequences": 12, "do_sample": True},
        {"assistant_model": always_prefers(B)},
        {"prompt_lookup_num_tokens": 3},
    ],
    ids=["greedy", "sampling", "beams", "beam sampling", "assistant", "prompt lookup"],
)
def test_each_row_obeys_its_own_object(mode):
    model, options = tiny_gpt2(len(PIECES), END), {"max_new_tokens": 15, **mode}
    processor = StatefulLogitsProcessor(Scrambled)
    for prompt in [[Z, A, B, Z, A], [OPEN]]:
        output = model.generate(torch.tensor([prompt]), logits_processor=[processor], **options)
        rows = output[:, len(prompt) :].tolist()
        assert all(len(row) == 15 and obeys(row) for row in rows)


@pytest.mark.main_mode
def test_beam_search_equals_that_of_the_stateless_hook():
    model, tokenizer = distilgpt2()
    options = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 6}
    processor = StatefulLogitsProcessor(Scrambled)
    width = len(tokenizer("A list").input_ids)
    stateless = {"prefix_allowed_tokens_fn": lambda _, ids: after(ids[width:].tolist())}
    prompts = ["A list", "The end"]
    assert generate_ids(
        model, tokenizer, prompts, logits_processor=[processor], **options
    ) == generate_ids(model, tokenizer, prompts, **stateless, **options)


@pytest.mark.parametrize("prompt_length", [None, 1])
@pytest.mark.parametrize("seed", range(30))
def test_the_tracker_agrees_with_a_fresh_replay_of_each_row(seed, prompt_length):
    rng = random.Random(seed)
    processor = StatefulLogitsProcessor(Scrambled, eos_token_ids=END, prompt_length=prompt_length)

    def replay(row):
        return after(row[1:]) if obeys(row[1:]) else [END]

    def grow(rows):
        strays = [END, Z] if rng.random() < 0.05 else []
        return [[*row, rng.choice(replay(row) + strays)] for row in rows]

    rows = [[Z], [Z], [A], [A]]
    for _ in range(80):
        assert allowed(processor, rows) == list(map(replay, rows))
        move = rng.choice(["step", "step", "split", "split", "repeat", "rewind", "jump"])
        if move == "split":
            rows = grow(rng.choices(rows, k=rng.randint(1, 5)))
        elif move == "rewind":
            length = rng.randint(1, len(rows[0]))
            rows = [row[:length] for row in rows]
            if all(obeys(row[1:]) for row in rows) and rng.random() < 0.5:
                rows = [[*row, rng.choice(replay(row))] for row in rows]  # a rejected draft
        elif move == "jump" and prompt_length:
            rows = grow(grow(grow(rows)))
        elif move != "repeat":
            rows = grow(rows)


@pytest.mark.parametrize("has_fork", [False, True])
def test_work_and_memory_follow_the_live_beams(has_fork):
    alive, calls = weakref.WeakSet(), []

    class Counted(Fixed):
        def __init__(self):
            super().__init__([A, B])
            calls.append("new")

        def allowed_tokens(self):
            alive.add(self)
            calls.append("ask")
            return self.answer

        def advance(self, token_id):
            calls.append("advance")

        if has_fork:

            def fork(self):
                calls.append("fork")
                twin = object.__new__(Counted)
                twin.answer = self.answer
                return twin

    processor, rows = StatefulLogitsProcessor(Counted), [[Z] * 300] * 2
    allowed(processor, rows)
    gc.disable()  # a dead beam's object must go at once
    try:
        for _ in range(200):
            calls.clear()
            rows = [[*rows[1], A], [*rows[1], B]]
            allowed(processor, rows)
            assert len(alive) == 2
            assert calls.count("advance") == calls.count("ask") == 2
            assert "new" not in calls
    finally:
        gc.enable()
    assert calls.count("fork") == has_fork


def test_rewinds_do_not_read_the_whole_output_again():
    read = []

    class Counted(Fixed):
        def advance(self, token_id):
            read.append(token_id)

    processor, row = StatefulLogitsProcessor(lambda: Counted([A, B])), [Z]
    for _ in range(100):
        read.clear()
        for _ in ("draft", "verify"):
            for drafted in range(4):
                allowed(processor, [row + [A] * drafted])
        row += [A, B]
        assert len(read) < 15


@pytest.mark.parametrize(
    "answer",
    [
        [B, A, A],
        (A, B),
        {A, B},
        {A: 0, B: 0}.keys(),
        range(A, B + 1),
        [A, B, 1000],
        np.array([A, B], np.uint8),
        torch.tensor([A, B]),
        np.array([False, True, True]),
        torch.tensor([False, True, True, *[False] * 99]),
    ],
    ids=lambda answer: type(answer).__name__,
)
def test_ways_to_name_the_allowed_tokens(answer):
    assert allowed(StatefulLogitsProcessor(lambda: Fixed(answer)), [[Z]]) == [[A, B]]


def test_none_allows_anything():
    assert allowed(StatefulLogitsProcessor(lambda: Fixed(None)), [[Z]], 40) == [list(range(40))]


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ([], ValueError, "Fixed allows none of the 7 tokens in row 0"),
        ([9], ValueError, "allows none"),
        (np.zeros(7, bool), ValueError, "allows none"),
        ([-1], ValueError, "-1, which is not a token id"),
        ([2**40], ValueError, "not a token id"),
        (["a"], TypeError, "must return token ids"),
        ([0.5], TypeError, "must return token ids"),
        (A, TypeError, "must return token ids"),
        (np.ones((1, 7), bool), TypeError, "1-D"),
    ],
)
def test_mistaken_answers(answer, error, message):
    with pytest.raises(error, match=message):
        allowed(StatefulLogitsProcessor(lambda: Fixed(answer)), [[Z]])


@pytest.mark.parametrize(
    ("factory", "message"),
    [(Fixed([A]), "must be a class"), (object, "allowed_tokens"), (lambda: Fixed, r"Fixed\(\)")],
)
def test_mistaken_classes(factory, message):
    with pytest.raises(TypeError, match=message):
        allowed(StatefulLogitsProcessor(factory), [[Z]])


def test_a_class_may_get_its_methods_when_it_is_made():
    class Delegating:
        def __init__(self):
            inner = Fixed([A])
            self.allowed_tokens, self.advance = inner.allowed_tokens, inner.advance

    processors = StatefulLogitsProcessor(Delegating), StatefulLogitsProcessor(lambda: Fixed([A]))
    assert allowed(processors[0], [[Z]]) == allowed(processors[1], [[Z]])


def test_an_object_that_cannot_be_copied_needs_a_fork():
    class Locked(Fixed):
        def __init__(self):
            self.answer, self.lock = None, threading.Lock()

    processor = StatefulLogitsProcessor(Locked)
    allowed(processor, [[Z]])
    with pytest.raises(TypeError, match=r"give it a fork\(\) method"):
        allowed(processor, [[Z, A], [Z, B]])


def test_an_object_is_asked_nothing_after_an_end_token():
    class Once(Fixed):
        def advance(self, token_id):
            self.answer = []

    told = StatefulLogitsProcessor(lambda: Once([END]), eos_token_ids=END)
    assert [allowed(told, [[Z, *[END] * n]]) for n in range(3)] == [[[END]]] * 3
    untold = StatefulLogitsProcessor(lambda: Once([END]))
    allowed(untold, [[Z]])
    with pytest.raises(ValueError, match="if token 0 ends the text, pass it as eos_token_ids"):
        allowed(untold, [[Z, END]])


def test_one_matcher_can_start_every_row():
    start = Matcher(NESTED, SMALL)
    assert isinstance(start, TokenConstraint)
    processor = StatefulLogitsProcessor(lambda: start)
    assert allowed(processor, [[Z], [Z]]) == [[A, OPEN, AB]] * 2
    assert allowed(processor, [[Z, A], [Z, OPEN]]) == [[END, A, B, OPEN, AB], [A, OPEN, AB]]


def test_a_part_of_a_union_drops_out():
    union = any_of(matcher('"ab"'), matcher('"az"'), matcher('"(a"'))
    assert tokens_of(union) == {A, OPEN, AB}
    assert not union.advance(CLOSE)
    assert union.advance(A)
    assert tokens_of(union) == {B, Z}


def test_a_grammar_and_a_users_constraint_together():
    processor = StatefulLogitsProcessor(
        lambda: all_of(Matcher(NESTED, SMALL), Fixed([END, A, B, CLOSE]), Fixed(None))
    )
    assert allowed(processor, [[Z]]) == [[A]]
    assert allowed(processor, [[Z, A]]) == [[END, A, B]]


def random_formula(rng, depth):
    """A constraint, and a function that tells from scratch whether it allows some tokens."""
    if depth == 0 or rng.random() < 0.2:
        if rng.random() < 0.1:
            return Fixed(None), lambda tokens: True
        salt = rng.randrange(4)
        return Scrambled(salt), lambda ts: all(t in after(ts[:i], salt) for i, t in enumerate(ts))
    combine, merge = rng.choice([(any_of, any), (any_of, any), (all_of, all)])
    parts = [random_formula(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    return combine(*(part for part, _ in parts)), lambda ts: merge(f(ts) for _, f in parts)


@pytest.mark.parametrize("seed", range(60))
def test_nested_combinations_agree_with_their_definition(seed):
    rng, tokens = random.Random(seed), []
    part, allows = random_formula(rng, 3)
    combination = all_of(part)
    for _ in range(8):
        expected = {token for token in EVERY if allows([*tokens, token])}
        assert tokens_of(combination) == expected
        assert {token for token in EVERY if combination.fork().advance(token)} == expected
        if expected:
            tokens.append(rng.choice(sorted(expected)))
            assert combination.advance(tokens[-1])


def test_any_depth():
    combination = matcher('"ab"')
    for level in range(1200):
        combination = (any_of if level % 2 else all_of)(combination)
    assert combination.fork().advance(AB)
    assert tokens_of(combination) == {A, AB}


def test_a_part_that_stands_twice_reads_each_token_once():
    part = Scrambled()
    both, [token, *_] = all_of(part, any_of(part)), after([])
    both.advance(token)
    assert (part.seen, tokens_of(both)) == ([token], set(after([token])))


def test_nothing_to_combine():
    with pytest.raises(ValueError, match="at least one"):
        any_of()
    with pytest.raises(TypeError, match=r"Matcher\(grammar, vocabulary\), not Grammar"):
        all_of(NESTED)


def test_a_matcher_tells_a_bare_processor_which_tokens_end_a_row():
    class NoTokenTwice:
        def __init__(self):
            self.unused = set(EVERY)

        def allowed_tokens(self):
            return self.unused

        def advance(self, token_id):
            self.unused.remove(token_id)

    processor = StatefulLogitsProcessor(lambda: all_of(Matcher(NESTED, SMALL), NoTokenTwice()))
    allowed(processor, [[Z], [Z]])
    allowed(processor, [[Z, A], [Z, OPEN]])
    assert allowed(processor, [[Z, A, END], [Z, OPEN, A]]) == [[END], [B, CLOSE, AB]]
