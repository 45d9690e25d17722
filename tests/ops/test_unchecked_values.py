"""GPU kernels get lengths, indices and labels unchecked, and must still stay in bounds."""

import numpy as np
import pytest
import torch

from lit_bert.ops import functional
from lit_bert.ops.devices import kernels_for
from tests.ops.test_attention import attend, make_qkv, make_table

pytestmark = pytest.mark.gpu_only


def wild(count, dtype):
    extremes = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max], dtype=dtype)
    values = torch.randint(-40, 240, (count,), dtype=dtype)
    return torch.where(torch.rand(count) < 0.15, extremes[torch.randint(2, (count,))], values)


@pytest.mark.parametrize("seed", range(12))
def test_any_lengths_and_queries(gpu, seed):
    qkv, table = make_qkv([200], dtype=torch.float16), make_table(5).half()
    before = attend([200])(qkv)
    torch.manual_seed(seed)
    rows, prefix = wild(6, torch.int32), wild(5, torch.int32)
    queries = wild(90, torch.int64) if seed % 2 else None
    window = (None, 0, 30)[seed % 3]
    out, _ = functional.native.attention(
        qkv.requires_grad_(), rows, prefix, queries, table, 0.1, torch.tensor(1), window
    )
    out.sum().backward()
    assert torch.equal(attend([200])(qkv), before)  # The device still works, and on the same input.


@pytest.mark.parametrize("label", [-1, 7, 2**40])
def test_a_label_outside_the_vocabulary_gives_nan(gpu, label):
    hidden, weight, labels = torch.randn(2, 8), torch.randn(7, 8), torch.tensor([0, label])
    assert functional.native.mlm_loss(hidden, weight, None, labels, 0.0, True)[0].isnan()


def test_offsets_past_int32(gpu):
    stride, vocabulary = 2**30 + 8, 33
    if gpu == "cuda":
        memory = torch.empty(2 * stride + vocabulary, dtype=torch.float16, device="cuda")
    else:  # NumPy touches no page of it.
        memory = torch.from_numpy(np.empty(2 * stride + vocabulary, np.float16))
    logits = memory.as_strided((3, vocabulary), (stride, 1)).copy_(torch.randn(3, vocabulary))
    labels, losses = torch.tensor([5, 0, 32]).to(logits.device), logits.new_zeros(3).float()
    expected = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
    kernels_for(logits).cross_entropy(logits, labels, losses, labels.clone(), 0.0, 1.0, False)
    torch.testing.assert_close(losses, expected)
