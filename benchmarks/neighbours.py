"""What other requests do to a quick one: slow masks, an error, and their own end tokens."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import numpy as np
from scaling import VOCABULARY, step_times
from workloads import EOS, PERSON, machine, print_table

from transformers_cfg import Grammar, GrammarError, set_limits
from transformers_cfg._tokens.vocabulary import as_vocabulary

QUICK = Grammar.from_json_schema(PERSON)
TEXT = json.dumps({"name": "Marie Curie", "born": 1867, "fields": ["physics"], "about": "Radium."})
ROUNDS = 30
FRESH = count(0x100)


def slow_request():
    """A class that no cache has seen, and a new state for most tokens."""
    step_times(Grammar.from_regex(rf"[^\u{next(FRESH):04x}]*[aeiou].{{40}}"), "A text read slowly")


def failing_request():
    before = set_limits(step_work=10**4)
    with suppress(GrammarError):
        slow_request()
        raise AssertionError("the request was to meet its limit")
    set_limits(**before)


@contextmanager
def in_background(job):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            job()

    thread = threading.Thread(target=repeat)
    thread.start()
    yield
    done.set()
    thread.join()


def quick_steps(between):
    """The median time of a step and of the whole text, with a call of `between` before each."""
    texts = []
    for _ in range(ROUNDS):
        between()
        texts.append(step_times(QUICK, TEXT))
    return np.median(texts), np.median(np.sum(texts, axis=1))


def main():
    print(f"{machine()}. Times are in microseconds.")
    step_times(QUICK, TEXT)
    table = [["alone", *quick_steps(lambda: time.sleep(0.02))]]
    table.append(["after another's error", *quick_steps(failing_request)])
    with in_background(slow_request):
        table.append(["beside slow masks", *quick_steps(lambda: time.sleep(0.02))])
    print_table(["a quick request", "median step", "its whole text"], table)

    times = []
    for token in range(0, 128_256, 1000):
        began = time.perf_counter()
        as_vocabulary(VOCABULARY, [EOS, token])
        times.append((time.perf_counter() - began) * 1e6)
    print_table(
        ["", "median", "worst"], [["a new set of end tokens", np.median(times), max(times)]]
    )


if __name__ == "__main__":
    main()
