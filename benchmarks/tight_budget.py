"""The time of a step when the token budget is only just enough."""

import argparse
import random
import time
import warnings
from pathlib import Path

import numpy as np
from workloads import EOS, SIZE, encoding, machine, print_table, schema_cases, token_bytes

from transformers_cfg import Grammar, GrammarError, Vocabulary
from transformers_cfg._masks.bitmasks import contains, unpack
from transformers_cfg._masks.matcher import matcher_with_reserve

TOKENS = token_bytes()
VOCABULARY = Vocabulary(TOKENS, EOS)
LONGEST_TEXT = 300


def step_times(grammar, tokens, budget, rng):
    """In milliseconds. Once the budget has removed a token of the text, the rest are random."""
    matcher = matcher_with_reserve(grammar, VOCABULARY, budget)
    mask, times, is_overruled = np.zeros(SIZE // 32, np.int32), [], False
    for token in tokens:
        began = time.perf_counter()
        matcher.fill_bitmask(mask)
        filling = time.perf_counter() - began
        if is_overruled := is_overruled or not contains(mask, token):
            token = rng.choice(np.flatnonzero(unpack(mask)))
        began = time.perf_counter()
        assert matcher.advance(token)
        times.append((filling + time.perf_counter() - began) * 1e3)
        if token == EOS:
            break
    return times


def corpus_times(corpus, rng):
    for case in list(schema_cases(corpus))[::2]:
        tokens = encoding().encode_ordinary(case.accept[0]) if case.accept else []
        try:
            if 0 < len(tokens) <= LONGEST_TEXT:
                yield from step_times(
                    Grammar.from_json_schema(case.source), tokens, len(tokens), rng
                )
        except GrammarError:  # a schema that is refused
            continue


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    rng, encode = random.Random(0), encoding().encode_ordinary
    words = [
        token.decode() for token in TOKENS[1000:9000] if token[1:].isalpha() and token[0] == 32
    ]
    prose = "".join(rng.choices(words, k=16_000))[:100_000]
    long_string = Grammar.from_json_schema({"type": "string", "minLength": 2000})
    copy, copied = Grammar.tagged(prose, ["person"]), encode(prose)
    cases = {
        "schemas, in the tokens of their instance": list(corpus_times(arguments.corpus, rng)),
        "minLength 2000, in 400 tokens": step_times(
            long_string, encode('"' + prose)[:400], 400, rng
        ),
        "Grammar.tagged over 100 kB": step_times(copy, copied[:2000], len(copied) + 100, rng),
    }
    print(f"{machine()}. Times are in milliseconds.")
    table = [
        [
            name,
            len(times),
            np.mean(times),
            *np.percentile(times, [50, 99, 100]),
            sum(t > 5 for t in times),
        ]
        for name, times in cases.items()
    ]
    print_table(["text", "steps", "mean", "p50", "p99", "worst", "steps over 5 ms"], table)


if __name__ == "__main__":
    main()
