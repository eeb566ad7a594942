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
    """transformers runs the layers. The tokenizer, generator and sampler are ExLlamaV2's own."""
    import torch
    from transformers import AutoModelForCausalLM

    build_exllamav2_sampler()
    from exllamav2 import ExLlamaV2

    def load(model, *_, **__):
        model.layers = AutoModelForCausalLM.from_pretrained(model.config.model_dir)
        model.ids = torch.zeros((1, 0), dtype=torch.long)
        model.cache_map = {0: "cpu"}

    def forward_chunk(model, input_ids, attn_params, **_):
        model.ids = torch.cat([model.ids[:, : attn_params.past_len], input_ids], 1)
        return {"logits": model.layers(model.ids).logits[:, -input_ids.shape[1] :]}

    monkeypatch.setattr(ExLlamaV2, "load_autosplit", load)
    monkeypatch.setattr(ExLlamaV2, "forward_chunk", forward_chunk)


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


def prepare_mamba(monkeypatch):
    """Its own reference scan replaces the CUDA one, and plain calls replace CUDA graphs."""
    import torch

    sys.modules.setdefault("selective_scan_cuda", types.ModuleType("selective_scan_cuda"))
    from mamba_ssm.modules import mamba_simple
    from mamba_ssm.ops.selective_scan_interface import selective_scan_ref
    from mamba_ssm.utils import generation

    def capture_graph(model, parameters, *_, **__):
        return lambda ids, *_: model(ids, inference_params=parameters, num_last_tokens=1).logits

    monkeypatch.setattr(mamba_simple, "selective_scan_fn", selective_scan_ref)
    monkeypatch.setattr(mamba_simple, "selective_state_update", None)  # it then uses torch
    monkeypatch.setattr(generation, "capture_graph", capture_graph)
    monkeypatch.setattr(torch.cuda.graphs, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: None)
