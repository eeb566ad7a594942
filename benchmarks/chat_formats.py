"""The cost of chat formats, in CPU time. docs/performance.md has the method."""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from workloads import EOS, SIZE, encoding, machine, print_table, token_bytes

from transformers_cfg import ChatFormat, Grammar, GrammarError, Matcher, Vocabulary

# One template for each notation of arguments.
TEMPLATES = {
    "JSON": "Qwen-Qwen2.5-7B-Instruct",
    "JSON with no marker": "meta-llama-Llama-3.1-8B-Instruct",
    "tags": "Qwen3-Coder",
    "tags with types, and an index": "Kimi-K3",
    "Python call": "LFM2.5-8B-A1B",
    "bare keys": "google-gemma-4-31B-it",
}
PROSE = " The ferry left at dawn, and by noon we could see the cliffs of the second island." * 20


def milliseconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return (time.process_time() - start) * 1000, result


def derivations(corpus):
    for path in sorted(corpus.glob("chat-templates/*.jinja")):
        with suppress(GrammarError):
            yield milliseconds(ChatFormat.from_template, path.read_text("utf-8"))[0], path.stem


def step_in(matcher, mask):
    """The median step in microseconds, over some prose."""
    times = []
    for token in encoding().encode_ordinary(PROSE):
        start = time.perf_counter()
        matcher.fill_bitmask(mask)
        is_allowed = matcher.advance(token)
        times.append((time.perf_counter() - start) * 1e6)
        assert is_allowed
    return median(times)


def measure(corpus, name):
    """The first mask for all the tools, and a step in the turn's free text and in a JSON string."""
    tools = json.loads((corpus / "tools/github-mcp-server.json").read_bytes())
    source = (corpus / f"chat-templates/{name}.jinja").read_text("utf-8")
    format, vocabulary = ChatFormat.from_template(source), Vocabulary(token_bytes(), EOS)
    mask = np.empty((SIZE + 31) // 32, np.int32)
    string = Matcher(Grammar.from_json_schema({"type": "string"}), vocabulary)
    string.advance(*encoding().encode_ordinary('"'))

    def first_mask():
        matcher = Matcher(format.grammar(tools), vocabulary)
        matcher.fill_bitmask(mask)
        return matcher

    first, turn = milliseconds(first_mask)
    return first, step_in(turn, mask), step_in(string, mask)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus

    times = sorted(derivations(corpus))
    slowest = ", ".join(f"{name} {spent:.0f} ms" for spent, name in times[:-4:-1])
    print(f"{machine()}; {len(times)} templates")
    print(f"Derivation: median {median(spent for spent, _ in times):.0f} ms; slowest {slowest}")
    rows = []
    for notation, name in TEMPLATES.items():
        runs = []
        for _ in range(3):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                runs.append(fresh.submit(measure, corpus, name).result())
        rows.append([notation, name, *map(median, zip(*runs, strict=True))])
    print_table(["Arguments", "Template", "First mask (ms)", "Free text", "JSON string"], rows)


if __name__ == "__main__":
    main()
