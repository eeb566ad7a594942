"""What masks cost on a GPU: `apply_bitmask` beside XGrammar's kernel, and a step of `generate`."""

import argparse
import time
from functools import partial
from importlib.metadata import distribution, version
from itertools import cycle, product
from statistics import median

import numpy as np
import torch
import xgrammar
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from workloads import EOS, SIZE, TEXT_TOKENS, encoding, machine, print_table

from transformers_cfg import Grammar, GrammarLogitsProcessor, Matcher, Vocabulary, apply_bitmask
from transformers_cfg import generate as our_generate
from transformers_cfg._masks.logits import mask_with_torch, send_masks

# The masks of some states: few tokens, a scattered part of them, and nearly all.
PATTERNS = {"digits": "[0-9]+", "words": "[a-z ]+", "string": '[^"]+'}
FIELDS = {
    "name": {"type": "string", "maxLength": 20},
    "year_of_birth": {"type": "integer", "minimum": 1000, "maximum": 2025},
    "known_for": {"type": "string", "maxLength": 60},
    "is_alive": {"type": "boolean"},
}
RECORD = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
RECORDS = {"type": "array", "items": RECORD | {"additionalProperties": False}, "minItems": 100}
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
PROMPT, STEPS = 64, 48


def seconds(call):
    """The time until the GPU has done the work of a call."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def medians(calls, rounds):
    """The time of each call. They take turns, after a round that warms them up."""
    times = [[seconds(call) for call in calls] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def llama_tokenizer():
    file = distribution("llama-models").locate_file("llama_models/llama3/tokenizer.model")
    backend = TikTokenConverter(str(file), encoding()._pat_str).converted()
    backend.add_special_tokens([f"<|{token}|>" for token in range(TEXT_TOKENS, SIZE)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=f"<|{EOS}|>")


def xgrammar_apply(logits, bitmask):
    xgrammar.apply_token_bitmask_inplace(logits, bitmask.to(logits.device, non_blocking=True))


def torch_apply(logits, bitmask):
    mask_with_torch(logits, send_masks(bitmask, logits.device))


def call_times(ways, logits, bitmask):
    """The time of a whole call, from a pinned bitmask on the CPU."""
    return medians([partial(way, logits, bitmask) for way in ways], 300)


def kernel_times(ways, logits, bitmask):
    """The GPU's own time. A CUDA graph takes Python out, and copies of a batch defeat the cache."""
    copies, graphs = cycle([logits.clone() for _ in range(min(2**28 // logits.nbytes, 64))]), []
    bitmask = bitmask.cuda()
    for way in ways:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            for _ in range(64):
                way(next(copies), bitmask)
    return [each / 64 for each in medians([graph.replay for graph in graphs], 20)]


def report_masking(vocabulary):
    ways, table = [apply_bitmask, xgrammar_apply, torch_apply], []
    for rows, (name, pattern) in product((1, 32, 256), PATTERNS.items()):
        mask = np.empty(SIZE // 32, np.int32)
        Matcher(Grammar.from_regex(pattern), vocabulary).fill_bitmask(mask)
        bitmask = torch.from_numpy(mask).repeat(rows, 1).pin_memory()
        logits = torch.randn(rows, SIZE, dtype=torch.bfloat16, device="cuda")
        results = [logits.clone() for _ in ways]
        for way, result in zip(ways, results, strict=True):
            way(result, bitmask)
            assert torch.equal(result, results[0])
        table.append([rows, f"{name}, {results[0].isfinite().float().mean():.0%}"])
        for measure in call_times, kernel_times:
            ours, *others = measure(ways, logits, bitmask)
            table[-1] += [ours * 1e6, *(f"{other / ours:.2f}" for other in others)]
    ratios = ["XGrammar / ours", "torch / ours"]
    print_table(["rows", "allowed", "a call, us", *ratios, "the kernel, us", *ratios], table)


def step_times(model, tokenizer, rows, sampling, rounds):
    """The time for each token of a row, unconstrained and then in each constrained way."""
    grammar = Grammar.from_json_schema(RECORDS)
    ids = torch.randint(1000, TEXT_TOKENS, (rows, PROMPT), device="cuda")
    options = {"max_new_tokens": STEPS, **sampling}

    def plain(*processors):
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        output = model.generate(**inputs, logits_processor=list(processors), top_k=None, **options)
        assert output.shape[1] == PROMPT + STEPS

    def ours(**more):
        more |= {"tokenizer": tokenizer, "budget": False, "progress": False}
        completions = our_generate(model, ids.tolist(), grammar, **options, **more)
        assert {len(each.token_ids) for each in completions} == {STEPS}

    calls = [plain, lambda: plain(GrammarLogitsProcessor(grammar, tokenizer))]
    calls += [partial(ours, forced_text=False), ours]
    return [each / STEPS for each in medians(calls, rounds)]


def report_steps(model, tokenizer, rounds):
    modes = {"greedy": {}, "top-p": {"do_sample": True, "temperature": 0.8, "top_p": 0.95}}
    table = []
    for rows, (name, sampling) in product((1, 32), modes.items()):
        free, *others = step_times(model, tokenizer, rows, sampling, rounds)
        table.append([rows, name, free * 1e3, *(f"{other / free:.2f}" for other in others)])
    ways = ["the processor", "generate, forced_text=False", "generate"]
    print_table(["rows", "decoding", "unconstrained, ms a step", *ways], table)


@torch.no_grad()
def pass_times(model, rows, tokens):
    """The time of a pass after the prompt, and of the copy of its logits for the shared loops."""
    ids = torch.randint(TEXT_TOKENS, (rows, PROMPT + tokens), device="cuda")
    cache = model(ids[:, :PROMPT]).past_key_values

    def forward():
        logits = model(ids[:, PROMPT:], past_key_values=cache).logits
        cache.crop(-tokens)
        return logits

    logits = forward()
    return medians([forward, lambda: logits.cpu().float()], 10)


def report_passes(model):
    sizes = (1, 1), (1, 32), (32, 1), (32, 8), (32, 32)
    table = [[*size, *(each * 1e3 for each in pass_times(model, *size))] for size in sizes]
    print_table(["rows", "tokens a row", "a pass, ms", "its logits to the CPU, ms"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of each way to generate")
    arguments = parser.parse_args()

    packages = (
        f"{name} {version(name)}" for name in ("torch", "triton", "transformers", "xgrammar")
    )
    print(torch.cuda.get_device_name(), machine(), *packages, sep=", ")
    torch.manual_seed(0)
    tokenizer = llama_tokenizer()
    report_masking(Vocabulary.from_tokenizer(tokenizer))
    config = LlamaConfig(vocab_size=SIZE, eos_token_id=EOS, pad_token_id=EOS, **LLAMA_8B)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    report_passes(model)
    report_steps(model, tokenizer, arguments.rounds)


if __name__ == "__main__":
    main()
