"""`torch.compile(mode="reduce-overhead")` must leave the ops with dropout out of its graphs."""

import pytest
import torch

import lit_bert.ops  # noqa: F401 (it registers the ops)


@pytest.mark.parametrize("suffix", ["", "_backward"])
@pytest.mark.parametrize(
    ("name", "drops"), [("attention", True), ("add_layer_norm", True), ("bias_activation", False)]
)
def test_only_an_op_with_a_seed_is_kept_out(name, suffix, drops):
    op = getattr(torch.ops.lit_bert, name + suffix).default
    assert (torch.Tag.cudagraph_unsafe in op.tags) == drops
