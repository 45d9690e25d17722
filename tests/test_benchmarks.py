"""The benchmarks run, and compare like with like. No test here asserts a time.

The timings of ops and of training steps run in tests/gpu_report.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import chart, engines, limit
from benchmarks.__main__ import print_tables
from benchmarks.encoding import encoding
from benchmarks.generation import generation
from benchmarks.grouping import grouped_like
from benchmarks.models import random_bert
from benchmarks.prediction import prediction
from benchmarks.settings import SMALL_CONFIG, Settings
from benchmarks.step import padded, stock_loss, tuned_loss
from benchmarks.table import Fraction, Speedup, read_speedups
from benchmarks.tagging import crf
from benchmarks.workers import in_subprocess
from lit_bert.data.batch import Row
from lit_bert.registry import task_named
from tests.tasks.embedders import write_old_form

TINY = Settings(dtypes=(torch.float32,), rounds=2, config=SMALL_CONFIG)


def first_batch(name, folder):
    task = task_named(name)(pretrained=folder)
    data = task.data_class(train=TINY.file(name))
    task.prepare(data, "fit")
    return task, next(iter(data.train_dataloader()))


def test_the_tuned_baseline_has_the_loss_and_the_gradients_of_stock():
    with random_bert("pretrain", TINY) as folder:
        model = transformers.BertForPreTraining.from_pretrained(folder).eval()
        inputs = padded(first_batch("pretrain", folder)[1])
    losses = [loss(model, inputs) for loss in (stock_loss, tuned_loss)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, list(model.parameters())) for x in losses))


@pytest.mark.parametrize("name", ["pretrain", "classify"])
def test_the_limit_counts_the_products_of_a_step(name, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    with random_bert(name, TINY) as folder:
        task, batch = first_batch(name, folder)
    with FlopCounterMode(display=False) as counter:
        sum(
            term.total for term in task.losses(task(batch), batch).values() if term.in_loss
        ).backward()
    counts, aten = counter.get_flop_counts()["Global"], torch.ops.aten
    layers = limit.dense_layers(transformers.BertConfig(**SMALL_CONFIG), batch)
    assert limit.flops(layers) == counts[aten.mm] + counts[aten.addmm]  # Attention's are `bmm`.


def test_grouped_batches_have_the_tokens_of_the_timed_rows_and_little_padding():
    lengths = np.random.default_rng(0).integers(10, 129, 3203)  # With a short last batch.
    epoch = [Row(np.ones(n, np.int32), np.zeros(n, np.int32)) for n in lengths]
    batches = grouped_like(epoch[:80], epoch, 16)
    tokens = sum(len(batch.packed.ids) for batch in batches)
    assert [len(batch.labels) for batch in batches] == [16] * 5
    assert tokens == pytest.approx(lengths[:80].sum(), rel=0.01)
    assert tokens > 0.97 * sum(16 * batch.packed.max_len for batch in batches)


def test_a_part_in_its_own_process_gives_its_results_and_says_why_it_failed():
    results = in_subprocess(map, int, ["1", "x"], reuse_memory=False)
    assert next(results) == 1
    with pytest.raises(RuntimeError, match="invalid literal"):
        next(results)


def test_prediction(classify_run):
    row, remark = prediction(replace(TINY, classifier=classify_run, rounds=1))
    assert row.baseline == "transformers"
    assert all("60 labels the same" in said for said in (row.notes, remark))


def test_the_engines_give_our_labels_and_send_no_telemetry(classify_run, monkeypatch):
    monkeypatch.setattr(engines, "SETTLING", 0)
    monkeypatch.setattr(engines, "CALIBRATION_TEXTS", 8)
    *rows, remark = engines.engines(replace(TINY, classifier=classify_run, rounds=1))
    found = {(*row.work.split(", ")[1:], row.baseline): row.notes for row in rows}
    for precision, peer in product(("fp32", "int8"), ("ONNX Runtime", "OpenVINO")):
        assert "60 labels the same" in found["60 texts", precision, f"{peer}, {precision}"]
        assert ("one text", precision, f"{peer}, {precision}") in found
    assert [key[:2] for key, notes in found.items() if "the fastest peer" in notes] == [
        ("60 texts", "int8"),
        ("one text", "int8"),
    ]
    assert "60 labels the same" in remark
    assert not sys.modules["openvino_telemetry"].Telemetry().consent


def test_the_engines_texts_have_the_mean_length_of_all_and_little_padding():
    lengths = np.random.default_rng(0).integers(5, 50, 872)
    batches = np.sort(lengths[engines.like_the_whole(lengths)]).reshape(4, 32)
    assert batches.mean() == pytest.approx(lengths.mean(), rel=0.03)
    assert batches.sum() > 0.97 * 32 * batches.max(1).sum()


def test_encoding(tmp_path):
    (row,) = encoding(replace(TINY, embedder=str(write_old_form(tmp_path, ["mean"])), rounds=1))
    assert row.baseline == "sentence-transformers"
    assert float(row.notes.rpartition(" ")[2]) < 1e-5


def test_generation(tmp_path):
    vocab = {token: i for i, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
    transformers.GPT2Tokenizer(vocab=vocab, merges=[]).save_pretrained(tmp_path)
    shape = {"n_layer": 2, "n_embd": 32, "n_head": 2, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=257, bos_token_id=256, eos_token_id=256, **shape)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    one, eight = generation(replace(TINY, gpt2=str(tmp_path), rounds=1))
    assert "1 of 1 texts" in one.notes and "8 of 8 texts" in eight.notes


def test_a_part_without_its_model_is_skipped(tmp_path):
    settings = replace(TINY, bert=str(tmp_path / "none"), gpt2=str(tmp_path / "none"))
    settings = replace(settings, embedder=settings.bert)
    for part in (prediction, encoding, generation):
        (remark,) = part(settings)
        assert "skipped: there is no folder" in remark


def test_crf():
    fractions = list(crf(TINY))
    assert [(len(x.part), len(x.whole)) for x in fractions] == [(TINY.rounds, TINY.rounds)] * 2
    assert all(min(x.part) > 0 for x in fractions)  # The CRF was reached.


def test_the_printed_table_gives_the_same_chart(tmp_path, capsys):
    rows = [
        Speedup.of("Work, bf16", "`baseline`", [1, 1, 1], [1.5, 2, 3], "a note"),
        Speedup.of("Other work", "baseline", [0.002], [0.001]),
    ]
    print_tables(iter([rows[0], Fraction("Work", "Measure", [1], [2]), "A remark.", rows[1]]))
    read = list(read_speedups(capsys.readouterr().out))
    assert read == rows
    chart.draw(rows, tmp_path / "a.svg")
    chart.draw(read, tmp_path / "b.svg")
    assert (tmp_path / "a.svg").read_text() == (tmp_path / "b.svg").read_text()
