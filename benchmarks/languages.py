"""Steps through real Python and YAML with a token budget, each grammar in a fresh process."""

import inspect
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module, resources
from multiprocessing import get_context

import numpy as np
import yaml
from lark.indenter import PythonIndenter
from workloads import EOS, SIZE, encoding, machine, print_table, token_bytes

from transformers_cfg import Grammar, Matcher, Vocabulary

MODULES = ["bisect", "colorsys", "fnmatch", "heapq", "json.decoder", "shlex", "textwrap"]
RUNS = 3
SPARE_TOKENS = 4096


def larks_python():
    source = resources.files("lark.grammars").joinpath("python.lark").read_text("utf-8")
    return Grammar.from_lark(source, "file_input", lexer="contextual", postlex=PythonIndenter())


def modules():
    return [inspect.getsource(import_module(name)) for name in MODULES]


def metaschemas():
    folder = resources.files("jsonschema_specifications") / "schemas"
    files = (folder / f"draft{number}" / "metaschema.json" for number in (3, 4, 6, 7))
    return [yaml.dump(json.loads(file.read_text("utf-8"))) for file in files]


WORKLOADS = {
    "lark's python.lark": (larks_python, modules),
    "built-in python": (lambda: Grammar.builtin("python"), modules),
    "built-in yaml": (lambda: Grammar.builtin("yaml"), metaschemas),
}


def measure(name):
    read, texts = WORKLOADS[name]
    vocabulary, mask = Vocabulary(token_bytes(), EOS), np.zeros(SIZE // 32, np.int32)
    began = time.perf_counter()
    grammar = read()
    reading, files = time.perf_counter() - began, []
    for tokens in map(encoding().encode_ordinary, texts()):
        matcher = Matcher(grammar, vocabulary, max_new_tokens=len(tokens) + SPARE_TOKENS)
        files.append([])
        for token in tokens:
            began = time.perf_counter()
            matcher.fill_bitmask(mask)
            is_allowed = matcher.advance(token)
            files[-1].append((time.perf_counter() - began) * 1e6)
            assert is_allowed
    steps = np.concatenate(files)
    return len(steps), reading, steps.mean(), *np.percentile(steps, [50, 99]), np.mean(files[0])


def main():
    print(machine())
    table = []
    for name in WORKLOADS:
        runs = []
        for _ in range(RUNS):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                runs.append(process.submit(measure, name).result())
        table.append([name, *map(statistics.median, zip(*runs, strict=True))])
    columns = ["steps", "reading, s", "step mean, us", "p50", "p99", "mean in the first file"]
    print_table(["grammar", *columns], table)


if __name__ == "__main__":
    main()
