"""What a reranker trains on, its losses, and its scores."""

import math

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Rerank, RerankData
from tests.helpers import SAMPLES, SHAPE, metrics, trainer, weights
from tests.report.pages import report, text
from tests.tasks.test_training import fit

LISTS = [
    {"query": "a", "pos": ["b", "c"], "neg": ["d", "e", "f"]},
    {"query": "g", "pos": ["d"], "neg": ["b"]},
    {"query": "h", "pos": ["e"], "neg": ["c", "f"]},
]


def scored(*rows):
    return [dict(zip(("query", "document", "score"), row, strict=True)) for row in rows]


GRADED = scored(("a", "b", 5), ("a", "c", 3), ("a", "d", 1), ("a", "e", 1), ("g", "b", 2))
GRADED += scored(("g", "d", 4))
JUDGED = scored(("a", "b", 1), ("a", "c", 0), ("g", "c", 1), ("g", "b", 0), ("h", "b", 0))
ALONE = scored(("a", "b", 5), ("c", "d", 1), ("e", "f", 2), ("g", "h", 4))


def prepared(train, val=None, loss=None, **options):
    task = Rerank(architecture=SHAPE | {"init_std": 0.3}, loss=loss)
    data = RerankData(train=train, val=val, **options)
    task.prepare(data, "fit")
    return task.eval(), data


def logit(task, query, document):
    [record] = task.predict([(query, document)])
    return math.log(record["score"] / (1 - record["score"]))


def groups(data, epochs=20):
    """Each group that training draws, as its query, its best document and the others."""
    rows = data.rows("train")
    for seed, index in np.ndindex(epochs, len(rows)):
        query, (best, *others) = rows.choose(index, np.random.default_rng([seed, index]))
        yield query, best, others


@pytest.mark.parametrize(
    ("train", "loss", "main_score"),
    [
        (LISTS, "listwise", "ndcg_at_10"),
        (JUDGED, "listwise", "ndcg_at_10"),
        (GRADED, "pairwise", "spearman"),
        (ALONE, "pointwise", "spearman"),
    ],
)
def test_the_data_chooses_the_loss_and_the_score(messages, train, loss, main_score):
    task, data = prepared(train)
    assert f"The loss is {loss} (--model.loss)" in messages.text
    assert next(iter(data.train_dataloader())).loss == loss
    assert task.monitor == (f"val/{main_score}", "max")


def listwise(logits, grades):
    terms = [
        -torch.stack([ours, *logits[grades < grade]]).log_softmax(0)[0]
        for ours, grade in zip(logits, grades, strict=True)
        if grade > grades.min()
    ]
    return sum(terms) / len(terms)


def pairwise(logits, grades):
    pairs = (grades[:, None] > grades).nonzero()
    return -(logits[pairs[:, 0]] - logits[pairs[:, 1]]).sigmoid().log().mean()


def pointwise(logits, grades):
    return torch.nn.functional.binary_cross_entropy(logits.sigmoid(), grades)


@pytest.mark.parametrize("formula", [listwise, pairwise, pointwise])
def test_each_loss_is_its_formula(formula):
    task, data = prepared(GRADED, GRADED, formula.__name__)
    (batch,) = data.val_dataloader()
    logits = torch.randn(6, 1, requires_grad=True)
    found = task.losses(logits, batch)["loss"].total
    wanted = formula(logits[:4, 0], torch.tensor([1, 0.5, 0, 0]))
    wanted = wanted + formula(logits[4:, 0], torch.tensor([0.25, 0.75]))
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (found, wanted)))


def test_a_positive_is_never_a_negative_of_its_query(messages):
    rows = [
        {"query": "a", "pos": ["b"], "neg": ["c", "d", "e", "f"]},
        {"query": "a", "pos": ["c"], "neg": ["b"]},
        {"query": "g", "pos": ["Reset it."], "neg": []},
        {"query": "G?", "pos": ["d"], "neg": []},
        {"query": "b", "pos": ["reset  it"], "neg": []},
    ]
    _, data = prepared(rows, negatives=2, corpus=[{"text": "z"}])
    seen = {}
    for query, best, others in groups(data):
        assert len(others) == 2
        seen.setdefault((query, best), set()).update(others)
    assert seen == {
        ("a", "b"): set("def"),
        ("a", "c"): set("def"),
        ("g", "Reset it."): set("bcefz"),
        ("G?", "d"): set("bcefz"),
        ("b", "reset  it"): set("cdefz"),
    }
    assert "3 of 4 queries have no negatives" in messages.text and "lit-bert mine" in messages.text


def test_a_graded_document_meets_only_worse_ones():
    found = {(query, best, *sorted(others)) for query, best, others in groups(prepared(GRADED)[1])}
    assert found == {tuple("abcde"), tuple("acde"), tuple("gdb")}


