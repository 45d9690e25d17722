"""A kernel is right when its error against fp64 is at most twice (outputs) or three times
(gradients) that of plain PyTorch in the same dtype, above a floor of a few ulps."""

import os
from unittest import mock

import torch

FLOOR_ULPS = {torch.float32: 4, torch.bfloat16: 1, torch.float16: 1}


def run(function, inputs, backend):
    """The output and the inputs' gradients, under one dropout seed and one output gradient."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    with mock.patch.dict(os.environ, LIT_BERT_BACKEND=backend):
        torch.manual_seed(1)
        out = function(*leaves)
    grad = torch.randn(out.shape).bfloat16().to(out)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad)]


def assert_accurate(function, *inputs):
    before = [x.clone() for x in inputs]
    exact = run(function, [x.double() for x in inputs], "reference")
    plain = run(function, inputs, "reference")
    fused = run(function, inputs, "native")
    ulps = FLOOR_ULPS[inputs[0].dtype] * torch.finfo(inputs[0].dtype).eps
    for index, (truth, theirs, ours) in enumerate(zip(exact, plain, fused, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if truth.numel():
            allowed = (3 if index else 2) * (theirs - truth).abs().max() + ulps * truth.abs().max()
            assert (ours - truth).abs().max() <= allowed, f"result {index}"
    assert all(map(torch.equal, inputs, before)), "an input was changed"


def assert_layout_free(function, *inputs):
    """Views with gaps, reversed strides or an odd address change nothing."""
    expected = run(function, inputs, "native")
    for scatter in (
        lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
        lambda x: torch.cat([x, x], -1)[..., 1:].narrow(-1, 0, x.shape[-1]).copy_(x),
        lambda x: torch.stack([x, x], -1)[..., 0],
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    ):
        scattered = [scatter(x) for x in inputs]
        assert not scattered[0].is_contiguous()
        torch.testing.assert_close(run(function, scattered, "native"), expected)


def cu_seqlens(lengths):
    return torch.tensor([0, *lengths]).cumsum(0).int()
