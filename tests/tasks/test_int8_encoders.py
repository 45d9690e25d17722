"""Each architecture in int8: close to fp32, and the same bits however it is computed."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lit_bert.data.batch import Row, collate
from lit_bert.model.architecture import Architecture
from lit_bert.model.quantized import Int8Block, quantize
from lit_bert.model.transformer import Transformer
from tests.ops.instruction_sets import each_instruction_set

# No width is a whole number of vectors, and the feed-forward layers are large enough to share.
BASE = Architecture(layers=2, hidden_size=84, heads=2, ffn_size=790, init_std=0.1)
NO_BIASES = dict.fromkeys(("attention_bias", "ffn_in_bias", "ffn_out_bias", "norm_bias"), False)
ARCHITECTURES = {
    "bert": {},
    "albert": {"embedding_size": 20, "layer_groups": 1, "activation": "gelu_tanh"},
    "nezha": {"relative_positions": 9, "activation": "relu"},
    "gpt2": {"block_order": "pre", "causal": True, "embedding_norm": False},
    "gpt2_ml": {"block_order": "gpt2_ml", "causal": True},
    "roformer": {"rotary": "adjacent", "rotary_values": True},
    "nomic": {"rotary": "halves", "gated": True, "activation": "silu"},
    "modern": {"rotary": "halves", "window": 8, "gated": True, "block_order": "pre", **NO_BIASES},
    "mpnet": {"position_scores": "bias"},
    "deberta": {"position_scores": "disentangled", "convolution": 3},
}


def packed(texts):
    return collate([Row(ids, ids * 0) for ids in texts], range(len(texts))).packed


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_a_text_has_the_same_bits_whatever_computes_it(name, set_threads, monkeypatch):
    encoder = Transformer(replace(BASE, **ARCHITECTURES[name]), 50).eval()
    for parameter in encoder.parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    texts = [np.random.default_rng(n).integers(50, size=n) for n in (19, 1, 110)]
    rows = packed(texts)
    in_fp32 = encoder(rows)
    quantize(encoder, encoder)
    expected = encoder(rows)
    assert 0.99 < F.cosine_similarity(expected, in_fp32).min() < 0.999999
    assert not [x for x in encoder.blocks.parameters() if x.dim() > 1]

    for instruction_set in each_instruction_set():
        for threads in (1, 3):
            set_threads(threads)
            assert torch.equal(encoder(rows), expected), (instruction_set, threads)
            assert torch.equal(encoder(packed(texts[:1])), expected[:19]), instruction_set
    assert torch.equal(encoder(rows, rows.starts), expected[rows.starts])
    with torch.autocast("cpu"):
        assert torch.equal(encoder(rows), expected)

    hooked, calls = copy.deepcopy(encoder), []
    for block in hooked.blocks:  # A hook makes the block call its layers one by one.
        assert type(block) is Int8Block
        block.ffn_in.register_forward_hook(lambda *_: calls.append(1))
    assert torch.equal(hooked(rows), expected)
    assert len(calls) == BASE.layers

    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    assert F.cosine_similarity(encoder(rows), expected).min() > 0.995
