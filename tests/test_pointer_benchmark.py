"""The pointer's benchmark runs, and both sides do the same work."""

import pytest
import torch

from benchmarks import pointer


@pytest.mark.parametrize("efficient", [False, True])
def test_both_sides_have_the_same_loss_and_gradients(efficient):
    ours, theirs = pointer.steps(efficient, predicates=7, rows=3, length=12, width=16)
    torch.testing.assert_close(ours(), theirs())


def test_it_gives_a_row_for_time_and_one_for_memory(monkeypatch):
    monkeypatch.setattr(pointer, "tune_allocator", lambda: None)
    monkeypatch.setattr(pointer, "peak_memory", iter([5, 6, 5, 15]).__next__)
    time, memory = pointer.against_bert4torch(True, 1, predicates=3, rows=2, length=4, width=8)
    assert (time.baseline, time.notes) == ("bert4torch", "3 predicates, 2 x 4 tokens")
    assert (memory.part, memory.whole) == ([1], [10])
