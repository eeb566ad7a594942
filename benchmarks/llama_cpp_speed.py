"""Tokens a second on llama.cpp: unconstrained, under our masks or its own, and through `generate`.

python benchmarks/llama_cpp_speed.py MODEL.gguf    (`make test-engines` leaves one in .venv-engines)
"""

import argparse
import statistics
import time
from itertools import islice, product
from pathlib import Path
from unittest import mock

import llama_cpp
from forced_text import PEOPLE, SCHEMA
from llama_cpp import Llama, LlamaGrammar

from transformers_cfg import Grammar, generate
from transformers_cfg._runtime.registry import backend_for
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


def compare_masks(llamas, source, arguments):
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

    print(f"\n{len(steps)} tokens in llama.cpp's own loop, without the prompt")
    free = statistics.median(speeds["unconstrained"])
    for name, rounds in speeds.items():
        speed = statistics.median(rounds)
        print(f"{name:15} {speed:7.1f} tokens/s {speed / free:7.1%}")


def compare_calls(title, llama, prompts, grammar, rounds, **options):
    """`generate` against llama.cpp's own loop with no grammar, for as many tokens."""

    def ours(prompt):
        return len(generate(llama, prompt, grammar, **options)[0].token_ids)

    def unconstrained(prompt):
        return len(list(islice(llama.generate(prompt, temp=0.0), lengths[tuple(prompt)])))

    with mock.patch.object(llama_cpp, "llama_decode", wraps=llama_cpp.llama_decode) as decode:
        lengths = {tuple(prompt): ours(prompt) for prompt in prompts}  # this also warms up
    seconds = {unconstrained: [0.0] * rounds, ours: [0.0] * rounds}
    for turn, prompt, run in product(range(rounds), prompts, seconds):
        llama.reset()  # else the second would find the prompt in the cache
        start = time.perf_counter()
        run(prompt)
        seconds[run][turn] += time.perf_counter() - start

    tokens = sum(lengths.values())
    print(f"\n{title}: {tokens} tokens, with the prompts; generate has {decode.call_count} passes")
    free, fast = (tokens / statistics.median(times) for times in seconds.values())
    for name, speed in [("unconstrained", free), ("generate", fast)]:
        print(f"{name:15} {speed:7.1f} tokens/s {speed / free:7.1%}")


def show_pass_times(llama, arguments):
    """How a pass grows with its tokens, all with logits. `Stepper.pass_cost` comes from this."""
    llama.eval(llama.tokenize(PROMPT.encode()))
    times = {size: [] for size in (1, 2, 3, 4, 6, 8, 12, 16, 32)}
    for _, size in product(range(arguments.rounds), times):
        llama._ctx.kv_cache_seq_rm(0, llama.n_tokens, -1)
        llama._batch.set_batch(range(size), llama.n_tokens, logits_all=True)
        start = time.process_time()
        llama._ctx.decode(llama._batch)
        times[size].append(1000 * (time.process_time() - start))
    medians = {size: statistics.median(rounds) for size, rounds in times.items()}
    for size, median in medians.items():
        print(f"{size:3} tokens {median:7.1f} ms of CPU time")
    each, fixed = statistics.linear_regression(list(medians), list(medians.values()))
    print(
        f"{fixed:.1f} ms a pass and {each:.1f} ms a token: a pass costs {fixed / each:.1f} tokens"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--grammar", type=Path, default=JSON)
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--passes", action="store_true", help="time passes of several sizes")
    arguments = parser.parse_args()

    source = arguments.grammar.read_text("utf-8")
    threads = {"n_threads": arguments.threads, "n_threads_batch": arguments.threads}
    llamas = [Llama(arguments.model, n_ctx=1024, verbose=False, **threads) for _ in range(3)]
    print(f"{arguments.threads} threads, median of {arguments.rounds}")
    if arguments.passes:
        show_pass_times(llamas[0], arguments)
        return
    compare_masks(llamas, source, arguments)
    chats = [[{"role": "user", "content": f"Describe {person} in JSON."}] for person in PEOPLE]
    prompts = [backend_for(llamas[0]).encode_chat(chat, {}) for chat in chats]
    compare_calls("schema", llamas[0], prompts, Grammar.from_json_schema(SCHEMA), arguments.rounds)
    prompts, grammar = [llamas[0].tokenize(PROMPT.encode())], Grammar.from_gbnf(source)
    name, limit = arguments.grammar.name, arguments.tokens
    compare_calls(name, llamas[0], prompts, grammar, arguments.rounds, max_new_tokens=limit)


if __name__ == "__main__":
    main()
