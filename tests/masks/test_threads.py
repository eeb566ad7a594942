"""Threads and child processes share grammars, a vocabulary and their caches."""

import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import groupby, product

import pytest

from transformers_cfg import Grammar, Matcher, Vocabulary, _kernel, _lint
from transformers_cfg._readers.json_schema.text import patterns
from transformers_cfg._tokens.vocabulary import variant

# Enough tokens that a cold mask is slow, and so gives up the GIL.
WORDS = [bytes(word) for size in (2, 3, 4) for word in product(b'ab1 ,"[]{:(+', repeat=size)]
VOCABULARY = Vocabulary([None, *(bytes([byte]) for byte in range(256)), *WORDS], 0)
GRAMMARS = [Grammar.builtin(name) for name in ("json", "arithmetic", "csv")]
# A walk reads no file. That would allocate without the GIL, and a child that is forked just then
# hangs on a lock in AddressSanitizer's allocator.
JSON_ARRAY = (files("transformers_cfg.grammars") / "json_array.gbnf").read_text(encoding="utf-8")


def masks_of_a_walk(seed):
    rng = random.Random(seed)
    grammar = rng.choice([*GRAMMARS, Grammar.from_gbnf(JSON_ARRAY)])
    matcher = Matcher(grammar, VOCABULARY, max_new_tokens=rng.choice([None, 8]))
    masks = []
    for _ in range(8):
        masks.append(matcher.allowed_tokens())
        matcher = matcher.fork()  # so that objects die during other threads' turns
        matcher.advance(rng.choice(masks[-1]))
    return masks


@pytest.mark.drops_caches
def test_eight_threads_give_the_masks_of_one(limits):
    expected = [masks_of_a_walk(seed) for seed in range(48)]
    limits(cache_bytes=1000)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(masks_of_a_walk, range(48))) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.drops_caches
def test_a_process_can_fork_while_a_thread_masks(limits):
    limits(cache_bytes=0)
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            masks_of_a_walk(1)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        with multiprocessing.get_context("fork").Pool(4) as pool:
            found = pool.map_async(masks_of_a_walk, range(8)).get(timeout=120)
    finally:
        done.set()
        busy.join()
    assert found == [masks_of_a_walk(seed) for seed in range(8)]


def schema_with(pattern):
    return Grammar.from_json_schema({"type": "string", "pattern": pattern})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    ("owner", "slow_part", "work"),
    [
        (patterns, "spell", lambda number: schema_with(f"^forked {number}$")),
        (Vocabulary, "_check_ids", lambda number: variant(VOCABULARY, ends=(number,))),
        (_lint, "check_size", lambda number: _lint.review_text(f'root ::= "{number}"', "gbnf")),
    ],
    ids=["a pattern", "a vocabulary", "the linter"],
)
def test_a_child_can_do_what_a_thread_was_doing_at_the_fork(owner, slow_part, work, monkeypatch):
    inside, forked = threading.Event(), threading.Event()
    original = getattr(owner, slow_part)

    def wait_for_the_fork(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait(60)
        return original(*arguments)

    monkeypatch.setattr(owner, slow_part, wait_for_the_fork)
    child = multiprocessing.get_context("fork").Process(target=work, args=[2])
    with ThreadPoolExecutor(1) as pool:
        in_thread = pool.submit(work, 1)
        assert inside.wait(60)
        child.start()
        forked.set()
    assert in_thread.result()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


EXIT_DURING_A_MASK = """
import threading, time
from transformers_cfg import Grammar, set_limits
set_limits(cache_bytes=10**7)
def work():
    while True:
        Grammar.from_regex("[ab]*a[ab]{200}").accepts(f"{3**2000:b}".translate({48: 97, 49: 98}))
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""


# Each slow call has an engine, and these threads take all sixteen.
INTERRUPT_A_WAIT = """
import os, random, signal, threading
from transformers_cfg import Grammar
signal.signal(signal.SIGINT, signal.default_int_handler)
grammar = Grammar.from_regex("[ab]*a[ab]{200}")
text = "".join(random.Random(0).choices("ab", k=10**6))
for _ in range(16):
    threading.Thread(target=grammar.accepts, args=[text], daemon=True).start()
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    while True:
        grammar.accepts("a")
except KeyboardInterrupt:
    os._exit(0 if any(thread.daemon for thread in threading.enumerate()) else 1)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_interrupts_the_wait_for_another_thread(tmp_path):
    subprocess.run([sys.executable, "-c", INTERRUPT_A_WAIT], cwd=tmp_path, check=True, timeout=120)


def test_a_matcher_goes_on_while_another_thread_is_in_a_slow_call():
    slow, matcher = Grammar.from_regex("[ab]*a[ab]{200}"), Matcher(GRAMMARS[0], VOCABULARY)
    tokens = [byte + 1 for byte in b'{"a":[1,1],"b":"']
    assert all(map(matcher.advance, tokens[:9]))
    text, order = "".join(random.Random(0).choices("ab", k=50_000)), []
    thread = threading.Thread(target=lambda: (slow.accepts(text), order.append("slow")))
    thread.start()
    time.sleep(0.01)
    assert all(map(matcher.advance, tokens[9:]))
    order.append("quick")
    thread.join()
    assert order == ["quick", "slow"]
    assert not matcher.fork().advance(ord("\n") + 1) and matcher.advance(ord("(") + 1)


def test_threads_stop_giving_way_once_nobody_waits():
    slow, done = Grammar.from_regex("[ab]*a[ab]{200}"), threading.Event()
    callers = deque(maxlen=2000)
    text = "".join(random.Random(0).choices("ab", k=20_000))

    def keep_calling(number):
        matcher = Matcher(GRAMMARS[0], VOCABULARY)
        while not done.is_set():
            assert not matcher.is_complete
            callers.append(number)

    with ThreadPoolExecutor(4) as pool:
        try:
            slow_call = pool.submit(slow.accepts, text)
            loops = [pool.submit(keep_calling, number) for number in range(3)]
            while not slow_call.done():
                _kernel.term_count()  # as a fork does, this makes all other calls wait
            time.sleep(0.3)
        finally:
            done.set()
    assert [each.result() for each in loops] == [None] * 3
    # A thread keeps the GIL for many quick calls, unless each of them naps.
    assert len(list(groupby(callers))) < len(callers) / 4


def test_python_can_exit_while_a_daemon_thread_works(tmp_path):
    assert subprocess.run([sys.executable, "-c", EXIT_DURING_A_MASK], cwd=tmp_path).returncode == 0


def test_a_vocabulary_keeps_few_variants_when_threads_ask_for_them_at_once(monkeypatch):
    vocabulary, check = Vocabulary([None, *[b"a"] * 40], 0), Vocabulary._check_ids
    # The pause hands over to another thread while a variant is being built.
    monkeypatch.setattr(Vocabulary, "_check_ids", lambda *given: time.sleep(0.001) or check(*given))
    with ThreadPoolExecutor(8) as pool:
        variants = list(pool.map(lambda end: variant(vocabulary, ends=(end,)), range(1, 41)))
    assert [each.eos_token_ids for each in variants] == [(end,) for end in range(1, 41)]
    assert len(vocabulary._variants) == 4
