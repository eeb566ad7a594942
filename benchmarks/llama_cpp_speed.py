"""Tokens a second on llama.cpp: unconstrained, under our masks, and under its own grammar sampler.

python benchmarks/llama_cpp_speed.py MODEL.gguf    (`make test-engines` leaves one in .venv-engines)
"""

import argparse
import statistics
import time
from pathlib import Path

from llama_cpp import Llama, LlamaGrammar

from transformers_cfg import Grammar
from transformers_cfg.adapters.llama_cpp import constrain, vocabulary_of

PROMPT = "The ten largest cities of Europe, with their countries and populations, as JSON:\n"
JSON = Path(__file__).parent.parent / "grammars/json.gbnf"


def step_times(llama, count, **options):
    """Seconds for each token after the first, which waits for the prompt."""
    llama.reset()
    ends = vocabulary_of(llama).eos_token_ids
    tokens = llama.generate(llama.tokenize(PROMPT.encode()), temp=0.0, **options)
    next(tokens)
    for _ in range(count):
        start = time.perf_counter()
        token = next(tokens)
        yield time.perf_counter() - start
        if token in ends:
            break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--grammar", type=Path, default=JSON)
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    source = arguments.grammar.read_text("utf-8")
    threads = {"n_threads": arguments.threads, "n_threads_batch": arguments.threads}
    llamas = [Llama(arguments.model, n_ctx=1024, verbose=False, **threads) for _ in range(3)]
    contenders = {
        "unconstrained": (llamas[0], {}),
        "ours": (constrain(llamas[1], Grammar.from_gbnf(source)), {}),
        "llama.cpp's": (llamas[2], {"grammar": LlamaGrammar.from_string(source)}),
    }
    speeds = {name: [] for name in contenders}
    for _ in range(arguments.rounds):
        # Token by token in turns, so that all have one length and a busy moment slows all.
        runs = [step_times(llama, arguments.tokens, **more) for llama, more in contenders.values()]
        steps = list(zip(*runs, strict=False))
        for rounds, times in zip(speeds.values(), zip(*steps, strict=True), strict=True):
            rounds.append(len(times) / sum(times))

    print(f"{len(steps)} tokens, {arguments.threads} threads, median of {arguments.rounds}")
    free = statistics.median(speeds["unconstrained"])
    for name, rounds in speeds.items():
        speed = statistics.median(rounds)
        print(f"{name:15} {speed:7.1f} tokens/s {speed / free:7.1%}")


if __name__ == "__main__":
    main()
