"""Our Triton kernel, with no GPU. It is here because this venv has Triton."""

import runpy

import pytest
import torch
from masking import LAYOUTS, check_masking, each_float


def kernel_module(monkeypatch, is_interpreted):
    """A fresh copy, since Triton reads this variable when a kernel is defined."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(is_interpreted)))
    return runpy.run_module("transformers_cfg._masks.triton_kernel")


@each_float
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernel_in_the_interpreter(monkeypatch, dtype, layout):
    launch = kernel_module(monkeypatch, is_interpreted=True)["mask_with_triton"]
    check_masking(lambda rows, masks: launch(rows, torch.from_numpy(masks)), "cpu", dtype, layout)


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32", "fp64"])
def test_the_kernel_compiles_to_vector_stores(monkeypatch, tmp_path, dtype):
    """The interpreter takes any Python, and so misses what the compiler would refuse."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    module = kernel_module(monkeypatch, is_interpreted=False)
    import triton
    from triton.backends.compiler import GPUTarget

    # This is how Triton specializes a call on contiguous logits whose width is a multiple of 16.
    constants = {"token_stride": 1, "WORDS": module["_WORDS"]}
    types = {"logits": f"*{dtype}", "words": "*i32"}
    types |= dict.fromkeys(["width", "word_count", "row_stride"], "i32")
    aligned = {(place,): [["tt.divisibility", 16]] for place in (0, 1, 2, 4)}
    signature = types | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(module["_mask"], signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": False})
    assert "st.global.v" in compiled.asm["ptx"]
