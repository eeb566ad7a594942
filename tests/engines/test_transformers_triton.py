"""Our Triton kernel, in Triton's interpreter. It is here because this venv has Triton."""

import runpy

import pytest
import torch
from masking import LAYOUTS, check_masking, each_float


@each_float
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_kernel(monkeypatch, dtype, layout):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # which Triton reads when a kernel is defined
    launch = runpy.run_module("transformers_cfg._masks.triton_kernel")["mask_with_triton"]
    check_masking(lambda rows, masks: launch(rows, torch.from_numpy(masks)), "cpu", dtype, layout)
