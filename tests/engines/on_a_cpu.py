"""Stands in for what each engine does on a GPU, and for nothing else."""

import os
import sys
import types
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
BUILT = Path(os.environ.get("ENGINES_DIR") or HERE.parent.parent / ".venv-engines")
GGUF = BUILT / "SmolLM2-135M-Instruct.gguf"
LLAMA_CPP_SOURCE = BUILT / "llama.cpp"


# Without these, vLLM opens sockets to addresses outside this machine.
VLLM_STAYS_HOME = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
VLLM_OPTIONS = {
    "worker_cls": "vllm_worker.Worker",
    "compilation_config": {"custom_ops": ["none"]},
    "dtype": "float32",
    "enforce_eager": True,
    "gpu_memory_utilization": 0.2,
    "block_size": 32,
    "max_model_len": 128,
    # So few that longer prompts come in chunks, and that full batches are preempted.
    "max_num_batched_tokens": 32,
    "max_num_seqs": 4,
    "num_gpu_blocks_override": 7,
    "kv_cache_memory_bytes": 2**20,
}


def prepare_vllm(monkeypatch):
    """Call it before vLLM or Triton is imported. vllm_worker.py has the rest."""
    settings = {
        "CUDA_VISIBLE_DEVICES": "",
        "TRITON_INTERPRET": "1",
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    for name, value in (settings | VLLM_STAYS_HOME).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)


def prepare_exllamav2(monkeypatch):
    """torch replaces the loader and the CUDA kernels. The layers and caches are ExLlamaV2's own.

    It computes in float32 and not in float16, so that its results can be held to transformers'.
    """
    import torch

    extension = build_exllamav2_sampler()
    from exllamav2 import ExLlamaV2, attn, cache, rmsnorm

    def normalize(norm, states, **_):
        return torch.rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)

    def widen(self, model, rows, length, dtype, *rest):
        set_up(self, model, rows, length, torch.float if dtype == torch.half else dtype, *rest)

    set_up = cache.ExLlamaV2CacheBase.__init__
    extension.rope_, extension.fp16_to_q_kv, extension.q_to_fp16_kv = rotate, quantize, dequantize
    monkeypatch.setattr(ExLlamaV2, "load_autosplit", load_exllamav2)
    monkeypatch.setattr(rmsnorm.ExLlamaV2RMSNorm, "forward", normalize)
    monkeypatch.setattr(cache.ExLlamaV2CacheBase, "__init__", widen)
    monkeypatch.setattr(attn, "has_flash_attn", True)  # but not its paged form
    monkeypatch.setattr(attn, "flash_attn_func", attend, raising=False)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**32, 2**33))


def load_exllamav2(model, cache):
    import torch
    from safetensors.torch import load_file

    config = model.config
    weights = load_file(Path(config.model_dir, "model.safetensors"))
    for module in [*model.modules, *model.modules_dict.values()]:
        module.device_idx = -1
        if (weight := weights.get(f"{module.key}.weight")) is None:
            continue
        if module.name == "Embedding":
            module.embedding = torch.nn.Embedding.from_pretrained(weight)
        elif module.name == "Linear":
            padded = torch.nn.functional.pad(weight, (0, 0, 0, module.padding))
            module.linear = types.SimpleNamespace(weight=padded)
        else:
            module.weight, module.variance_epsilon = weight, config.norm_eps
    speeds = config.rotary_embedding_base ** -(
        torch.arange(0, config.head_dim, 2) / config.head_dim
    )
    angles = torch.outer(torch.arange(config.max_seq_len), speeds).repeat(1, 2)[:, None]
    context = types.SimpleNamespace(sin=[angles.sin()], cos=[angles.cos()])
    model.get_device_context = lambda *_, **__: context
    model.cache_map = dict.fromkeys(range(config.num_hidden_layers), "cpu")
    cache.update_cache_tensors()


def rotate(states, sin, cos, start, *_):
    import torch

    places = slice(start, start + states.shape[1])
    first, second = states.chunk(2, dim=-1)
    states.copy_(states * cos[places] + torch.cat([-second, first], -1) * sin[places])


