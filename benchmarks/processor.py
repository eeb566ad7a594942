"""What a whole processor call costs, and its share of `generate`."""

import time
from statistics import median

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import EOS, PERSON, SIZE, encoding, machine, print_table, token_bytes

from transformers_cfg import Grammar, GrammarLogitsProcessor, Vocabulary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    '{"name": "Ada Lovelace", "born": 1815, "fields": ["mathematics", "computing"], "about": '
    '"She wrote the first program for the Analytical Engine, a machine that was never built."}'
)


def seconds(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def call_times(make_processor, rows, prompt_length):
    """The medians of a call and of a clone, taken in turns over a valid text."""
    tokens = encoding().encode_ordinary(TEXT)
    ids = torch.cat([torch.randint(1000, (prompt_length,)), torch.tensor(tokens)]).repeat(rows, 1)
    logits = torch.randn(rows, SIZE)
    calls, clones = [], []
    for _ in range(5):
        processor = make_processor()
        for length in range(prompt_length, ids.shape[1]):
            scores = logits.clone()  # XGrammar writes into them
            clones.append(seconds(scores.clone))
            calls.append(seconds(processor, ids[:, :length].contiguous(), scores))
    return median(calls), median(clones)


def report_calls():
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    tokens = token_bytes()
    grammar, vocabulary = Grammar.from_json_schema(PERSON), Vocabulary(tokens, EOS)
    info = xgrammar.TokenizerInfo([token or b"" for token in tokens], stop_token_ids=[EOS])
    compiled = xgrammar.GrammarCompiler(info).compile_json_schema(PERSON)
    table = []
    for rows in (1, 16):
        for prompt in (50, 8000):
            ours, clone = call_times(
                lambda: GrammarLogitsProcessor(grammar, vocabulary), rows, prompt
            )
            theirs, their_clone = call_times(lambda: LogitsProcessor(compiled), rows, prompt)
            table.append([rows, prompt, ours * 1e6, ours / clone, theirs / their_clone])
    print_table(["rows", "prompt", "a call, us", "ours / clone", "XGrammar / clone"], table)


class Timed(GrammarLogitsProcessor):
    spent = 0.0

    def __call__(self, input_ids, scores):
        began = time.perf_counter()
        masked = super().__call__(input_ids, scores)
        self.spent += time.perf_counter() - began
        return masked


def report_share():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).float()
    chat = [{"role": "user", "content": "Describe Ada Lovelace in JSON."}]
    inputs = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    model.generate(**inputs, max_new_tokens=4)
    table = []
    for beams in (1, 4):
        for budget in (None, 64):
            grammar = Grammar.from_json_schema(PERSON)
            processor = Timed(grammar, tokenizer, max_new_tokens=budget)
            began = time.perf_counter()
            model.generate(
                **inputs, logits_processor=[processor], num_beams=beams, max_new_tokens=64
            )
            total = time.perf_counter() - began
            table.append([beams, budget or "none", total, 100 * processor.spent / total])
    print_table(["beams", "budget", "generate, s", "our share, %"], table)


if __name__ == "__main__":
    print(machine())
    report_share()
    torch.set_num_threads(1)
    report_calls()
