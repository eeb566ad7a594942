"""What skipping forced text gains: python benchmarks/forced_text.py [--model NAME]"""

import argparse
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from transformers_cfg import Grammar, generate

FIELDS = {
    "first_name": {"type": "string", "maxLength": 20},
    "last_name": {"type": "string", "maxLength": 20},
    "year_of_birth": {"type": "integer", "minimum": 1000, "maximum": 2025},
    "country_of_birth": {"type": "string", "maxLength": 20},
    "known_for": {"type": "string", "maxLength": 60},
    "is_still_alive": {"type": "boolean"},
}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}
PEOPLE = ["Ada Lovelace", "Marie Curie", "Alan Turing", "Frida Kahlo"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--whitespace", choices=["compact", "bounded"], default="compact")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).float()
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    grammar = Grammar.from_json_schema(SCHEMA, whitespace=arguments.whitespace)

    def run(person, grammar, **options):
        """Seconds, tokens and forward passes, with the prompt's own pass."""
        chat = [{"role": "user", "content": f"Describe {person} in JSON."}]
        passes.clear()
        start = time.perf_counter()
        [completion] = generate(model, chat, grammar, tokenizer=tokenizer, **options)
        return time.perf_counter() - start, len(completion.token_ids), len(passes)

    run(PEOPLE[0], grammar)  # builds the vocabulary
    results = {"forced text": [], "token by token": [], "unconstrained": []}
    for _ in range(arguments.rounds):
        runs = []
        for person in PEOPLE:  # in turns, so that a busy moment slows all three
            skipping = run(person, grammar, forced_text=True)
            length = {"min_new_tokens": skipping[1], "max_new_tokens": skipping[1]}
            stepping = run(person, grammar, forced_text=False)
            runs.append([skipping, stepping, run(person, None, **length)])
        for rounds, totals in zip(results.values(), torch.tensor(runs).sum(0), strict=True):
            rounds.append(totals.tolist())

    print(f"{arguments.model}, {torch.get_num_threads()} threads, median of {arguments.rounds}")
    print(f"{'':15} {'tokens':>7} {'passes':>7} {'seconds':>8} {'tokens/s':>9}")
    speeds = {}
    for name, rounds in results.items():
        seconds, tokens, count = map(statistics.median, zip(*rounds, strict=True))
        speeds[name] = tokens / seconds
        print(f"{name:15} {tokens:7.0f} {count:7.0f} {seconds:8.2f} {speeds[name]:9.1f}")
    for name in ("token by token", "unconstrained"):
        print(f"forced text is {speeds['forced text'] / speeds[name]:.2f} times as fast as {name}")


if __name__ == "__main__":
    main()
