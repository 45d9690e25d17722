"""`--model.quantize int8` in each task, and what a quantized task refuses."""

import json
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lit_bert import load
from lit_bert.cli.int8_cost import _without_numbers
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.training.quantizing import check_trainer
from tests.export.exports import fit
from tests.helpers import REVIEWS, SAMPLES, json_lines, lit_bert, metrics, trainer
from tests.ops.instruction_sets import each_instruction_set

REVIEW_FILE = SAMPLES / "reviews_test.tsv"
REVIEW_TEXTS = (SAMPLES / "reviews_new.txt").read_text("utf-8").splitlines()
TEXTS = ["昨天我们在哈尔滨吃了火锅。", "好", "服务员推荐了饺子和炒饭。" * 4]
PAIRS = [("在哪里？", text) for text in TEXTS]
SHORT = ("--model.generation.max_new_tokens", 3)
# Each has its file, its options, its inputs, and the score that compares its answers.
TASKS = {
    "tag": ("entities_val.txt", (), TEXTS, "answers_changed"),
    "relate": ("relations_val.jsonl", (), TEXTS, "answers_changed"),
    "span": ("questions_val.jsonl", (), PAIRS, "answers_changed"),
    "seq2seq": ("titles_val.tsv", SHORT, TEXTS, "answers_changed"),
    "embed": ("faq_val.csv", (), TEXTS, "lowest_cosine_to_fp32"),
    "rerank": ("faq_val.csv", ("-c", "variant/modern"), PAIRS, None),
    "lm": ("corpus_val.txt", ("-c", "variant/gpt2", *SHORT), TEXTS, None),
}


def as_text(name, records):
    """A pointer's own products are in fp32, so the last bits of its scores may differ."""
    records = _without_numbers(records) if name == "relate" else records
    return json.dumps(records, default=np.ndarray.tolist)


@pytest.mark.parametrize("name", TASKS)
def test_each_task_scores_and_predicts(name, tmp_path):
    file, options, inputs, comparison = TASKS[name]
    run = fit(tmp_path, name, *options, "--model.architecture.init_std", 0.1, file=SAMPLES / file)
    test = ("--data.test", SAMPLES / file, "--trainer.limit_test_batches", 1)
    lit_bert(
        "test", "--ckpt_path", run / "checkpoints/last.ckpt", *test, "--model.quantize", "int8"
    )
    int8, fp32 = metrics(run), json.loads((run / "model_metrics.json").read_text())
    added = {key.removeprefix("test/") for key in int8.keys() - fp32.keys()}
    assert added - {"mean_cosine_to_fp32"} == ({comparison} if comparison else set())
    if name == "embed":
        assert 0.999 < int8["test/lowest_cosine_to_fp32"] < int8["test/mean_cosine_to_fp32"] < 1
    else:
        assert 0 < abs(int8["test/loss"] / fp32["test/loss"] - 1) < 0.02

    task = load(run, quantize="int8")
    expected = as_text(name, task.predict(inputs))
    for instruction_set in each_instruction_set():
        assert as_text(name, task.predict(inputs, batch_size=1)) == expected, instruction_set


def test_masks_are_filled_as_in_fp32(pretrain_run):
    int8, fp32 = (
        load(pretrain_run, quantize=x).predict(["这家[MASK]店很好。"]) for x in ("int8", None)
    )
    assert int8 != fp32
    assert int8[0]["text"] == fp32[0]["text"]


