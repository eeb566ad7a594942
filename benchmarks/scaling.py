"""How steps and memory grow: with the output, choices, the grammars seen and a small cache."""

import json
import random
import time

import numpy as np
from workloads import EOS, SIZE, encoding, machine, print_table, resident_megabytes, token_bytes

from transformers_cfg import Grammar, Matcher, Vocabulary, after_thinking, set_limits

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


def random_case(rng):
    """A schema's grammar and three texts for it."""
    keys = rng.sample(WORDS, 6)
    kinds = [{"type": "string", "maxLength": rng.randint(20, 300)}, {"enum": keys}, {}]
    schema = {"properties": {key: rng.choice(kinds) for key in keys}, "required": keys[:3]}
    texts = [json.dumps(dict.fromkeys(keys, value)) for value in keys[:3]]
    return Grammar.from_json_schema(schema), *texts


def report_memory(rng):
    before, table = resident_megabytes(), []
    most, steps = 0.0, 0
    for count in range(1, 10_001):
        steps += len(step_times(*random_case(rng)))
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


def report_small_caches(rng):
    """The same schemas come round again and again, and need more than the cache holds."""
    cases, table = [random_case(rng) for _ in range(100)], []
    for megabytes in (256, 64, 32, 16, 8, 4, 1):
        set_limits(cache_bytes=megabytes * 2**20)
        rounds = [[step for case in cases for step in step_times(*case)] for _ in range(6)]
        table.append([megabytes, np.mean(rounds[2:])])
    print_table(["cache_bytes, MiB", "step mean, us"], table)


if __name__ == "__main__":
    print(machine())
    report_memory(random.Random(0))
    report_steps(random.Random(0))
    report_small_caches(random.Random(0))
