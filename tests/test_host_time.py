"""The work that the host does in a step, and the benchmark of it. No test here asserts a time."""

from unittest.mock import patch

import pytest
import torch

from benchmarks import host
from benchmarks.settings import Settings
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Seeds, Transformer
from lit_bert.ops import checks, devices
from lit_bert.packed import Packed

ROWS = Packed(
    torch.arange(7),
    torch.zeros(7, dtype=torch.int64),
    torch.tensor([0, 1, 2, 3, 0, 1, 2]),
    torch.tensor([0, 4, 7], dtype=torch.int32),
    4,
)


def narrow(layers, **options):
    architecture = Architecture(layers=layers, hidden_size=16, heads=2, ffn_size=32, **options)
    return Transformer(architecture, 9).train()


def gradients(model):
    torch.manual_seed(0)
    hidden = model(ROWS)
    return torch.autograd.grad(hidden, list(model.parameters()), torch.randn_like(hidden))


@pytest.mark.parametrize("layers", [1, 4])
def test_a_batch_is_checked_once_and_its_seeds_are_drawn_once(layers):
    model = narrow(layers)
    with (
        patch.object(checks, "check_rows", wraps=checks.check_rows) as check,
        patch.object(torch, "randint", wraps=torch.randint) as draw,
    ):
        gradients(model)
        assert (check.call_count, draw.call_count) == (1, 1)
        model.eval()(ROWS)
        assert (check.call_count, draw.call_count) == (2, 1)


@pytest.mark.parametrize("rate", ["hidden_dropout", "attention_dropout"])
def test_a_block_that_alone_is_in_training_mode_drops_anew_each_time(rate):
    model = narrow(2, **{"hidden_dropout": 0.0, "attention_dropout": 0.0, rate: 0.5}).eval()
    assert torch.equal(model(ROWS), model(ROWS))
    model.blocks[1].train()
    assert not torch.equal(model(ROWS), model(ROWS))


@pytest.mark.parametrize("top", [0, 2, 3])
@pytest.mark.parametrize("off", ["hidden_dropout", "attention_dropout", "embedding_dropout"])
def test_seeds_drawn_at_once_are_those_that_the_ops_would_draw(top, off):
    model = narrow(3, **{off: 0.0})
    model.blocks[0].eval()

    def states_and_next_number():
        torch.manual_seed(0)
        return [*model.hidden_states(ROWS, top=top), torch.rand(1)]

    at_once = states_and_next_number()
    assert len(at_once) == top + 2
    with patch.object(model, "_seeds", lambda blocks: [Seeds()] * len(blocks)):
        torch.testing.assert_close(at_once, states_and_next_number(), rtol=0, atol=0)


def test_the_model_refuses_a_batch_whose_lengths_are_wrong():
    rows = Packed(ROWS.ids, ROWS.segments, ROWS.positions, ROWS.cu_seqlens, max_len=3)
    with pytest.raises(ValueError, match="max_len is 3, but a sequence has 4 tokens"):
        narrow(1)(rows)


def test_the_timed_path_computes_the_references_gradients(monkeypatch):
    model = narrow(2)
    with host.on_the_gpu_path():
        assert devices.on_gpu(ROWS.ids)
        timed = gradients(model)
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    torch.testing.assert_close(timed, gradients(model), rtol=1e-4, atol=1e-4)


def test_the_benchmark_compares_both_precisions_with_both_peers(monkeypatch):
    monkeypatch.setattr(host, "_STEPS", 1)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    rows = list(host.host_time(Settings(dtypes=(torch.float32,), rounds=2)))
    assert len({(row.work, row.notes) for row in rows}) == 4
    assert all(len(row.part) == len(row.whole) == 2 for row in rows)