def test_the_commands_and_python_agree(classify_run, tmp_path, capsys):
    model = ("-c", "task/classify", "--model.pretrained", classify_run, "--model.quantize", "int8")
    best, output = classify_run / "checkpoints/best.ckpt", tmp_path / "out.jsonl"
    lit_bert("predict", *model, "--data.predict", SAMPLES / "reviews_new.txt", "--output", output)
    task = load(classify_run, quantize="int8")
    records = task.predict(REVIEW_TEXTS)
    assert json_lines(output) == records != load(classify_run).predict(REVIEW_TEXTS)
    for other in (
        load(best, quantize="int8"),
        Classify.load_from_checkpoint(best, quantize="int8"),
        Classify(pretrained=classify_run, quantize="int8"),
        pickle.loads(pickle.dumps(task)),
    ):
        assert other.predict(REVIEW_TEXTS) == records

    lit_bert("validate", *model, "--data.val", REVIEW_FILE, "--trainer.default_root_dir", tmp_path)
    capsys.readouterr()
    lit_bert("test", *model, "--data.test", REVIEW_FILE, "--trainer.default_root_dir", tmp_path)
    printed, scores = capsys.readouterr().out, metrics(tmp_path)
    assert re.search(r"score +fp32 +int8 +change\n(.*\n)*test/accuracy( +\S+){3}\n", printed)
    assert "test/answers_changed" in printed
    assert scores["test/loss"] == pytest.approx(scores["val/loss"], rel=1e-6)

    # A task that is in int8 already is built again for a checkpoint.
    (again,) = trainer(tmp_path).test(task, ClassifyData(test=REVIEW_FILE), best, verbose=False)
    assert again["test/loss"] == pytest.approx(scores["test/loss"], rel=1e-6)


def test_the_changed_answers_are_counted(tmp_path):
    """With large random weights, int8 changes some labels."""
    run = fit(tmp_path, "tag", "--model.architecture.init_std", 0.5, "--model.lr", 0)
    file = SAMPLES / "entities_val.txt"
    sentences = file.read_text("utf-8").strip().split("\n\n")
    texts = ["".join(line[0] for line in each.split("\n")) for each in sentences]
    checkpoint = run / "checkpoints/last.ckpt"
    lit_bert("test", "--ckpt_path", checkpoint, "--data.test", file, "--model.quantize", "int8")

    def spans(**options):
        records = load(checkpoint, **options).predict(texts)
        return [[(x["type"], x["start"], x["end"]) for x in each["entities"]] for each in records]

    changed = np.mean([a != b for a, b in zip(spans(), spans(quantize="int8"), strict=True)])
    assert 0 < metrics(run)["test/answers_changed"] == changed < 1


def test_an_answer_is_a_record_without_its_scores():
    assert _without_numbers({"label": [], "scores": {"a": 0.1}}) == {"label": []}
    assert _without_numbers({"label": 0.5, "scores": [0.1, 0.2]}) is None


def test_what_would_be_wrong_is_refused(classify_run, tmp_path, capsys):
    task = load(classify_run, quantize="int8")
    weights = load(classify_run).state_dict()
    with pytest.raises(UserError, match="has dropped its fp32 weights"):
        task.save_folder(tmp_path / "model")
    with pytest.raises(UserError, match="has dropped its fp32 weights"):
        task.load_state_dict(weights)
    assert not (tmp_path / "model").exists()
    with pytest.raises(SystemExit):
        lit_bert("fit", "-c", "task/classify", *REVIEWS, "--model.quantize", "int8")
    assert "train without it" in capsys.readouterr().err
    task.quantize = None
    with pytest.raises(UserError, match="train without it"):
        trainer(tmp_path).fit(task, ClassifyData(train=REVIEW_FILE))
    with pytest.raises(UserError, match=r"--model.quantize .*int8"):
        load(classify_run, quantize="int4")

    task = Classify(pretrained=classify_run, quantize="int8")
    with pytest.raises(UserError, match="needs fp32 as its precision, not bf16-mixed"):
        trainer(tmp_path, precision="bf16-mixed").test(task, ClassifyData(test=REVIEW_FILE))
    with pytest.raises(UserError, match="is for CPUs, but the model is on cuda"):
        check_trainer(SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("cuda"))))
    with pytest.raises(UserError, match="is for CPUs, but the model is on meta"):
        task.encoder.blocks[0].qkv(torch.empty(1, 32, device="meta"))


def test_it_works_without_the_kernels(classify_run, monkeypatch):
    expected = load(classify_run, quantize="int8").predict(REVIEW_TEXTS)
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    monkeypatch.setattr("lit_bert.ops.native.int8.EXACT_CPU", None)
    task = load(classify_run, quantize="int8")
    assert task.encoder.is_quantized
    for record, wanted in zip(task.predict(REVIEW_TEXTS), expected, strict=True):
        assert record["scores"] == pytest.approx(wanted["scores"], abs=0.01)
