import pytest
import torch

from lit_bert import ops


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


X, VECTOR, TABLE = torch.zeros(4, 8), torch.zeros(8), torch.zeros(5, 2, 2)
BIAS = torch.zeros(3, 2)
VALID = {
    ops.attention: {"qkv": torch.zeros(5, 3, 2, 4), "cu_seqlens": ints(0, 2, 5), "max_len": 3},
    ops.rotate: {"qkv": torch.zeros(5, 3, 2, 4), "table": TABLE},
    ops.rotary_table: {"positions": torch.arange(5), "dim": 4, "base": 1e4},
    ops.masked_softmax: {"scores": X, "mask": VECTOR.bool()},
    ops.mlm_loss: {"hidden": X, "weight": X, "bias": None, "labels": torch.arange(4)},
    ops.add_layer_norm: {"x": X, "bias": None, "residual": X, "gamma": VECTOR, "beta": VECTOR},
    ops.bias_activation: {"x": X, "bias": VECTOR},
}
WRONG = {
    ops.attention: {
        "qkv": [
            torch.zeros(5, 2, 2, 4),
            torch.zeros(5, 24),
            torch.zeros(5, 3, 2, 0),
            torch.zeros(5, 3, 2, 4).int(),
            None,
        ],
        "cu_seqlens": [
            *(ints(0, 2, 5).long(), ints(1, 2, 5), ints(0, 2, 4), ints(0, 2, 9), ints(0, 3, 2, 5)),
            *(ints(), ints(0, 2, 5)[None], ints(0, 2, 5).to("meta"), [0, 2, 5]),
        ],
        "max_len": [2, -1],
        "prefix": [ints(1), ints(0, 4), ints(-1, 0), ints(0, 0).long()],
        "dropout": [1.0, -0.1, float("nan")],
        "queries": [torch.tensor([1, 1]), torch.tensor([5]), torch.tensor([-1]), ints(1)],
        "relative": [
            torch.zeros(4, 4),
            torch.zeros(1, 4),
            torch.zeros(3, 5),
            torch.zeros(3, 4, requires_grad=True),
        ],
        "window": [-1, 2**30, 2.0, True],
    },
    ops.rotate: {
        "qkv": [torch.zeros(5, 3, 2, 5), torch.zeros(5, 3, 2, 0), torch.zeros(5, 24)],
        "table": [TABLE[:4], TABLE.bfloat16(), TABLE.clone().requires_grad_(), None],
    },
    ops.rotary_table: {
        "positions": [torch.zeros(5), torch.arange(5)[None]],
        "dim": [0, 5],
        "base": [0, float("nan")],
        "stretch": [-1],
    },
    ops.masked_softmax: {
        "scores": [X.long(), torch.tensor(1.0)],
        "mask": [VECTOR, torch.ones(7).bool(), torch.ones(2, 4, 8).bool()],
    },
    ops.mlm_loss: {
        "hidden": [X.long(), torch.tensor(1.0)],
        "weight": [torch.zeros(4, 7), VECTOR, X.double(), torch.zeros(0, 8)],
        "bias": [VECTOR],
        "labels": [torch.arange(3), torch.arange(4) + 1, torch.arange(4) - 1, torch.zeros(4)],
        "label_smoothing": [1.5],
    },
    ops.add_layer_norm: {
        "x": [X.long(), torch.zeros(4, 0)],
        "bias": [X],
        "residual": [X.T, X.bfloat16()],
        "gamma": [torch.zeros(7), None],
        "beta": [VECTOR.long()],
        "dropout": [2.0],
    },
    ops.bias_activation: {"x": [X.long()], "bias": [torch.zeros(7)], "activation": ["swish"]},
}


@pytest.mark.parametrize(
    ("op", "name", "value"),
    [(op, name, value) for op in WRONG for name in WRONG[op] for value in WRONG[op][name]],
)
def test_a_wrong_argument_is_named(backend, op, name, value):
    assert op(**VALID[op]).isfinite().all()
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        op(**{**VALID[op], name: value})


@pytest.mark.parametrize(
    ("terms", "complaint"),
    [
        ((ints(0), BIAS), "must be DistanceScores"),
        (ops.DistanceScores(ints(0)), "must have a bias"),
        (ops.DistanceScores(ints(0).long(), BIAS), "buckets must be torch.int32"),
        (ops.DistanceScores(ints(0, 1), BIAS), "buckets must have an odd length"),
        (ops.DistanceScores(ints(0, 1, 3), BIAS), "buckets must be indices into the 3"),
        (ops.DistanceScores(ints(-1), BIAS), "buckets must be indices"),
        (ops.DistanceScores(ints(0), BIAS.T), "bias must have shape"),
        (ops.DistanceScores(ints(0), key_table=TABLE), "key_table must have shape"),
        (ops.DistanceScores(ints(0), BIAS, None, torch.zeros(4, 2, 4)), "as many rows"),
    ],
)
def test_wrong_scores_by_distance_are_named(terms, complaint):
    with pytest.raises((ValueError, TypeError), match=f"^by_distance.*{complaint}"):
        ops.attention(**VALID[ops.attention], by_distance=terms)


def test_a_gate_needs_two_halves(backend):
    with pytest.raises(ValueError, match=r"^x must have an even"):
        ops.bias_activation(torch.zeros(4, 7), None, gated=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("rows", "prefix", "queries", "name"),
    [
        (ints(0, 2, 500), None, None, "cu_seqlens"),
        (ints(0, 700, 5), None, None, "cu_seqlens"),
        (ints(), None, None, "cu_seqlens"),
        (ints(0, 5), ints(600), None, "prefix"),
        (ints(0, 5), None, torch.tensor([3, 1]), "queries"),
    ],
)
def test_the_extension_checks_for_itself(rows, prefix, queries, name):
    """A compiled graph skips the checks of values in Python."""
    with pytest.raises(ValueError, match=f"^{name} "):
        torch.ops.lit_bert.attention(
            torch.zeros(5, 3, 2, 4), rows, prefix, queries, None, 0.0, torch.tensor(0)
        )


@pytest.mark.cpu_only
@pytest.mark.parametrize("terms", [(ints(3), BIAS), (ints(-1), BIAS), (ints(), BIAS), (ints(0),)])
def test_the_extension_checks_buckets_for_itself(terms):
    with pytest.raises(ValueError, match=r"^buckets "):
        torch.ops.lit_bert.attention(
            torch.zeros(5, 3, 2, 4), ints(0, 5), None, None, None, 0.0, None, None, *terms
        )


@pytest.mark.cpu_only
def test_the_extension_checks_labels_for_itself():
    with pytest.raises(ValueError, match=r"^labels "):
        torch.ops.lit_bert.mlm_loss(X, X, None, torch.arange(4) * 1000, 0.0, False)
