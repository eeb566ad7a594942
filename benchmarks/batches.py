"""Compares `fill_bitmasks` with other libraries' batch calls, on rows with different schemas."""

import argparse
import gc
import time
import warnings
from functools import partial
from itertools import islice, product
from pathlib import Path

import llguidance.numpy
import numpy as np
import torch
import xgrammar
from contenders import Llguidance, Ours, XGrammar
from workloads import SIZE, encoding, machine, print_table, schema_cases, token_bytes

import transformers_cfg

ROWS, STEPS, ROUNDS = 256, 32, 5
THREADS = (1, 2)
LONGEST_SCHEMA = 4000  # in characters; XGrammar reads slowly


class OurBatch(Ours):
    def matcher(self, source):
        grammar = self.library.Grammar.from_json_schema(source, **self.schema_options)
        matcher = self.new_matcher(grammar, self.vocabulary)
        return matcher, matcher.advance

    def batch_call(self, matchers, masks, threads):
        self.library._kernel.tune()  # an earlier round has filled the caches
        return partial(self.library.fill_bitmasks, matchers, masks, threads=threads)


class LlguidanceBatch(Llguidance):
    def matcher(self, source):
        grammar = self.library.LLMatcher.grammar_from_json_schema(source)
        matcher = self.library.LLMatcher(self.tokenizer, grammar, log_level=0)
        return matcher, matcher.consume_token

    def batch_call(self, matchers, masks, threads):
        rows = [(matcher, row) for row, matcher in enumerate(matchers)]
        executor = self.library.LLExecutor(threads)
        return partial(self.library.numpy.fill_next_token_bitmask_par, executor, rows, masks)


class XGrammarBatch(XGrammar):
    def matcher(self, source):
        compiled = self.compiler.compile_json_schema(source, strict_mode=False)
        matcher = self.library.GrammarMatcher(compiled)
        return matcher, matcher.accept_token

    def batch_call(self, matchers, masks, threads):
        batch = self.library.BatchGrammarMatcher(threads)
        return partial(batch.batch_fill_next_token_bitmask, matchers, torch.from_numpy(masks))


def usable_cases(corpus, contenders):
    for case in schema_cases(corpus):
        tokens = encoding().encode_ordinary(case.accept[0])[:STEPS] if case.accept else []
        if len(tokens) < STEPS or len(case.source) > LONGEST_SCHEMA:
            continue
        try:
            if all(all(map(each.matcher(case.source)[1], tokens)) for each in contenders):
                yield case.source, tokens
        except Exception:  # each library refuses a schema in its own way
            continue


def call_times(contender, cases, threads):
    """The microseconds of each call, from the first mask of new matchers on."""
    matchers, advances = zip(*(contender.matcher(source) for source, _ in cases), strict=True)
    masks = np.ones((len(cases), SIZE // 32), np.int32)
    fill, times = contender.batch_call(list(matchers), masks, threads), []
    gc.collect()
    for step in range(STEPS):
        began = time.perf_counter()
        fill()
        times.append((time.perf_counter() - began) * 1e6)
        assert all(each(tokens[step]) for each, (_, tokens) in zip(advances, cases, strict=True))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--alone", action="store_true", help="leave out the other libraries")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    tokens = token_bytes()
    contenders = {"ours": OurBatch(transformers_cfg, tokens)}
    if not arguments.alone:
        contenders["llguidance"] = LlguidanceBatch(llguidance, tokens)
        contenders["XGrammar"] = XGrammarBatch(xgrammar, tokens, dynamic=False)
    cases = list(islice(usable_cases(arguments.corpus, contenders.values()), ROWS))
    rounds = {key: [] for key in product(THREADS, contenders)}
    for _, (threads, name) in product(range(ROUNDS), rounds):
        times = call_times(contenders[name], cases, threads)
        rounds[threads, name].append((times[0], np.mean(times[1:])))
    figures = {key: np.median(each, axis=0) for key, each in rounds.items()}

    print(f"{machine()}. Times are in microseconds, for a call on {len(cases)} rows.")
    table = []
    for (threads, name), (first, mean) in figures.items():
        ratios = mean / figures[threads, "ours"][1], figures[1, name][1] / mean
        table.append([name, threads, first, mean, *(f"{ratio:.2f}" for ratio in ratios)])
    columns = ["first call", "later calls, mean", "as a multiple of ours", "gain over one thread"]
    print_table(["library", "threads", *columns], table)


if __name__ == "__main__":
    main()