@pytest.mark.parametrize(
    ("train", "loss", "message"),
    [
        (ALONE, "listwise", "most queries have only one"),
        ([{"query": x, "positive": "b"} for x in "ac"], None, "no query has a wrong document"),
        (scored(("a", "b", 1), ("c", "d", 1)), None, "every pair has the score 1"),
        (SAMPLES / "reviews_val.tsv", None, "but found texts with classes"),
    ],
)
def test_data_that_teaches_nothing_is_refused(train, loss, message):
    with pytest.raises(UserError, match=message):
        prepared(train, loss=loss)


def validated(folder, task, data):
    return trainer(folder, enable_checkpointing=False).validate(task, data, verbose=False)[0]


def test_scores_are_those_of_the_predictions(tmp_path):
    split_up = [LISTS[0] | {"pos": [each]} for each in "bc"] + LISTS[1:]
    task, data = prepared(LISTS, split_up, batch_size=2)
    reciprocals, recalls = [], []
    for row in LISTS:
        ranked = sorted(row["pos"] + row["neg"], key=lambda x: -logit(task, row["query"], x))
        reciprocals.append(1 / (1 + min(map(ranked.index, row["pos"]))))
        recalls.append((ranked[0] in row["pos"]) / len(row["pos"]))
    found = validated(tmp_path, task, data)
    assert found["val/examples"] == 3 and "val/spearman" not in found
    assert found["val/mrr_at_10"] == pytest.approx(np.mean(reciprocals)) != 1
    assert found["val/recall_at_1"] == pytest.approx(np.mean(recalls))

    # The last query gets random negatives, which have no score to correlate with.
    for pairs in (ALONE, GRADED + scored(("h", "c", 4))):
        task, data = prepared(pairs, pairs)
        ours = [logit(task, row["query"], row["document"]) for row in pairs]
        wanted = spearmanr(ours, [row["score"] for row in pairs]).statistic
        assert validated(tmp_path, task, data)["val/spearman"] == pytest.approx(wanted)


def test_a_model_gains_nothing_from_ties_and_loses_nothing_to_large_logits(tmp_path):
    task, data = prepared(LISTS, LISTS)
    before = validated(tmp_path, task, data)["val/ndcg_at_10"]
    task.head.classifier.bias.data += 22
    assert validated(tmp_path, task, data)["val/ndcg_at_10"] == before
    task.head.classifier.weight.data.zero_()
    found = validated(tmp_path, task, data)
    assert found["val/recall_at_1"] == 0
    assert found["val/mrr_at_10"] == pytest.approx((1 / 4 + 1 / 2 + 1 / 3) / 3)
    task.head.classifier.bias.data += math.nan
    with pytest.raises(UserError, match="not finite"):
        validated(tmp_path, task, data)


def test_it_learns_and_is_scored_before_more_training(tmp_path):
    def parts(**options):
        task = Rerank(lr=5e-3, dropout=0, **options)
        return {"model": task, "datamodule": RerankData(train=LISTS, val=LISTS)}

    new = parts(architecture=SHAPE | {"init_std": 0.1})
    fit(run := tmp_path / "run", new, max_epochs=60, check_val_every_n_epoch=60)
    assert metrics(run)["val/ndcg_at_10"] == 1
    assert not any(name.startswith("start") for name in metrics(run))
    fit(tmp_path / "more", parts(pretrained=run), max_steps=1)
    assert metrics(tmp_path / "more")["start/ndcg_at_10"] == 1

    table = pd.DataFrame({"id": [7, 8], "passage": ["b", ""], "query": "a", "label": [1, None]})
    records = load(run).predict(table, keep_columns="id")
    wanted = load(run / "checkpoints/best.ckpt").predict([("a", "b"), ("a", "")])
    assert records == [{"id": 7} | wanted[0], {"id": 8} | wanted[1]]
    with pytest.raises(UserError, match="a query and a document"):
        load(run).predict(["a"])


def test_resuming_draws_the_same_negatives_and_the_report_shows_queries(tmp_path):
    def parts():
        lightning.seed_everything(3, verbose=False)
        data = RerankData(train=SAMPLES / "faq_val.csv", negatives=2, batch_size=6)
        return {"model": Rerank(architecture=SHAPE), "datamodule": data}

    fit(whole := tmp_path / "whole", parts(), saving=True, max_epochs=2)
    fit(tmp_path / "rest", parts(), whole / "2.ckpt", max_epochs=2)
    torch.testing.assert_close(weights(tmp_path / "rest"), weights(whole), rtol=0, atol=0)
    assert metrics(tmp_path / "rest")["val/loss"] == metrics(whole)["val/loss"]
    questions = set(pd.read_csv(SAMPLES / "faq_val.csv")["问题"])
    shown = {text(next(iter(card.values()))) for card in report(whole).cards()}
    assert shown and shown <= questions
