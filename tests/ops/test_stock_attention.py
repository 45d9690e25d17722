"""Attention on PyTorch's own kernels: their stand-ins on the CPU, and the real ones on a GPU."""

from itertools import product

import pytest
import torch

from lit_bert.ops import reference, stock, stock_check
from lit_bert.ops.stock_attention import EfficientPlan, FlashPlan, PaddedPlan, plans_for
from tests.cuda import stand_ins
from tests.ops.accuracy import cu_seqlens
from tests.ops.test_attention import make_qkv

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
LENGTHS = [33, 0, 1, 141, 0, 64]
PREFIXES = {
    "bert": None,
    "gpt": torch.zeros(len(LENGTHS), dtype=torch.int32),
    "unilm": torch.tensor([0, 0, 1, 65, 0, 63], dtype=torch.int32),
}
CACHE = [40, 40, 40], torch.tensor([7, 0, 12], dtype=torch.int32)
CASES = {
    **{mask: (LENGTHS, prefix, None) for mask, prefix in PREFIXES.items()},
    **{
        f"{mask}, every {step}": (LENGTHS, prefix, torch.arange(0, sum(LENGTHS), step))
        for mask, prefix in PREFIXES.items()
        for step in (3, 100)
    },
    "a cache's prompts": (*CACHE, torch.tensor([*range(9), 40, *range(80, 92)])),
    "a cache's next tokens": (*CACHE, torch.tensor([9, 41, 92])),
    "empty ends": ([0, 9, 0], torch.tensor([0, 9, 0], dtype=torch.int32), None),
    "one token": ([1], None, None),
}


@pytest.fixture(
    params=[pytest.param("cpu", marks=pytest.mark.cpu_only), pytest.param("cuda", marks=needs_gpu)]
)
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda", 0)
        return
    with stand_ins.posing_as(stand_ins.A100):
        yield torch.device("cpu")


def results(function, qkv, trains):
    out = function(qkv := qkv.detach().requires_grad_(trains))
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    grads = torch.autograd.grad(out, qkv, grad.to(out)) if trains else ()
    return [x.detach().cpu().double() for x in (out, *grads)]


@pytest.mark.parametrize(
    "window", [None, 0, 3, 64]
)  # The longest row is cut into bands at 0 and 3.
@pytest.mark.parametrize("case", CASES)
def test_each_plan_against_fp64(device, case, window):
    lengths, prefix, queries = CASES[case]
    qkv = make_qkv(lengths).bfloat16()  # The same values in every dtype.
    rows = (cu_seqlens(lengths), max(lengths) + 3 * ("cache" not in case), prefix, queries)
    exact = results(
        lambda x: reference.attention(x, *rows, None, 0.0, None, window), qkv.double(), True
    )
    rows = [x.to(device) if torch.is_tensor(x) else x for x in rows]
    for dtype in DTYPES:
        x = qkv.to(device, dtype)
        for kind in (*plans_for(device, dtype, 16), PaddedPlan):
            trains = kind is not EfficientPlan
            if not kind.serves(prefix is not None, queries is not None, trains, window is not None):
                continue
            found = results(lambda x, kind=kind: kind(x, *rows, window)(x, 0.0), x, trains)
            for ours, truth in zip(found, exact, strict=False):
                allowed = max(3 * torch.finfo(dtype).eps, 1e-5) * truth.abs().max()
                assert (ours - truth).abs().max() <= allowed, (kind.name, dtype)


def test_the_self_check_passes_and_draws_no_random_number(device):
    head_sizes = [32, 64, 192] if device.type == "cuda" else [64]
    state = torch.cuda.get_rng_state if device.type == "cuda" else torch.get_rng_state
    before, checked = state(), set()
    for dtype, head_size in product(DTYPES, head_sizes):
        for kind in plans_for(device, dtype, head_size):
            assert stock_check.find_fault(kind, device, dtype, head_size) == "", (kind.name, dtype)
            checked.add(kind)
    assert torch.equal(state(), before)
    has_flash = device.type == "cpu" or torch.cuda.get_device_capability() >= stand_ins.A100
    assert len(checked) == 2 + has_flash and (FlashPlan in checked) == has_flash


@pytest.mark.parametrize("precision", DTYPES[:2], ids=str)
@pytest.mark.parametrize("prefix", [None, 20])
def test_dropout_is_unbiased_and_fresh(device, precision, prefix):
    # With uniform attention and one-hot values, the output is the probabilities after dropout.
    qkv = torch.zeros(128, 3, 4, 64, dtype=precision, device=device)
    qkv[:, 2] = torch.eye(64).repeat(2, 1)[:, None]
    prefixes = prefix and torch.tensor([prefix] * 2, dtype=torch.int32, device=device)
    rows = (cu_seqlens([64, 64]).to(device), 64, prefixes, None, None)
    whole, first, second = (stock.attention(qkv, *rows, rate, None) for rate in (0, 0.25, 0.25))
    torch.testing.assert_close(first, whole * (first > 0) / 0.75, rtol=0.003, atol=0)
    dropped = (first == 0)[whole > 0].float()
    assert float(dropped.mean()) == pytest.approx(0.25, abs=0.015)
    for other in (first.roll(64, 0), first.roll(1, 1), second):
        both = dropped * (other == 0)[whole > 0]
        assert float(both.mean()) == pytest.approx(0.25**2, abs=0.01)


def test_any_layout_and_head_size(device):
    rows = (cu_seqlens([5, 70]).to(device), 70, None, None, None, 0.0, None)
    for dim in (16, 26):
        qkv = make_qkv([5, 70], dim, torch.float16).to(device)
        shifted = torch.cat([qkv.new_zeros(1), qkv.flatten()])[1:].view(qkv.shape)
        expected = reference.attention(qkv.float(), *rows).half()
        for x in (shifted, torch.stack([qkv, qkv], -1)[..., 0]):
            torch.testing.assert_close(stock.attention(x, *rows), expected, rtol=0, atol=0.004)
