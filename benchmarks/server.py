"""The throughput of `transformers-cfg serve` for clients that come at once, and in turn.

Usage: python benchmarks/server.py [--model NAME] [--dtype TYPE] [--clients 8] [--runs 1]

It starts the command twice. With `--max-batch 1` it serves one request at a time, and with the
default it batches them. Each client has its own prompt and its own schema.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import jsonschema
import openai

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from servers import running

TOPICS = ["volcano", "violin", "glacier", "lighthouse", "telescope", "beehive", "canal", "comet"]


def schema_of(topic):
    fields = {
        "name": {"type": "string", "maxLength": 30},
        "size": {"enum": ["small", "medium", "large"]},
        f"{topic}_description": {"type": "string", "minLength": 100},
    }
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def ask(client, options, has_schema, number):
    """The number of tokens in one client's answer."""
    topic = TOPICS[number % len(TOPICS)]
    prompt, extra = f"Describe a {topic} in detail.", {}
    if has_schema:
        prompt += " Answer in JSON."
        spec = {"name": topic, "schema": schema_of(topic)}
        extra = {"response_format": {"type": "json_schema", "json_schema": spec}}
    answer = client.chat.completions.create(
        model=options.model,
        messages=[{"role": "user", "content": prompt}],
        max_tokens=options.tokens,
        temperature=0,
        **extra,
    )
    if has_schema:
        jsonschema.validate(json.loads(answer.choices[0].message.content), schema_of(topic))
    return answer.usage.completion_tokens


def throughput(client, options, has_schema, at_once):
    """Generated tokens a second, from the first request to the last answer."""
    start = time.perf_counter()
    with ThreadPoolExecutor(options.clients if at_once else 1) as pool:
        tokens = sum(pool.map(partial(ask, client, options, has_schema), range(options.clients)))
    return tokens / (time.perf_counter() - start)


def start_server(stack, options, max_batch):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    arguments = ["-m", "transformers_cfg", "serve", "--model", options.model, "--port", "0"]
    arguments += ["--max-batch", str(max_batch)]
    arguments += ["--load-option", f"dtype={options.dtype}"] if options.dtype else []
    _, url = stack.enter_context(running(arguments, folder))
    log = (folder / "log.txt").read_text("utf-8").splitlines()
    print(*(line for line in log if "requests are" in line.lower()), file=sys.stderr)
    client = stack.enter_context(openai.OpenAI(base_url=url, api_key="none", max_retries=0))
    ask(client, options, True, 0)  # the first request reads the vocabulary
    return client


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", help="default: that of the command")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=64, help="the limit of each answer")
    parser.add_argument("--runs", type=int, default=1, help="the median is reported")
    parser.add_argument("--only", choices=["schema", "free"], help="default: both workloads")
    options = parser.parse_args()
    with ExitStack() as stack:
        alone, batching = (start_server(stack, options, n) for n in (1, options.clients))
        cases = [(alone, False), (batching, False), (batching, True)]
        print("| Tokens a second | In turn, `--max-batch 1` | In turn | At once | Speed-up |")
        print("|---|--:|--:|--:|--:|")
        for name, label in {"schema": "A schema each", "free": "Free text"}.items():
            if options.only not in (None, name):
                continue
            runs = [
                [
                    throughput(client, options, name == "schema", at_once)
                    for client, at_once in cases
                ]
                for _ in range(options.runs)
            ]
            *in_turn, at_once = medians = list(map(statistics.median, zip(*runs, strict=True)))
            cells = " | ".join(f"{each:.1f}" for each in medians)
            print(f"| {label} | {cells} | {at_once / max(in_turn):.2f} |", flush=True)


if __name__ == "__main__":
    main()
