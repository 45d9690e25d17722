"""A model that overflows fp16, which is a T4's default, gives an error and no prediction."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.features import Features
from lit_bert.model.transformer import Transformer
from tests.helpers import pack

ARCHITECTURE = Architecture(layers=2, hidden_size=16, heads=2, ffn_size=32)


@pytest.mark.parametrize("norms_give_fp32", [False, True])
@pytest.mark.parametrize("layers", [[-1], [1], "mix"])
def test_an_overflow_is_refused_whichever_layers_are_read(monkeypatch, layers, norms_give_fp32):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    if norms_give_fp32:  # As under CUDA's autocast, on a GPU without our kernels.
        layer_norm = F.layer_norm
        monkeypatch.setattr(F, "layer_norm", lambda *inputs: layer_norm(*inputs).float())
    encoder, features = Transformer(ARCHITECTURE, 9).eval(), Features(ARCHITECTURE, layers)
    ids = torch.arange(8).view(2, 4)
    rows = pack({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    in_fp16 = torch.autocast("cpu", torch.float16)
    with torch.no_grad():
        assert in_fp16(features)(encoder, rows).isfinite().all()
        encoder.blocks[0].ffn_in.weight *= 1e7
        assert features(encoder, rows).isfinite().all()
        with pytest.raises(UserError, match=r"overflows in fp16.*32-true"):
            in_fp16(features)(encoder, rows)


@pytest.mark.parametrize("at", [None, torch.tensor([0, 4])])
def test_a_residual_that_grows_beyond_fp16_is_refused(monkeypatch, at):
    """As ModernBERT's might. Each layer's own output still fits."""
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")  # The CPU has no kernels for fp16.
    options = {"block_order": "pre", "rotary": "halves", "window": 1, "gated": True}
    encoder = Transformer(replace(ARCHITECTURE, **options), 9).eval()
    ids = torch.arange(8).view(2, 4)
    rows = pack({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    in_fp16 = torch.autocast("cpu", torch.float16)(encoder)
    with torch.no_grad():
        encoder.blocks[0].ffn_out.bias[0] = 39_000
        torch.testing.assert_close(in_fp16(rows, at).float(), encoder(rows, at), atol=1e-2, rtol=0)
        encoder.blocks[1].attention_out.bias[0] = 39_000
        with pytest.raises(UserError, match="overflows in fp16"):
            in_fp16(rows, at)
