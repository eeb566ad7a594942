"""The time that vLLM's scheduler spends on grammars in one step, with each backend.

A step is one call for the batch's masks, and one for each request's next token. The requests are
vLLM's own, and each writes a valid instance of a schema from the corpus. One that ends makes way
for the next schema, until all have ended once. No model runs.
"""

import argparse
import gc
import os
import tempfile
import time
import warnings
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import workloads
from workloads import EOS, SIZE, encoding, machine, print_table, schema_cases

BATCHES = (1, 32, 256)
BACKENDS = {"ours": "ours", "llguidance": "guidance", "XGrammar": "xgrammar"}
MAX_TOKENS = 4096
LONGEST_SCHEMA, LONGEST_TEXT = 4000, 300  # in characters and tokens; XGrammar reads slowly


def save_model(folder):
    """Llama 3's tokenizer and a configuration, in the form that vLLM reads."""
    from llama_models.llama3 import tokenizer
    from transformers import LlamaConfig, PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    ranks = Path(tokenizer.__file__).with_name("tokenizer.model")
    converted = TikTokenConverter(str(ranks), pattern=encoding()._pat_str).converted()
    special = [encoding().decode([token]) for token in range(workloads.TEXT_TOKENS, SIZE)]
    converted.add_special_tokens(special)
    fast = PreTrainedTokenizerFast(tokenizer_object=converted, eos_token=encoding().decode([EOS]))
    fast.save_pretrained(folder)
    options = {"vocab_size": SIZE, "eos_token_id": EOS, "max_position_embeddings": 2 * MAX_TOKENS}
    LlamaConfig(architectures=["LlamaForCausalLM"], **options).save_pretrained(folder)


class Scheduler:
    """The calls that vLLM's scheduler makes to its structured-output manager."""

    def __init__(self, config, backend):
        from vllm.v1.structured_output import StructuredOutputManager

        from transformers_cfg.adapters.vllm._plugin.manager import GrammarManager

        self.backend = backend
        self.manager = (GrammarManager if backend == "ours" else StructuredOutputManager)(config)

    def admit(self, name, schema):
        """A request whose grammar has been read in the manager's pool, which is not timed."""
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams
        from vllm.v1.request import Request

        params = SamplingParams(
            max_tokens=MAX_TOKENS, structured_outputs=StructuredOutputsParams(json=schema)
        )
        params.structured_outputs._backend = self.backend
        params.update_from_generation_config({}, EOS)
        request = Request(name, [0], params, None)
        self.manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        assert request.structured_output_request.is_grammar_ready
        return request

    def accepts(self, case):
        schema, tokens = case
        try:
            return self.manager.accept_tokens(self.admit("", schema), tokens)
        except Exception:  # each library refuses a schema in its own way
            return False

    def time_steps(self, cases, size, clock):
        """The microseconds of each step. The batch is always full."""
        waiting, requests, unwritten = enumerate(cycle(cases)), {}, {}
        times, unfinished = [], set(map(str, range(len(cases))))
        accept = self.manager.accept_tokens
        while unfinished:
            for number, (schema, tokens) in islice(waiting, size - len(requests)):
                requests[str(number)] = self.admit(str(number), schema)
                unwritten[str(number)] = tokens[::-1]
            names = list(requests)
            chosen = [(requests[name], [unwritten[name].pop()]) for name in names]
            began = clock()
            masks = self.manager.grammar_bitmask(requests, names, {})
            accepted = [accept(request, tokens) for request, tokens in chosen]
            times.append((clock() - began) / 1e3)
            assert all(accepted)
            if self.backend != "guidance":  # it masks all but one way to write forced text
                rows = zip(masks, chosen, strict=True)
                assert all(mask[token >> 5] >> (token & 31) & 1 for mask, (_, [token]) in rows)
            for name in names:
                if not unwritten[name]:
                    del requests[name], unwritten[name]
                    unfinished.discard(name)
        return times


def drop_our_caches():
    """All of our grammars in one process share their caches, which an earlier run has filled."""
    from transformers_cfg import _kernel
    from transformers_cfg.adapters.vllm._plugin import grammars

    grammars._entry.cache_clear()
    gc.collect()
    _kernel.tune()


def read_cases(corpus, every):
    for case in islice(schema_cases(corpus), 0, None, every):
        if case.accept and len(case.source) <= LONGEST_SCHEMA:
            tokens = encoding().encode_ordinary(case.accept[0])
            if len(tokens) <= LONGEST_TEXT:
                yield case.source, [*tokens, EOS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=2, help="take only every n-th schema")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    arguments = parser.parse_args()
    clock = time.process_time_ns if arguments.cpu_time else time.perf_counter_ns
    os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_LOGGING_LEVEL="CRITICAL", OMP_NUM_THREADS="1")
    os.environ.update(VLLM_HOST_IP="127.0.0.1", VLLM_LOOPBACK_IP="127.0.0.1")
    os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", VLLM_XGRAMMAR_CACHE_MB="4096")
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")  # which its CPU platform needs
    os.environ.update(TRANSFORMERS_CFG_VLLM="0", TOKENIZERS_PARALLELISM="false")
    warnings.simplefilter("ignore")
    from vllm.config import ModelConfig, SchedulerConfig, VllmConfig

    with tempfile.TemporaryDirectory() as folder:
        save_model(folder)
        model = ModelConfig(folder)
        limits = SchedulerConfig(
            max_num_seqs=max(BATCHES), max_model_len=model.max_model_len, is_encoder_decoder=False
        )
        config = VllmConfig(model_config=model, scheduler_config=limits)
        schedulers = [Scheduler(config, backend) for backend in BACKENDS.values()]
        cases = list(read_cases(arguments.corpus, arguments.every))
        for scheduler in schedulers:
            cases = list(filter(scheduler.accepts, cases))
        print(f"{len(cases)} schemas that all three accept, on {machine()}")
        rows = []
        for size in BATCHES:
            drop_our_caches()
            gc.freeze()  # as vLLM's engine does
            found = [scheduler.time_steps(cases, size, clock) for scheduler in schedulers]
            means = [float(np.mean(times)) for times in found]
            tails = [float(np.percentile(times, 99)) for times in found]
            rows.append([size, len(found[0]), *means, *tails, min(means[1:]) / means[0]])
    columns = [f"{name} {what}" for what in ("mean", "p99") for name in BACKENDS]
    print_table(["Requests", "Steps", *columns, "Lead in the mean"], rows)


if __name__ == "__main__":
    main()
