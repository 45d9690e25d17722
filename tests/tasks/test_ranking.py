"""The exact search, and the scores of rankings and of pairs."""

import math

import pytest
import torch
from scipy.stats import spearmanr

from lit_bert.metrics import nearest as module
from lit_bert.metrics.nearest import nearest
from lit_bert.metrics.ranking import Ranking, pair_scores, ranking_scores


@pytest.mark.parametrize("count", [1, 10, 500])
def test_a_search_in_blocks_equals_a_stable_sort_of_all_scores(count, monkeypatch):
    monkeypatch.setattr(module, "_QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(module, "_DOCUMENTS_AT_ONCE", 32)
    queries, documents = (torch.randint(-2, 3, (rows, 4)).float() for rows in (20, 200))  # Ties.
    scores, order = (queries @ documents.T).sort(descending=True, stable=True)
    for given in (documents, iter(documents.split([3, 0, 150, 47]))):
        hits = nearest(queries, given, count)
        assert torch.equal(hits.documents, order[:, :count])
        assert torch.equal(hits.scores, scores[:, :count])


def test_a_search_stays_in_fp32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        hits = nearest(torch.ones(1, 1), torch.tensor([[1.0], [1.0001]]), 1)
    assert hits.documents.tolist() == [[1]]


def test_the_scores_of_rankings_and_the_worst_queries():
    found = list("abcdefghijkl")
    relevant = {"right": ["a"], "half": ["b", "k"], "unjudged": [], "missed": ["l"]}
    scores = ranking_scores([Ranking(query, found, each) for query, each in relevant.items()])
    second = 1 / math.log2(3)
    sums = {"ndcg_at_10": 1 + second / (1 + second), "mrr_at_10": 1.5, "recall_at_1": 1}
    assert scores == pytest.approx({k: x / 3 for k, x in (sums | {"recall_at_10": 1.5}).items()})
    missed, half = scores.mistakes.worst
    assert (missed.example, missed.texts, missed.gold) == (3, ["missed"], [["l", None]])
    assert half.predicted == [["a", False], ["b", True], ["c", False]]
    assert half.gold == [["b", 2], ["k", None]]


def test_a_relevant_candidate_loses_a_tie():
    assert Ranking.by_scores("q", "abc", [1, 1, 2], ["a"]).found == ["c", "b", "a"]


def test_spearman_equals_scipys_with_ties():
    ours, gold = torch.randint(9, (2, 100)).tolist()
    assert pair_scores(ours, gold)["spearman"] == pytest.approx(spearmanr(ours, gold).statistic)
    assert pair_scores([1, 1, 1], [0, 1, 2])["spearman"] == 0
    assert pair_scores([0.9, 0.2, 0.3, 0.4], [0, 1, 2, 3]).mistakes.worst[0].example == 0
