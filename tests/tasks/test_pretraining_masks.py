"""UniLM's right-to-left rows, and the masks that every variant is validated on."""

import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from lit_bert.config.pretraining import Masking, Mix, Pretraining
from lit_bert.data.batch import collate
from lit_bert.data.corpus import large
from lit_bert.errors import UserError
from lit_bert.tasks import Pretrain
from lit_bert.tasks.pretrain.data import PretrainData
from tests.data.test_pretraining import draw_all
from tests.helpers import ARCHITECTURE, SAMPLES

CORPUS = SAMPLES / "corpus_val.txt"
ROFORMER = {"rotary": "adjacent", "pooler_activation": "gelu"}


def prepared(pretraining, **shape):
    task = Pretrain(architecture=replace(ARCHITECTURE, **shape))
    data = PretrainData(train=CORPUS, val=CORPUS, pretraining=pretraining, max_length=48)
    task.prepare(data)
    return task.eval(), data


def directions(data):
    rows = draw_all(data.rows("train"), epochs=60)
    kinds = (
        "both" if x.prefix is None else "seq2seq" if x.prefix else x.right_to_left for x in rows
    )
    return {kind: count / len(rows) for kind, count in Counter(kinds).items()}


def test_unilm_gives_each_one_way_direction_a_sixth():
    _, data = prepared(Pretraining(objective="unilm"))
    expected = {"both": 1 / 3, "seq2seq": 1 / 3, False: 1 / 6, True: 1 / 6}
    assert directions(data) == pytest.approx(expected, abs=0.03)


def test_relative_positions_have_no_right_to_left_rows():
    _, data = prepared(Pretraining(objective="unilm"), relative_positions=8)
    assert directions(data) == pytest.approx(
        dict.fromkeys(("both", "seq2seq", False), 1 / 3), abs=0.03
    )
    with pytest.raises(UserError, match="needs absolute or rotary positions"):
        prepared(Pretraining(objective="unilm", mix=Mix(right_to_left=1)), relative_positions=8)


@pytest.mark.parametrize("shape", [{}, ROFORMER], ids=["absolute", "rotary"])
def test_a_right_to_left_row_equals_transformers_under_an_upper_triangle(tmp_path, shape):
    objective = Pretraining(pairs="none", objective="unilm", mix=Mix(0, 0, 0, 1))
    task, data = prepared(objective, init_std=0.3, **shape)
    rows = draw_all(data.rows("train"))[:3]
    batch = collate(rows, range(3))
    loss = task.losses(task(batch), batch)["mlm_loss"].total

    task.save_folder(tmp_path / "model")
    model, expected = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "model"), 0
    for row in rows:
        ids = torch.tensor(row.ids[None]).long()
        hidden = torch.full((1, 1, len(row.ids), len(row.ids)), -1e9).tril(-1)
        embedded = model.base_model.embeddings(ids)
        states = model.base_model.encoder(embedded, attention_mask=hidden)[0][0]
        logits, targets = model.cls(states[row.target_positions]), torch.tensor(row.targets).long()
        expected += torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"masking": Masking(rate=0.4, mask=1, random=0)},
        {"masking": Masking(unit="entity")},
        {"masking": Masking(unit="ngram"), "objective": "electra"},
    ],
    ids=str,
)
def test_masked_variants_are_validated_on_the_same_masks(options):
    def masks(split, **options):
        _, data = prepared(Pretraining(pairs="none", **options))
        rows = data.rows(split)
        drawn = (rows.draw(index, np.random.default_rng(index)) for index in range(len(rows)))
        return [(row.ids.tolist(), row.targets.tolist()) for row in drawn]

    assert masks("val", **options) == masks("val")
    assert masks("val", **options, validation="own") == masks("train", **options) != masks("val")


@pytest.mark.parametrize("segmented", [False, True])
def test_a_cached_corpus_has_the_standard_masks_in_a_worker_too(tmp_path, monkeypatch, segmented):
    def masks(path, masking):
        options = Pretraining(masking, "none")
        places = {"train": path, "val": path, "cache_dir": tmp_path / "cache"}
        data = PretrainData(
            **places, pretraining=options, tokenizer=tmp_path / "model", max_length=16, processes=1
        )
        Pretrain(architecture=ARCHITECTURE).prepare(data)
        rows = draw_all(pickle.loads(pickle.dumps(data.rows("val"))))
        return [(row.ids.tolist(), row.targets.tolist()) for row in rows]

    task = Pretrain(architecture=ARCHITECTURE)
    task.prepare(PretrainData(train=CORPUS, new_tokenizer="bpe"))  # BPE would keep the spaces.
    task.save_folder(tmp_path / "model")
    monkeypatch.setattr(large, "LARGE", 100)
    text = "酒店 的 房间 非常 干净 服务 周到 早餐 丰富\n" * 9
    (spaced := tmp_path / "spaced.txt").write_text(text, "utf-8")
    (plain := tmp_path / "plain.txt").write_text(text.replace(" ", ""), "utf-8")
    found = masks(spaced if segmented else plain, Masking(unit="word", segmented=segmented))
    assert found == masks(plain, Masking())


def test_a_run_says_when_its_masking_options_do_not_apply(messages):
    prepared(Pretraining())
    prepared(Pretraining(Masking(rate=0.4), validation="own"))
    assert "standard masks" not in messages.text
    prepared(Pretraining(Masking(rate=0.4)))
    assert "--data.val has the standard masks" in messages.text


def test_unilm_is_validated_from_both_sides_unless_it_never_trains_so():
    _, data = prepared(Pretraining(objective="unilm"))
    assert {row.prefix for row in draw_all(data.rows("val"))} == {None}
    _, data = prepared(Pretraining(pairs="none", objective="unilm", mix=Mix(0, 1, 0)))
    assert {row.prefix for row in draw_all(data.rows("val"))} == {0}


def test_a_best_loss_under_other_masks_does_not_count():
    def digest(**options):
        return prepared(Pretraining(**options))[1].validation_digest()

    words = Masking(unit="word")
    assert digest() == digest(validation="own") == digest(masking=words, validation="own")
    assert digest(masking=words) != digest()
