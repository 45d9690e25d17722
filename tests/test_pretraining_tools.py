"""The corpus, the scores and the peer of the pretraining results."""

import json
import math

import pytest
from gensim.models import KeyedVectors

from benchmarks import chinese_corpus, downstream, gensim_peer
from tests.helpers import SAMPLES, lit_bert


def test_the_corpus_has_each_sentence_once_and_no_scored_one(tmp_path, monkeypatch):
    (tmp_path / "dev.json").write_text(json.dumps({"text": "要考的句子。也要考！"}), "utf-8")
    texts = ["他说：“好。”要考的句子。\n第二段", "也要考！", "第二段\n新的？新的？"]
    monkeypatch.setattr(chinese_corpus, "SCORED", [("dev.json", "text")])
    monkeypatch.setattr(chinese_corpus, "texts", lambda _: texts)
    assert list(chinese_corpus.documents(tmp_path)) == [["他说：“好。”", "第二段"], ["新的？"]]


@pytest.mark.parametrize("best", downstream.RATES)
def test_the_search_climbs_to_the_best_rate(best):
    assert downstream.best_rate(lambda rate: -abs(math.log(rate / best)), 1e-3) == best


def test_the_search_stays_where_all_rates_tie():
    assert downstream.best_rate(lambda rate: 0.0, 1e-3) == 1e-3


def test_the_rate_is_chosen_without_the_test_score(monkeypatch):
    def scores(model, data_set, data, mode, rate, seed):
        return {"val": rate == 3e-4, "test": 10.0 * seed if rate == 3e-4 else 99.0}

    monkeypatch.setattr(downstream, "train_and_test", scores)
    assert downstream.cell(None, None, None, "fine-tuned") == "20.0 ± 10.0 (lr 0.0003)"


def test_gensims_vectors_are_scored_as_frozen_features(tmp_path):
    corpus, vectors = SAMPLES / "corpus.txt", tmp_path / "gensim.txt"
    lit_bert(
        *("fit", "-c", "task/pretrain", "-c", "variant/skipgram", "--data.train", corpus),
        *("--model.architecture.hidden_size", 24, "--trainer.max_epochs", 3),
        *("--trainer.default_root_dir", tmp_path / "run"),
    )
    gensim_peer.train(tmp_path / "run", corpus, vectors)
    assert KeyedVectors.load_word2vec_format(vectors)["的"].shape == (24,)

    files = {split: f"reviews_{split}.tsv" for split in ("train", "val", "test")}
    reviews = downstream.DataSet("Reviews", ["task/classify"], files, "accuracy", epochs=10)
    untrained, trained = (
        downstream.train_and_test(vectors, reviews, SAMPLES, "frozen", rate, seed=1)
        for rate in (0, 0.3)
    )
    assert untrained["val"] < trained["val"] <= 100
    assert trained["test"] > 50
