import pytest
import torch

from lit_bert import ops
from tests.ops.accuracy import assert_accurate, assert_layout_free, run


@pytest.mark.parametrize(
    ("shape", "mask_shape"),
    [
        ((5, 1), (5, 1)),
        ((70, 33), (70, 33)),
        ((3, 2, 17, 97), (3, 1, 1, 97)),
        ((2, 40, 16), (40, 1)),
        ((3, 1025), (1025,)),
        ((9,), ()),
        ((0, 8), (8,)),
        ((4, 0), (4, 0)),
    ],
)
def test_against_fp64(instruction_set, dtype, shape, mask_shape):
    mask = torch.rand(mask_shape) < 0.7
    scores = (torch.randn(shape) * 5 - 20).to(dtype)
    assert_accurate(lambda x: ops.masked_softmax(x, mask, scale=0.37), scores)


def test_non_contiguous(instruction_set, dtype):
    mask = (torch.rand(19, 6) < 0.7).T
    assert_layout_free(lambda x: ops.masked_softmax(x, mask), torch.randn(3, 6, 19).to(dtype))


def test_known_values(backend):
    scores = torch.tensor([[1.0, 9.0, 3.0]]).log() / 2
    probs = ops.masked_softmax(scores, torch.tensor([True, False, True]), scale=2.0)
    torch.testing.assert_close(probs, torch.tensor([[0.25, 0.0, 0.75]]))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_hidden_scores_are_never_read(dtype, backend):
    mask = torch.tensor([[False] * 3, [True, True, False]])
    scores = torch.tensor([[1.0, torch.nan, 2.0], [0.0, 0.0, torch.inf]], dtype=dtype)
    probs, grad = run(lambda x: ops.masked_softmax(x, mask), [scores], backend)
    assert probs.tolist() == [[0, 0, 0], [0.5, 0.5, 0]]
    assert grad.isfinite().all()
    assert (grad[~mask] == 0).all()


def test_the_log_of_the_result_has_a_finite_gradient(backend):
    scores = torch.zeros(3, requires_grad=True)
    ops.masked_softmax(scores, torch.tensor([True, True, False])).log()[0].backward()
    assert scores.grad.tolist() == [0.5, -0.5, 0]
