"""Dropout on Apple's MPS, which the CPU poses as."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from lit_bert.model import recompute
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Transformer
from lit_bert.ops import dispatch
from tests.helpers import pack

IDS = torch.arange(8).view(2, 4)
ROWS = pack({"input_ids": IDS, "attention_mask": torch.ones_like(IDS)})


@pytest.fixture
def encoder(monkeypatch):
    attention = F.scaled_dot_product_attention

    def attention_of_mps(q, k, v, mask, dropout):
        if dropout and not q.requires_grad:
            raise NotImplementedError("no dropout")
        return attention(q, k, v, mask, dropout)

    monkeypatch.setenv("LIT_BERT_BACKEND", "")
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    monkeypatch.setattr(dispatch, "use_kernels", lambda *_: False)
    monkeypatch.setattr(F, "scaled_dot_product_attention", attention_of_mps)
    # The CPU's generator stands for that of MPS, which PyTorch's checkpointing does not rewind.
    monkeypatch.setattr(recompute, "checkpoint", partial(checkpoint, preserve_rng_state=False))
    monkeypatch.setattr(torch.mps, "get_rng_state", torch.get_rng_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", torch.set_rng_state)
    return Transformer(Architecture(layers=2, hidden_size=16, heads=2, ffn_size=32), 9)


def test_recomputing_changes_neither_the_gradients_nor_later_draws(encoder):
    def step(recomputes):
        torch.manual_seed(0)
        encoder.checkpoint_activations = recomputes
        loss = encoder(ROWS)[:, 0].sum()
        return torch.autograd.grad(loss, list(encoder.parameters())), torch.rand(3)

    torch.testing.assert_close(step(True), step(False), rtol=0, atol=0)


def test_layers_that_take_no_gradient_still_drop(encoder):
    encoder.requires_grad_(False)
    assert not torch.equal(encoder(ROWS), encoder(ROWS))
