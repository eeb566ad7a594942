"""Compares the values of `key_order`, in CPU time. docs/performance.md has the method."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from contenders import Ours
from measure import measure
from workloads import Case, machine, print_table, schema_cases

ORDERS = ("declared", "required", "any")
TIME_LIMIT = 60


def wide_object(size=500):
    """Every second key is required, and every tenth value is a nested object."""
    point = {"type": "object", "properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}}
    kinds = [(point, {"x": 1, "y": 2}), *[({"type": "string"}, "some text")] * 9]
    fields = {f"field_{number}": kinds[number % 10] for number in range(size)}
    properties = {name: schema for name, (schema, _) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": list(fields)[::2]}
    text = json.dumps({name: value for name, (_, value) in fields.items()})
    return Case("wide", json.dumps(schema), [text], [])


def all_tools(corpus):
    """One grammar for all the tools, and a call of each with arguments in their declared order."""
    from transformers_cfg import Grammar

    source = (corpus / "tools/github-mcp-server.json").read_text("utf-8")
    calls = []
    for tool in json.loads(source):
        grammar = Grammar.from_json_schema(tool["inputSchema"], additional_properties=False)
        call = f'{{"name": "{tool["name"]}", "arguments": {grammar.sample(0)}}}'
        calls.append(f"<tool_call>\n{call}\n</tool_call>")
    return Case("tools", source, calls, [])


WORKLOADS = {
    "maskbench": ("schemas", lambda corpus: list(schema_cases(corpus))),
    "wide": ("schemas", lambda _: [wide_object()]),
    "tools": ("tools", lambda corpus: [all_tools(corpus)]),
}


def compare(title, suite, cases, rounds, budget):
    """The orders take turns, so that a change in the machine's load falls on all of them."""
    runs = {order: [] for order in ORDERS}
    for _ in range(rounds):
        for order in ORDERS:
            entry = Ours, {"key_order": order, "max_new_tokens": budget}
            runs[order].append(measure(entry, suite, cases, TIME_LIMIT, time.thread_time_ns).right)
    common = set.intersection(*(set(run) for each in runs.values() for run in each))

    def figures(run):
        steps = [step for name in common for step in run[name].steps]
        first_mask = np.median([run[name].first_mask for name in common])
        return np.mean(steps), *np.percentile(steps, [50, 99]), first_mask

    medians = {order: np.median(list(map(figures, runs[order])), axis=0) for order in ORDERS}
    print(f"\n{title}: {len(common)} of {len(cases)} are timed.", end="")
    print_table(
        ["key_order", "right", "step mean", "as a multiple", "p50", "p99", "first mask p50"],
        [
            [order, min(map(len, runs[order])), mean, f"{mean / medians['declared'][0]:.2f}", *rest]
            for order, (mean, *rest) in medians.items()
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget", type=int, help="max_new_tokens; default: no budget")
    arguments = parser.parse_args()

    print(f"{machine()}. Times are in microseconds, as the median of {arguments.rounds} rounds.")
    for title in arguments.only:
        suite, cases = WORKLOADS[title]
        compare(title, suite, cases(arguments.corpus), arguments.rounds, arguments.budget)


if __name__ == "__main__":
    main()
