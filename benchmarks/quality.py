"""How often each way of decoding gives the right answer: python benchmarks/quality.py CORPUS TASK

Each answer is kept in the folder of --results, so a run that was interrupted goes on where it
stopped. Empty that folder after a change to the library. Times are CPU time on one thread.

With --share-logits, the model reads each sequence of tokens only once for all methods. That is
several times as fast, and rounding cannot set the methods apart, but there are no times.
"""

import argparse
import json
import time
from functools import cache, partial
from pathlib import Path

import torch
from labelled import TASKS
from peer_masks import Llguidance, XGrammar
from shared_logits import SharedLogits
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from workloads import machine, print_table

from transformers_cfg import Grammar, choose, describe, generate, tool_grammar

BASELINE = "default"
SHOWN = "Answer with JSON that is valid for this JSON Schema:\n"
PARTICLES = {"num_particles": 8, "temperature": 0.5, "seed": 0}


class Methods:
    """The ways to answer an item of one task. Each returns the text."""

    def __init__(self, task, dtype, shares_logits):
        config = AutoConfig.from_pretrained(task.model)
        self.has_encoder = config.is_encoder_decoder
        loader = AutoModelForSeq2SeqLM if self.has_encoder else AutoModelForCausalLM
        self.task, self.model = task, loader.from_pretrained(task.model, dtype=dtype)
        tokenizer = AutoTokenizer.from_pretrained(task.model)
        self.peer = cache(lambda library: library(tokenizer, config.vocab_size))
        self.plain_model = self.model
        if shares_logits:
            self.model = SharedLogits(self.model)
        generate(self.model, "Warm up.", Grammar.from_choices(["a", "b"]))

    def by_name(self):
        task = self.task
        if task.items[0].schema:
            return {
                BASELINE: partial(self.told, lambda schema: ""),
                "described": partial(self.told, describe),
                "json-schema": partial(self.told, lambda schema: SHOWN + json.dumps(schema)),
            }
        methods = {
            "unconstrained": self.unconstrained,
            "xgrammar": partial(self.with_peer, XGrammar),
            "llguidance": partial(self.with_peer, Llguidance),
            BASELINE: self.ours,
            "score_choices": partial(self.ours, score_choices=True),
            "particles": partial(self.searched, **PARTICLES),
            "beams": partial(self.searched, num_beams=4),
        }
        if self.has_encoder:
            del methods["llguidance"]  # it cannot read T5's tokenizer
        if task.labels:
            methods["choose"] = self.chosen
            methods["calibrated"] = partial(self.chosen, calibrate=task.blank)
        else:
            methods["required-order"] = partial(self.ours, key_order="required")
            methods["any-order"] = partial(self.ours, key_order="any")
            methods["draft-first"] = self.draft_first
        if task.items[0].check:
            methods["checked-particles"] = self.checked
        if task.labels and task.labels[0].startswith(" "):
            methods["trailing-space"] = self.after_a_space
            methods["healed"] = partial(self.after_a_space, token_healing=True)
        return methods

    def unconstrained(self, item):
        return self.text(item, item.prompt, None, stop=self.task.stop)

    def with_peer(self, library, item):
        return self.text(item, item.prompt, self.peer(library).constraint(self.task, item))

    def ours(self, item, key_order="declared", **options):
        return self.text(item, item.prompt, self.grammar(item, key_order), **options)

    def told(self, tell, item):
        """The system message ends with what `tell` makes of the item's schema."""
        system, *rest = item.prompt
        content = f"{system['content']}\n{tell(item.schema)}".strip()
        return self.text(item, [system | {"content": content}, *rest], item.schema)

    def searched(self, item, **options):
        """The rows of a search part ways, so sharing their logits would be slower than a batch."""
        return self.ours(item, model=self.plain_model, **options)

    def checked(self, item):
        return self.searched(item, check=item.check, **PARTICLES)

    def chosen(self, item, **options):
        return choose(self.model, item.prompt, self.task.labels, **options)[0].text

    def draft_first(self, item):
        draft = {"role": "assistant", "content": self.unconstrained(item)}
        again = {"role": "user", "content": "Give that answer again, in the required format."}
        return self.text(item, [*item.prompt, draft, again], self.grammar(item))

    def after_a_space(self, item, **options):
        """The space before the label is the end of the prompt, as people tend to write it."""
        grammar = Grammar.from_choices(label[1:] for label in self.task.labels)
        return self.text(item, item.prompt + " ", grammar, **options)

    def grammar(self, item, key_order="declared"):
        if self.task.labels:
            return Grammar.from_choices(self.task.labels)
        if self.task.schema:
            return Grammar.from_json_schema(self.task.schema, key_order=key_order)
        return tool_grammar(item.tools, tool_choice="required", key_order=key_order)

    def text(self, item, prompt, constraint, model=None, **options):
        options["max_new_tokens"] = self.task.max_new_tokens
        options["chat_template_kwargs"] = item.tools and {"tools": item.tools}
        return generate(model or self.model, prompt, constraint, **options)[0].text


def answers(methods, items, folder):
    """Each method's text and seconds for each item. What the folder has is not run again."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / f"{name}.jsonl" for name in methods}
    known = {
        name: list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
        for name, file in files.items()
    }
    for place, item in enumerate(items):
        for name, method in methods.items():
            if place == len(known[name]):
                start = time.process_time()
                known[name].append([method(item), time.process_time() - start])
                with files[name].open("a") as lines:
                    print(json.dumps(known[name][-1]), file=lines)
    return {name: found[: len(items)] for name, found in known.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--items", type=int, default=150)
    parser.add_argument("--half", choices=["report", "develop"], default="report")
    parser.add_argument("--methods", nargs="+", help="by default, all that suit the task")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--share-logits", action="store_true", help="for a decoder-only model")
    parser.add_argument("--results", type=Path, default=Path("build/quality"))
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    task = TASKS[arguments.task](arguments.corpus)
    items = task.items[arguments.half == "develop" :: 2][: arguments.items]
    methods = Methods(task, arguments.dtype, arguments.share_logits).by_name()
    if unknown := set(arguments.methods or ()) - methods.keys():
        parser.error(f"this task has no method {min(unknown)}; choose from {', '.join(methods)}")
    wanted = {name: methods[name] for name in [BASELINE, *(arguments.methods or methods)]}
    run = [arguments.task, arguments.half, arguments.dtype, *["shared"] * arguments.share_logits]
    found = answers(wanted, items, arguments.results / "-".join(run))

    right, seconds, rows = {}, {}, []
    for name, own in found.items():
        right[name] = {place for place, (text, _) in enumerate(own) if items[place].is_right(text)}
        seconds[name] = sum(spent for _, spent in own)
        wins, losses = right[name] - right[BASELINE], right[BASELINE] - right[name]
        ratio = "" if arguments.share_logits else f"{seconds[name] / seconds[BASELINE]:.2f}"
        rows.append([name, len(right[name]), len(wins), len(losses), ratio])
    print(f"{machine()}; {arguments.task}, {len(items)} items, against our {BASELINE}")
    print_table(["Method", "Right", "Wins", "Losses", "Time"], rows)


if __name__ == "__main__":
    main()
