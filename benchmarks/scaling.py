"""How steps and memory grow: with the output, its depth, the grammars seen, choices and threads."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from workloads import EOS, SIZE, encoding, machine, print_table, resident_megabytes, token_bytes

from transformers_cfg import Grammar, Matcher, Vocabulary, after_thinking

TOKENS = token_bytes()
VOCABULARY = Vocabulary(TOKENS, EOS)
WORDS = [
    token[1:].decode() for token in TOKENS[1000:40000] if token[0] == 32 and token[1:].isalpha()
]


def step_times(grammar, *texts):
    """In microseconds."""
    mask, times = np.zeros(SIZE // 32, np.int32), []
    for text in texts:
        matcher = Matcher(grammar, VOCABULARY)
        for token in encoding().encode_ordinary(text):
            began = time.perf_counter()
            matcher.fill_bitmask(mask)
            allowed = matcher.advance(token)
            times.append((time.perf_counter() - began) * 1e6)
            assert allowed
    return times


def report_memory(rng):
    before, table = resident_megabytes(), []
    most, steps = 0.0, 0
    for count in range(1, 10_001):
        keys = rng.sample(WORDS, 6)
        kinds = [{"type": "string", "maxLength": rng.randint(20, 300)}, {"enum": keys}, {}]
        schema = {"properties": {key: rng.choice(kinds) for key in keys}, "required": keys[:3]}
        texts = [json.dumps(dict.fromkeys(keys, value)) for value in keys[:3]]
        steps += len(step_times(Grammar.from_json_schema(schema), *texts))
        most = max(most, resident_megabytes() - before)
        if count in (100, 1000, 2500, 5000, 10_000):
            table.append([count, steps, most])
    print_table(["different schemas", "steps", "most memory added, MB"], table)


def report_steps(rng):
    any_json, prose = Grammar.builtin("json"), " ".join(rng.choices(WORDS, k=2000))
    step_times(any_json, json.dumps([[{"a": [1, prose]}]]))  # the first walks are not the subject
    cases = {}
    for size in (1000, 10_000):
        cases[f"{size:,} array items"] = any_json, json.dumps([{"a": "b"}] * size)
    for size in (1000, 10_000):
        cases[f"{size:,} levels deep"] = any_json, '{"a": ' * size + "1" + "}" * size
    cases["a JSON string"] = any_json, json.dumps(prose)
    cases["thinking"] = after_thinking(any_json), "<think>" + prose
    cases["thinking, with max_length"] = (
        after_thinking(any_json, max_length=10**5),
        "<think>" + prose,
    )
    for size in (1000, 1_000_000):
        names = [" ".join(rng.choices(WORDS, k=3)) for _ in range(size)]
        cases[f"{size:,} choices"] = Grammar.from_choices(names), *rng.sample(names, 1000)
    table = []
    for name, (grammar, *texts) in cases.items():
        times = step_times(grammar, *texts)
        table.append([name, np.median(times), np.mean(times)])
    print_table(["text", "step p50, us", "mean"], table)


def report_threads():
    """Slow masks, beside other work that holds the GIL and beside more slow masks."""
    fresh = itertools.count(0x100)

    def masks():
        for _ in range(15):  # a class that no cache has seen, and a new state for most tokens
            pattern = rf"[^\u{next(fresh):04x}]*[aeiou].{{40}}"
            step_times(Grammar.from_regex(pattern), "A text that is read slowly")

    def python():
        sum(number * number for number in range(10**7))

    def seconds(threads, jobs):
        began = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda job: job(), jobs))
        return time.perf_counter() - began

    jobs = {"slow masks and Python code": [masks, python], "slow masks twice": [masks, masks]}
    table = [[name, seconds(1, pair) / seconds(2, pair)] for name, pair in jobs.items()]
    print_table(["work", "gain from a second thread"], table)


if __name__ == "__main__":
    print(machine())
    report_memory(random.Random(0))
    report_steps(random.Random(0))
    report_threads()
