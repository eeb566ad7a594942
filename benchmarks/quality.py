"""How often each way of decoding finds a message's intent: python benchmarks/quality.py CORPUS

The data is Banking77, which PolyAI labelled (Casanueva et al., 2020). Each answer is kept in the
folder of --results, so a run that was interrupted goes on where it stopped. Empty that folder
after a change to the library.
"""

import argparse
import csv
import json
import random
import time
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM
from workloads import machine, print_table

from transformers_cfg import Grammar, choose, generate

BASELINE = "greedy masking"


def messages(corpus, part):
    """The texts of a part of the data set, each with its label in words."""
    with (corpus / "labelled/banking77" / f"{part}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [(row["text"].strip(), row["category"].replace("_", " ").lower()) for row in rows]


def few_shot(examples):
    """A chat with one example of each label, and then the message."""
    shots = [
        {"role": role, "content": content}
        for label, text in examples.items()
        for role, content in [("user", text), ("assistant", label)]
    ]
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return model, lambda text: [*shots, {"role": "user", "content": text}]


def zero_shot(examples):
    """No labels in the prompt."""
    model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    return model, lambda text: f"What is the intent of this message to a bank? {text}"


def methods(model, prompt_for, labels):
    grammar, blank = Grammar.from_choices(labels), prompt_for("N/A")
    return {
        "unconstrained": lambda prompt: generate(model, prompt, None, max_new_tokens=16)[0],
        BASELINE: lambda prompt: generate(model, prompt, grammar)[0],
        "choose": lambda prompt: choose(model, prompt, labels)[0],
        "choose, calibrated": lambda prompt: choose(model, prompt, labels, calibrate=blank)[0],
    }


def answers(method, prompts, file):
    """The text and the seconds for each prompt. Those that the file has are not run again."""
    known = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    for prompt in prompts[len(known) :]:
        start = time.perf_counter()
        known.append([method(prompt).text.strip().lower(), time.perf_counter() - start])
        with file.open("a") as lines:
            print(json.dumps(known[-1]), file=lines)
    return known[: len(prompts)]


def main():
    tasks = {"few-shot": few_shot, "zero-shot": zero_shot}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--items", type=int, default=150)
    parser.add_argument("--results", type=Path, default=Path("build/quality"))
    arguments = parser.parse_args()

    training, items = messages(arguments.corpus, "train"), messages(arguments.corpus, "test")
    for part in (training, items):
        random.Random(0).shuffle(part)
    items, examples = items[: arguments.items], {label: text for text, label in training}
    model, prompt_for = tasks[arguments.task](examples)
    generate(model, "Warm up.", Grammar.from_choices(["a", "b"]))

    arguments.results.mkdir(parents=True, exist_ok=True)
    prompts, right, seconds = [prompt_for(text) for text, _ in items], {}, {}
    for name, method in methods(model, prompt_for, sorted(examples)).items():
        found = answers(method, prompts, arguments.results / f"{arguments.task} {name}.jsonl")
        right[name] = {i for i, (text, _) in enumerate(found) if text == items[i][1]}
        seconds[name] = sum(time for _, time in found)

    print(f"{machine()}; {arguments.task}, {len(items)} messages, against {BASELINE}")
    base = right[BASELINE]
    rows = [
        [
            name,
            len(own),
            len(own - base),
            len(base - own),
            f"{seconds[name] / seconds[BASELINE]:.2f}",
        ]
        for name, own in right.items()
    ]
    print_table(["Method", "Right", "Wins", "Losses", "Time"], rows)


if __name__ == "__main__":
    main()