def quantize(
    keys, key_bytes, key_scales, values, value_bytes, value_scales, rows, start, count, *_
):
    """For the Q8 cache: a byte for each number, and a scale for each 32."""
    at = slice(rows), slice(start, start + count)
    for whole, small, scales in (keys, key_bytes, key_scales), (values, value_bytes, value_scales):
        scales[at] = whole[at].unflatten(-1, (-1, 32)).abs().amax(-1) / 126 + 1e-6
        small[at] = (whole[at].float() / scales[at].repeat_interleave(32, -1)).round() + 128


def dequantize(
    key_bytes, keys, key_scales, value_bytes, values, value_scales, rows, start, count, *_
):
    at = slice(rows), slice(start, start + count)
    for whole, small, scales in (keys, key_bytes, key_scales), (values, value_bytes, value_scales):
        whole[at] = (small[at].float() - 128) * scales[at].repeat_interleave(32, -1)


def attend(queries, keys, values, causal, softmax_scale):
    """flash-attn's attention, where the last query is that of the last key."""
    import torch

    heads = [each.transpose(1, 2).to(queries.dtype) for each in (queries, keys, values)]
    new, total = queries.shape[1], keys.shape[1]
    mask = torch.ones(new, total, dtype=torch.bool).tril(total - new if causal else total)
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads, mask, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def build_exllamav2_sampler():
    """It takes a minute, once."""
    from torch.utils.cpp_extension import load

    folder = BUILT / "exllamav2_ext"
    for header in ("c10/cuda/CUDAGuard", "ATen/cuda/CUDAContext", "cuda_runtime", "cuda_fp16"):
        if not (path := folder / "empty" / f"{header}.h").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    sources = Path(find_spec("exllamav2").origin).parent / "exllamav2_ext"
    extension = load(
        "exllamav2_ext",
        [str(HERE / "exllamav2_sampler.cpp")],
        extra_cflags=["-O1", "-w"],
        extra_include_paths=[str(folder / "empty"), str(sources)],
        build_directory=str(folder),
    )
    extension.count_match = lambda *_: 0  # of tokens to take over from the cache
    sys.modules["exllamav2_ext"] = extension
    return extension


def prepare_mamba(monkeypatch):
    """Its own reference code replaces the kernels, and plain calls replace CUDA graphs."""
    import torch

    sys.modules.setdefault("selective_scan_cuda", types.ModuleType("selective_scan_cuda"))
    from mamba_ssm.modules import mamba2, mamba_simple, mha
    from mamba_ssm.ops.selective_scan_interface import selective_scan_ref
    from mamba_ssm.ops.triton import layernorm_gated
    from mamba_ssm.utils import generation

    def capture_graph(model, parameters, *_, **__):
        return lambda ids, *_: model(ids, inference_params=parameters, num_last_tokens=1).logits

    def scan_heads(x, dt, A, B, C, D, dt_bias, return_final_states, **_):
        """Mamba2's scan is Mamba's, with the channels of a head sharing their parameters."""
        heads = x.shape[2:]
        dt, A, D, dt_bias = (each.repeat_interleave(heads[1], -1) for each in (dt, A, D, dt_bias))
        A, B, C = A[:, None].expand(-1, B.shape[-1]), B.movedim(1, -1), C.movedim(1, -1)
        y, state = selective_scan_ref(x.flatten(2).mT, dt.mT, A, B, C, D, None, dt_bias, True, True)
        y = y.mT.unflatten(2, heads)
        return (y, state.unflatten(1, heads)) if return_final_states else y

    def attend_to_cache(queries, keys, values, new_keys, new_values, cache_seqlens, **options):
        end = cache_seqlens + queries.shape[1]
        keys[:, cache_seqlens:end], values[:, cache_seqlens:end] = new_keys, new_values
        return attend(queries, keys[:, :end], values[:, :end], **options)

    monkeypatch.setattr(mamba_simple, "selective_scan_fn", selective_scan_ref)
    monkeypatch.setattr(mamba2, "mamba_chunk_scan_combined", scan_heads)
    for module in (mamba_simple, mamba2):
        monkeypatch.setattr(module, "selective_state_update", None)  # it then uses torch
    monkeypatch.setattr(layernorm_gated, "rmsnorm_fn", layernorm_gated.rms_norm_ref)
    monkeypatch.setattr(mha, "flash_attn_with_kvcache", attend_to_cache)
    monkeypatch.setattr(generation, "capture_graph", capture_graph)
    monkeypatch.setattr(torch.cuda.graphs, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: None)
