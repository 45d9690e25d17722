"""The corpus, the scores and the peer of the pretraining results."""

import csv
import json
import math
import re
from types import SimpleNamespace

import lightning
import pytest
from gensim.models import KeyedVectors

from benchmarks import chinese_corpus, clock, downstream, gensim_peer, pretrain_peer
from lit_bert import load
from tests.helpers import SAMPLES, SMALL, lit_bert

PRETRAIN = ["-c", "task/pretrain", *SMALL, "--data.train", SAMPLES / "corpus.txt"]


class Ticks(lightning.Callback):
    """Stands in for the CPU's clock. A step takes a second, and a validation takes an hour."""

    now = 0

    def on_train_batch_start(self, *_):
        Ticks.now += 1

    def on_validation_epoch_start(self, *_):
        Ticks.now += 3600


def test_a_run_by_the_clock_has_the_schedule_of_the_steps_that_it_reaches(tmp_path, monkeypatch):
    def rates(name, *options):
        run = tmp_path / name
        lit_bert(
            *("fit", *PRETRAIN, *options, "--trainer.default_root_dir", run),
            *("--trainer.log_every_n_steps", 1, "--trainer.val_check_interval", 4),
        )
        with (run / "logs/version_0/metrics.csv").open() as log:
            return [float(row["train/lr"]) for row in csv.DictReader(log) if row["train/lr"]]

    monkeypatch.setattr(clock, "time", SimpleNamespace(process_time=lambda: Ticks.now))
    by_clock = rates(
        *("clock", "--trainer.max_epochs=1000", f"--trainer.callbacks+={__name__}.Ticks"),
        *("--trainer.callbacks+=benchmarks.clock.Clock", "--trainer.callbacks.minutes=0.5"),
    )
    by_steps = rates("steps", "--trainer.max_steps=30")
    assert len(by_clock) == 30
    assert by_clock[1:] == pytest.approx(by_steps[1:])  # The first step has no pace to go by.


def test_the_peer_has_the_runs_size_and_takes_each_of_its_steps(tmp_path, monkeypatch, capsys):
    steppers, step = [], pretrain_peer.Stepper.step
    monkeypatch.setattr(
        pretrain_peer.Stepper, "step", lambda self, x: (steppers.append(self), step(self, x))
    )
    lit_bert(
        *("fit", *PRETRAIN, "--trainer.max_steps=7", "--trainer.default_root_dir", tmp_path),
        "--trainer.callbacks+=benchmarks.pretrain_peer.Peer",
    )
    assert len(steppers) == 7
    assert sizes(steppers[0].model) == sizes(load(tmp_path))
    assert re.search(r"\d ms in lit_bert, and [\d.]+ ms in transformers", capsys.readouterr().out)


def sizes(model):
    return sum(weight.numel() for weight in model.parameters())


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
    assert downstream.cell(None, None, None, "fine-tuned", 0.01) == "99.0 ± 0.0 (lr 0.01)"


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
