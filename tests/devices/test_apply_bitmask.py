"""`apply_bitmask`, and the masked copy that the processors make."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from masking import LAYOUTS, assert_same, check_masking, each_float, expected, random_masks

from transformers_cfg import apply_bitmask
from transformers_cfg._masks.logits import mask_logits, mask_with_torch, send_masks

# A fall back to torch would otherwise hide a broken kernel.
pytestmark = pytest.mark.filterwarnings("error:Triton failed")

WIDTH, WORDS = 128_256, 4008
HOLDERS = {
    "numpy": lambda masks, device: masks,
    "reversed": lambda masks, device: masks[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda masks, device: np.broadcast_to(masks, masks.shape),
    "torch": lambda masks, device: torch.from_numpy(masks),
    "on the device": lambda masks, device: torch.from_numpy(masks).to(device),
    "transposed": lambda masks, device: torch.from_numpy(masks.T.copy()).to(device).T,
}


def fallback(logits, masks):
    mask_with_torch(logits, send_masks(masks, logits.device))


@each_float
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("apply", [apply_bitmask, fallback])
def test_each_type_and_layout(apply, device, dtype, layout):
    check_masking(apply, device, dtype, layout)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("holder", ["numpy", "transposed"])
def test_numpy_logits(holder, dtype, layout):
    def apply(logits, masks):
        apply_bitmask(logits.numpy(), HOLDERS[holder](masks, "cpu"))

    check_masking(apply, "cpu", dtype, layout)


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_kind_of_bitmask(device, holder):
    def apply(logits, masks):
        apply_bitmask(logits, HOLDERS[holder](masks, device))

    check_masking(apply, device, torch.float32, "contiguous")


@pytest.mark.parametrize("logits_shape", [(70,), (1, 70)], ids=str)
@pytest.mark.parametrize("mask_shape", [(3,), (1, 3)], ids=str)
def test_a_single_row(device, logits_shape, mask_shape):
    logits, masks = torch.randn(1, 70, device=device), random_masks(1, 3)
    wanted = expected(logits, masks)
    with torch.device(device):  # as after `torch.set_default_device`
        assert apply_bitmask(logits.view(logits_shape), masks.reshape(mask_shape)) is None
    assert_same(logits, wanted)


def test_an_empty_batch(device):
    assert apply_bitmask(torch.empty(0, 70, device=device), random_masks(0, 3)) is None


def test_gradients_reach_only_the_allowed_tokens(device):
    weights, masks = torch.ones(2, 70, device=device, requires_grad=True), random_masks(2, 3)
    logits = weights * 1
    apply_bitmask(logits, masks)
    logits.backward(torch.ones_like(logits))
    assert_same(weights.grad, expected(weights, masks).clamp(min=0))


@pytest.mark.parametrize(
    ("logits", "bitmask", "error", "message"),
    [
        ([0.0], np.zeros(1, np.int32), TypeError, "logits must be a torch tensor .* not list"),
        (torch.zeros(9), [1], TypeError, "bitmask must be a torch tensor .* not list"),
        (np.zeros(1, np.int32), torch.zeros(9), TypeError, "logits must have .* not int32"),
        (torch.zeros(9).to(torch.float8_e4m3fn), np.zeros(1, np.int32), TypeError, "not float8"),
        (torch.zeros(9), np.zeros(1, np.int64), TypeError, "dtype int32, not int64"),
        (torch.zeros(9), np.zeros(1, ">i4"), TypeError, "dtype int32, not >i4"),
        (torch.zeros(9), torch.ones(9, dtype=torch.bool), TypeError, "dtype int32, not bool"),
        (torch.zeros(1, 1, 9), np.zeros(1, np.int32), ValueError, r"shape \(1, 1, 9\)"),
        (torch.zeros(2, 9), np.zeros(1, np.int32), ValueError, "for each row of logits"),
        (torch.zeros(2, 9), np.zeros((3, 1), np.int32), ValueError, r"bitmask has \(3, 1\)"),
        (torch.zeros(9).expand(2, 9), np.zeros((2, 1), np.int32), ValueError, "share memory"),
        (np.frombuffer(bytes(72)), np.zeros(1, np.int32), ValueError, "read-only"),
    ],
)
def test_misfits(logits, bitmask, error, message):
    with pytest.raises(error, match=message):
        apply_bitmask(logits, bitmask)


def test_numpy_needs_neither_torch_nor_triton():
    program = (
        "import sys, numpy as np; from transformers_cfg import apply_bitmask;"
        "logits = np.zeros(2); apply_bitmask(logits, np.array([2], np.int32));"
        "assert logits.tolist() == [-np.inf, 0] and not {'torch', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@each_float
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("width", [50, 96, 131])
def test_a_masked_copy_keeps_the_input_and_names_the_banned_rows(
    device, dtype, requires_grad, width
):
    masks = random_masks(4, 3) | 1
    masks[1] = 0
    logits = torch.randn(width, 4).to(device, dtype).T  # rows that are not contiguous
    logits[3] = torch.finfo(dtype).min
    before = logits.cpu().clone()
    masked, starved = mask_logits(logits.requires_grad_(requires_grad), masks)
    assert (masked.device, starved) == (logits.device, [1, 3])
    assert_same(masked, expected(before, masks))
    assert_same(logits, before)


@contextmanager
def busy_gpu():
    """Keeps the GPU busy during the block, and fails if the block waits for it."""
    torch.cuda.synchronize()
    torch.cuda._sleep(10**10)  # cycles, which last for seconds
    woken = torch.cuda.current_stream().record_event()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not woken.query()  # the debug mode sees only the waits that torch itself makes


@pytest.mark.gpu
@pytest.mark.parametrize("apply", [apply_bitmask, fallback])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_bitmask_can_be_refilled_at_once_and_nothing_waits(apply, is_pinned):
    steps = torch.randn(4, 2, WIDTH, device="cuda")
    masks = [random_masks(2, WORDS, seed) for seed in range(len(steps))]
    wanted = torch.stack(list(map(expected, steps, masks)))
    bitmask = torch.zeros(2, WORDS, dtype=torch.int32, pin_memory=is_pinned)
    apply(steps[0].clone(), bitmask)  # the first call compiles
    with busy_gpu():
        for logits, step_masks in zip(steps, masks, strict=True):
            bitmask.numpy()[:] = step_masks
            apply(logits, bitmask)
        bitmask.zero_()
    assert_same(steps, wanted)


@pytest.mark.gpu
def test_the_kernel_runs_on_the_current_stream():
    source, masks = torch.randn(2, WIDTH, device="cuda"), random_masks(2, WORDS)
    logits = source.clone()
    apply_bitmask(logits, masks)
    with torch.cuda.stream(torch.cuda.Stream()), busy_gpu():
        apply_bitmask(logits.copy_(source), masks)
    torch.cuda.synchronize()
    assert_same(logits, expected(source, masks))


def peak_bytes(function, *arguments):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function(*arguments)
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.gpu
def test_only_the_packed_bits_are_allocated():
    logits, masks = torch.randn(32, WIDTH, device="cuda").bfloat16(), random_masks(32, WORDS)
    assert masks.nbytes <= peak_bytes(apply_bitmask, logits, masks) < masks.nbytes + 1024
    assert peak_bytes(apply_bitmask, logits, torch.from_numpy(masks).cuda()) == 0
    # The processors need one copy, and the allocator may round that up by a megabyte.
    assert peak_bytes(mask_logits, logits, masks) < logits.nbytes + masks.nbytes + 2**21


@pytest.mark.gpu
def test_rows_beyond_the_reach_of_32_bit_offsets():
    whole = torch.empty(2**31 + 64, dtype=torch.float16, device="cuda")
    logits, masks = whole.as_strided((3, 64), (2**30, 1)).fill_(1), random_masks(3, 2)
    apply_bitmask(logits, masks)
    assert_same(logits, expected(torch.ones(3, 64).half(), masks))


@pytest.mark.gpu
def test_a_bitmask_on_the_gpu_for_logits_on_the_cpu():
    def apply(logits, masks):
        apply_bitmask(logits, torch.from_numpy(masks).cuda())

    check_masking(apply, "cpu", torch.float32, "contiguous")


@pytest.mark.gpu
def test_a_cuda_graph_takes_only_a_bitmask_on_the_gpu():
    logits, masks = torch.ones(2, 96, device="cuda"), random_masks(2, 3)
    bitmask, graph = (
        torch.full((2, 3), -1, dtype=torch.int32, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    apply_bitmask(logits, bitmask)
    with torch.cuda.graph(graph):
        apply_bitmask(logits, bitmask)
        with pytest.raises(ValueError, match="CUDA graph"):
            apply_bitmask(logits, masks)
    bitmask.copy_(torch.from_numpy(masks))
    graph.replay()
    assert_same(logits, expected(torch.ones(2, 96), masks))


@pytest.mark.gpu
def test_torch_takes_over_where_triton_has_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program = (
        "import numpy as np, torch; from transformers_cfg import apply_bitmask\n"
        "logits = torch.zeros(3, device='cuda')\n"
        "for word in (6, 3): apply_bitmask(logits, np.array([word], np.int32))\n"
        "print(logits.tolist())"
    )
    command = [sys.executable, "-W", "always", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr.count("Triton failed")) == ("[-inf, 0.0, -inf]\n", 1)
