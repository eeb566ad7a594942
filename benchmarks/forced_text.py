"""What jump-forward decoding and drafts gain: python benchmarks/forced_text.py [--model NAME]"""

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


def chat(person):
    return [{"role": "user", "content": f"Describe {person} in JSON."}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--whitespace", choices=["compact", "bounded"], default="bounded")
    parser.add_argument("--batch", action="store_true", help="all prompts in one call")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).float()
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    grammar = Grammar.from_json_schema(SCHEMA, whitespace=arguments.whitespace)

    def run(people, grammar, **options):
        """Seconds, tokens and forward passes, with the prompt's own pass."""
        passes.clear()
        start = time.perf_counter()
        completions = generate(
            model, list(map(chat, people)), grammar, tokenizer=tokenizer, **options
        )
        tokens = sum(len(completion.token_ids) for completion in completions)
        return time.perf_counter() - start, tokens, len(passes)

    run(PEOPLE[:1], grammar)  # builds the vocabulary
    results = {"default": [], "token by token": [], "unconstrained": []}
    for _ in range(arguments.rounds):
        runs = []
        # In turns, so that a busy moment slows all three.
        for people in [PEOPLE] if arguments.batch else [[person] for person in PEOPLE]:
            jumping = run(people, grammar)
            length = dict.fromkeys(["min_new_tokens", "max_new_tokens"], jumping[1] // len(people))
            stepping = run(people, grammar, forced_text=False)
            runs.append([jumping, stepping, run(people, None, **length)])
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
        print(f"the default is {speeds['default'] / speeds[name]:.2f} times as fast as {name}")


if __name__ == "__main__":
    main()
