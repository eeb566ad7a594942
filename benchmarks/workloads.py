"""What the benchmarks run on: the Llama 3 vocabulary, and the grammars of the corpus."""

import json
import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TEXT_TOKENS = 128_000
SIZE = 128_256
EOS = 128_009

_FIELDS = {
    "name": {"type": "string", "maxLength": 60},
    "born": {"type": "integer"},
    "fields": {"type": "array", "items": {"type": "string"}},
    "about": {"type": "string"},
}
PERSON = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}


@cache
def encoding():
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer.get_instance().model


def token_bytes():
    text = [encoding().decode_single_token_bytes(token) for token in range(TEXT_TOKENS)]
    return text + [None] * (SIZE - TEXT_TOKENS)


@dataclass
class Case:
    name: str
    source: str
    accept: list[str]
    reject: list[str]


def gbnf_cases(corpus: Path):
    for line in (corpus / "gbnf/sentences.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        source = (corpus / "gbnf" / row["file"]).read_text("utf-8")
        yield Case(row["file"], source, row["accept"], row["reject"])


def schema_cases(corpus: Path):
    """`corpus` may also be a checkout of guidance-ai/jsonschemabench, with all of MaskBench."""
    paths = list(corpus.glob("maskbench/data/*.json")) or list(corpus.glob("maskbench/*.json"))
    if not paths:
        raise SystemExit(f"{corpus} has no schemas in maskbench/ or maskbench/data/")
    for path in sorted(paths):
        row = json.loads(path.read_bytes())
        texts = {True: [], False: []}
        for test in row.get("tests", []):
            texts[test["valid"]].append(json.dumps(test["data"], ensure_ascii=False))
        yield Case(path.stem, json.dumps(row["schema"]), texts[True], texts[False])


SUITES = {"gbnf": gbnf_cases, "schemas": schema_cases}


def move_to_last_core():
    """The cores of a virtual machine can differ in speed, so all contenders start on the same one.

    They are not bound to it, or a library's background threads would interrupt its steps.
    """
    if hasattr(os, "sched_setaffinity"):
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cores)})
        os.sched_setaffinity(0, cores)


def resident_megabytes():
    import psutil

    return psutil.Process().memory_info().rss / 2**20


def print_table(header, rows):
    """As Markdown, ready for the docs."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"
        return str(value)

    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, Python {platform.python_version()}"
