"""A vLLM worker for the wheel on PyPI, which has no CPU kernels: plain torch stands in for them.

All else is vLLM's own: the server, scheduler, model runner and samplers. Triton's interpreter runs
its Triton kernels.
"""

import sys

import numpy as np
import torch
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.cpu_worker import CPUWorker


def store(key, value, key_cache, value_cache, slots, *_, **__):
    size, kept = key_cache.shape[2], slots[: len(key)] >= 0
    places = slots[: len(key)][kept]
    for cache, new in (key_cache, key), (value_cache, value):
        cache[places // size, :, places % size] = new[: len(kept)][kept]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **more):
    for row, length in enumerate(seq_lens.tolist()):
        start, end = query_start_loc[row : row + 2].tolist()
        keys, values = (
            cache[block_table[row]].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        causal = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            keys,
            values,
            causal,
            scale=more["scale"],
            enable_gqa=True,
        ).transpose(0, 1)


def map_slots(query_start_loc, positions, block_table, slots, size):
    rows = torch.repeat_interleave(query_start_loc.diff())
    places = positions[: len(rows)]
    slots[: len(rows)] = block_table[rows, places // size] * size + places % size


def draw(logits, seeds):
    generators = [torch.Generator().manual_seed(seed) for seed in seeds.tolist()]
    rows = zip(logits.softmax(-1), generators, strict=True)
    return torch.cat([torch.multinomial(row, 1, generator=generator) for row, generator in rows])


def apply_bitmask(logits, _, places, first_rows, bitmask, *__, MASK_STRIDE, **___):
    allowed = torch.from_numpy(np.unpackbits(bitmask.numpy().view("u1"), 1, bitorder="little"))
    for place, bits in zip(places.tolist(), allowed, strict=True):
        request, offset = divmod(place, MASK_STRIDE)
        if (row := first_rows[request] + offset) < first_rows[request + 1]:
            logits[row, bits[: logits.shape[1]] == 0] = -torch.inf


class Worker(CPUWorker):
    def __init__(self, *arguments, **options):
        cpu_attn.ops.cpu_attn_get_scheduler_metadata = lambda **_: None
        cpu_attn.ops.cpu_attn_reshape_and_cache = store
        cpu_attn.ops.cpu_attention_with_kv_cache = attend
        torch.ops._C.compute_slot_mapping_kernel_impl = map_slots
        torch.ops._C.init_cpu_memory_env = lambda _: None
        torch.ops._C.silu_and_mul = None  # 0.30 looks it up, but never calls it
        torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1)
        torch.ops._C.fused_gumbel_argmax = draw
        # The interpreter fails on this one kernel; vLLM has its twin in torch.
        plain = topk_topp_sampler.apply_top_k_top_p_pytorch
        topk_topp_sampler.apply_top_k_top_p_triton = lambda logits, k, p, *_, **__: plain(
            logits, k, p
        )
        torch.compiler.set_stance("force_eager")  # 0.30 would compile its ranking of logprobs
        super().__init__(*arguments, **options)

    def load_model(self, *arguments, **options):
        # The interpreter fails on the kernel that applies the scheduler's masks too.
        if module := sys.modules.get("vllm.v1.worker.gpu.structured_outputs"):
            module._apply_grammar_bitmask_kernel.run = apply_bitmask
        return super().load_model(*arguments, **options)
