"""Each loss of an embedder equals sentence-transformers' on the same vectors."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lit_bert.tasks.embed.comparisons import Comparisons
from lit_bert.tasks.embed.losses import loss_terms

WIDTH = 16


class GivenVectors(torch.nn.Sequential):
    """Stands for a model of sentence-transformers."""

    def __init__(self):
        super().__init__(torch.nn.Identity())

    def forward(self, features):
        return {"sentence_embedding": features["vectors"]}

    def get_embedding_dimension(self):
        return WIDTH

    _get_untruncated_embedding_dimension = get_embedding_dimension


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("sentence_transformers.sentence_transformer.losses")


def our_loss(columns, name, scores=None, temperature=0.05, prefixes=()):
    """`columns` is `[columns, examples, width]`: the queries, the positives and any negatives."""
    count, examples, _ = columns.shape
    places = np.arange(count * examples).reshape(count, examples)
    documents = places[1:].T.flatten()
    comparisons = Comparisons(
        queries=places[0],
        documents=documents,
        owners=documents % examples,
        scores=np.zeros(len(documents)) if scores is None else scores.numpy(),
        groups=documents,
        related=list(places[1, :, None]),
    )
    batch = SimpleNamespace(loss=name, comparisons=comparisons)
    terms = loss_terms(columns.flatten(0, 1), batch, temperature, prefixes)
    return sum(term.total for term in terms.values()) / examples


def assert_same(ours, peers_loss, columns, scores=None):
    theirs = peers_loss([{"vectors": column} for column in columns], scores)
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
    grads = [torch.autograd.grad(loss, columns) for loss in (ours, theirs)]
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "count", "examples"), [("simcse", 2, 7), ("infonce", 2, 600), ("infonce", 4, 9)]
)
@pytest.mark.parametrize("temperature", [0.05, 0.02])
def test_info_nce(peer, name, count, examples, temperature):
    columns = torch.randn(count, examples, WIDTH, requires_grad=True)
    theirs = peer.MultipleNegativesRankingLoss(GivenVectors(), scale=1 / temperature)
    assert_same(our_loss(columns, name, temperature=temperature), theirs, columns)


@pytest.mark.parametrize("levels", [1, 2, 6, 1000])
@pytest.mark.parametrize("temperature", [0.05, 0.01])
def test_cosent(peer, levels, temperature):
    columns, scores = torch.randn(2, 70, WIDTH, requires_grad=True), torch.randint(levels, [70]) / 2
    theirs = peer.CoSENTLoss(GivenVectors(), scale=1 / temperature)
    assert_same(our_loss(columns, "cosent", scores, temperature), theirs, columns, scores)


@pytest.mark.parametrize("prefixes", [[8, 4], [4, WIDTH, 8, 4]])
def test_matryoshka_always_trains_the_whole_vector_once(peer, prefixes):
    columns, model = torch.randn(3, 9, WIDTH, requires_grad=True), GivenVectors()
    theirs = peer.MatryoshkaLoss(model, peer.MultipleNegativesRankingLoss(model), [WIDTH, 8, 4])
    assert_same(our_loss(columns, "infonce", prefixes=prefixes), theirs, columns)


@pytest.mark.parametrize("name", ["infonce", "cosent"])
def test_a_loss_is_in_fp32_under_autocast(name):
    columns, scores = torch.randn(2, 300, WIDTH), torch.rand(300)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = our_loss(columns, name, scores)
    assert mixed == our_loss(columns, name, scores)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize("name", ["infonce", "cosent"])
def test_no_matrix_of_all_scores_is_made_or_kept(name):
    examples, kept = 2048, []
    columns = torch.randn(2, examples, WIDTH, requires_grad=True)
    hooks = (lambda x: kept.append(x.numel()) or x, lambda x: x)
    with LargestTensor() as largest, torch.autograd.graph.saved_tensors_hooks(*hooks):
        our_loss(columns, name, torch.rand(examples)).backward()
    assert largest.size <= examples**2 / 8
    assert sum(kept) < examples**2 / 4
