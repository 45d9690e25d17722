"""Students learn from their teachers, and are ordinary models afterwards."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from safetensors.torch import load_file

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData, Embed, Rerank, SpanQA, Tag
from tests.distillation.models import ENTITIES, NARROW, fit, reviews, untrained, without_labels
from tests.helpers import ARCHITECTURE, SAMPLES, lit_bert, metrics, weights
from tests.long_runs.processes import run

TRAIN, VAL = reviews("train"), reviews("val")
TEXTS = [record["text"] for record in VAL]
SMALL_STUDENT = replace(ARCHITECTURE, layers=1, hidden_size=16)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("teacher") / "model", Classify, VAL)


def write_lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts), "utf-8")
    return path


def test_a_classifier_learns_from_plain_lines(tmp_path, classify_run):
    lines = write_lines(tmp_path / "lines.txt", (record["text"] + "\n" for record in TRAIN))
    student = Classify(teacher=classify_run, architecture=SMALL_STUDENT, lr=1e-2)
    fit(student, steps=60, train=lines)
    right = [x["label"] == y["label"] for x, y in zip(student.predict(TEXTS), VAL, strict=True)]
    assert np.mean(right) >= 0.9
    assert len(student.trainer.datamodule.rows("train")) == len(TRAIN)  # None for a blank line.


def test_a_tagger_learns_from_plain_lines(tmp_path):
    files = {"train": SAMPLES / "entities_train.txt"}
    teacher = fit(Tag(architecture=ARCHITECTURE, lr=1e-2), tmp_path / "teacher", 40, **files)
    texts = [example.text for example in teacher.trainer.datamodule.examples("train")]
    student = Tag(teacher=tmp_path / "teacher", architecture=SMALL_STUDENT, lr=2e-2)
    fit(student, tmp_path / "student", 60, train=write_lines(tmp_path / "lines.txt", texts[20:]))
    ours, theirs = (
        {
            (i, x["start"], x["end"], x["type"])
            for i, each in enumerate(task.predict(texts[:20]))
            for x in each["entities"]
        }
        for task in (load(tmp_path / "student"), teacher)
    )
    assert len(theirs) > 20 and len(ours & theirs) >= 0.8 * len(ours | theirs)


def test_an_embedder_learns_from_bare_texts(tmp_path):
    teacher = untrained(tmp_path / "teacher", Embed, TRAIN, ARCHITECTURE, normalize=True)

    def agreement(task):
        both = [np.stack([x["vector"] for x in y.predict(TEXTS)]) for y in (task, load(teacher))]
        upper = np.triu_indices(len(TEXTS), 1)
        return np.corrcoef([(x @ x.T)[upper] for x in both])[0, 1], np.mean(
            np.multiply(*both).sum(1)
        )

    student = Embed(teacher=teacher, architecture=replace(ARCHITECTURE, layers=1), lr=1e-2)
    student.prepare(student.data_class(train=without_labels(TRAIN)))
    before = agreement(student)
    fit(student, tmp_path / "student", 60, train=without_labels(TRAIN))
    after = agreement(load(tmp_path / "student"))
    assert max(before) < 0.5 and after[0] > 0.8 and after[1] > 0.99


def test_a_student_needs_its_teacher_only_to_train(tmp_path, teacher, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(teacher, "teacher")
    write_lines(tmp_path / "lines.txt", TEXTS[:10])
    files = ["--data.train", SAMPLES / "reviews_test.tsv", "--data.unlabelled", "lines.txt"]
    lit_bert(
        *("fit", "-c", "task/classify", "--model.teacher", "teacher", "--model.layers", -3, *files),
        *("--trainer.max_steps", 2, "--trainer.default_root_dir", "run"),
    )
    run = tmp_path / "run"
    assert (metrics(run)["train/examples"], metrics(run)["val/examples"]) == (64, 6)
    monkeypatch.chdir(run)
    lit_bert("fit", "--ckpt_path", "checkpoints/last.ckpt", "--trainer.max_steps", 3)
    shutil.rmtree(tmp_path / "teacher")

    plain = load(run)
    checkpoint = torch.load("checkpoints/last.ckpt", weights_only=True)
    assert len(plain.encoder.blocks) == 2
    assert checkpoint["state_dict"].keys() == plain.state_dict().keys()
    assert len(checkpoint["optimizer_states"][0]["state"]) == len(plain.state_dict()) + 1
    assert checkpoint["distillation"]["maps"].shape == (2, 32, 32)
    stored = sum(x.numel() for x in load_file("model/model.safetensors").values())
    assert stored == sum(x.numel() for x in plain.parameters())
    assert load("checkpoints/best.ckpt").predict(TEXTS) == plain.predict(TEXTS)
    lit_bert("validate", "--ckpt_path", "checkpoints/best.ckpt")
    lit_bert("test", "--ckpt_path", "checkpoints/best.ckpt", "--data.test", files[1])
    assert metrics(run)["val/examples"] == 6 and not (run / "model_metrics.json").exists()
    lit_bert("export", run, "--format", "hf")
    card = (run / "export-hf/README.md").read_text("utf-8")
    assert "| Teacher |" in card and str(tmp_path) not in card and "from scratch" not in card


def test_resuming_is_exact(tmp_path, teacher, messages):
    def go(folder, ckpt_path=None, callbacks=None, **options):
        shape = replace(NARROW, hidden_dropout=0.1)
        task = Classify(**{"teacher": teacher, "architecture": shape, "lr": 1e-2, **options})
        files = {"train": VAL, "unlabelled": without_labels(VAL[:20]), "val_share": 0.1}
        return fit(task, folder, 6, ckpt_path, {"callbacks": callbacks}, **files)

    def save(trainer, *_):
        if trainer.global_step == 2:
            trainer.save_checkpoint(tmp_path / "early.ckpt")

    whole = go(tmp_path / "whole", callbacks=[LambdaCallback(on_train_batch_end=save)])
    resumed = go(tmp_path / "resumed", tmp_path / "early.ckpt")
    torch.testing.assert_close(
        *(weights(tmp_path / x) for x in ("whole", "resumed")), rtol=0, atol=0
    )
    assert torch.equal(resumed.state_maps.weight, whole.state_maps.weight)
    assert "did not learn from" not in messages.text and "another label" not in messages.text

    taught = whole.distiller.teacher
    torch.testing.assert_close(taught.state_dict(), load(teacher).state_dict(), rtol=0, atol=0)
    assert not any(layer.training for layer in taught.modules())
    assert all(x.grad is None and not x.requires_grad for x in taught.parameters())

    with pytest.raises(UserError, match="whether hidden states are learned"):
        go(None, tmp_path / "early.ckpt", distillation={"hidden_weight": 0})
    other = untrained(tmp_path / "other", Classify, VAL, pooling="mean")
    go(None, tmp_path / "early.ckpt", teacher=other)
    assert f"did not learn from the weights of {other}" in messages.text
    with pytest.raises(UserError, match="cannot go on without one"):
        fit(Classify(architecture=NARROW), ckpt_path=tmp_path / "early.ckpt", train=VAL)


def test_two_ranks_learn_as_one_does(tmp_path, teacher):
    """In the last step of nine examples one rank has none, and some batches have no labels."""
    labelled = write_lines(tmp_path / "few.jsonl", map(json.dumps, VAL[:2]))
    lines = write_lines(tmp_path / "lines.txt", TEXTS[2:9])
    tagger = untrained(tmp_path / "tagger", Tag, ENTITIES)
    embedder = untrained(tmp_path / "embedder", Embed, VAL)
    cases = {
        "classify": (teacher, "--data.train", labelled, "--data.unlabelled", lines),
        "tag": (tagger, "--data.train", ENTITIES, "--data.unlabelled", lines),
        "embed": (embedder, "--data.train", lines, "--model.chunk_size", 2),
    }

    def command(task, name, size, *options):
        return (
            *(
                "fit",
                "-c",
                f"task/{task}",
                "--model.keep_layers",
                2,
                "--model.teacher",
                *cases[task],
            ),
            *("--optimizer", "SGD", "--optimizer.lr", 0.1, "--trainer.max_steps", 3, *options),
            *("--data.val_share", 0, "--data.batch_size", size),
            *("--trainer.default_root_dir", tmp_path / task / name),
        )

    splits = [*((task, "ddp", 2) for task in cases), ("classify", "fsdp", 2, "-c", "trainer/fsdp")]
    assert run(*(command(*split) for split in splits), ranks=2) == [0, 0]
    for task in cases:
        lit_bert(*command(task, "one", 4))
    for task, name, *_ in splits:
        paths = (tmp_path / task / each / "checkpoints/last.ckpt" for each in (name, "one"))
        ours, theirs = (
            (x["state_dict"], x["distillation"]["maps"]) for x in map(torch.load, paths)
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
        assert (ours[1] - torch.eye(32)).abs().max() > 1e-4


def test_the_labels_are_the_teachers(tmp_path, teacher, messages):
    """This teacher is as if from the hub, with its labels out of order and in capitals."""
    config = json.loads((teacher / "config.json").read_text())
    del config["lit_bert"], config["label2id"]
    shutil.copytree(teacher, tmp_path / "hub")
    config["id2label"] = {0: "POSITIVE", 1: "NEGATIVE"}
    (tmp_path / "hub/config.json").write_text(json.dumps(config))
    student, data = (
        Classify(teacher=tmp_path / "hub", layers=1),
        ClassifyData(train=VAL, val_share=0),
    )
    student.prepare(data)
    assert student.labels == ("POSITIVE", "NEGATIVE")
    assert data.rows("train").labels == [[int(x["label"] == "negative")] for x in VAL]

    config["id2label"] = {0: "positive", 1: "negative"}
    (tmp_path / "hub/config.json").write_text(json.dumps(config))
    student = Classify(teacher=tmp_path / "hub", pretrained=teacher)
    student.prepare(ClassifyData(train=VAL))
    assert student.labels == ("positive", "negative")
    assert "Starting from random weights: classifier" in messages.text


def test_mistakes(tmp_path, teacher):
    def refused(message, task, **reading):
        with pytest.raises(UserError, match=message):
            task.prepare(task.data_class(**{"train": VAL, **reading}))

    for name, line in {
        "a.tsv": "{}\tgood",
        "b.csv": "{},good",
        "c.txt": "__label__good {}",
    }.items():
        path = write_lines(tmp_path / name, map(line.format, TEXTS))
        refused("unknown label 'good'.*its --model.teacher", Classify(teacher=teacher), train=path)
    pairs = [{"text_a": "好", "text_b": "很好"}]
    refused("takes one text, not 2", Classify(teacher=teacher), unlabelled=pairs)
    refused("teacher is for single_label", Classify(teacher=teacher), problem="regression")
    refused("unlabelled needs a --model.teacher", Classify(), unlabelled=VAL)
    refused("--model.teacher: .* has no trained chain", Tag(teacher=teacher), train=ENTITIES)
    refused("--model.teacher: there is no folder", Classify(teacher=tmp_path / "none"))

    tagger = untrained(tmp_path / "tagger", Tag, ENTITIES)
    other = [{"text": "甲乙", "entities": [{"start": 0, "end": 1, "type": "X"}]}]
    refused("unknown label 'X'.*its --model.teacher", Tag(teacher=tagger), train=other)
    refused("the student has pointer", Tag(teacher=tagger, head="pointer"), train=ENTITIES)
    pointer = untrained(tmp_path / "pointer", Tag, ENTITIES, head="pointer")
    refused("the teacher has pointer", Tag(teacher=pointer, head="crf"), train=ENTITIES)
    for kind in (Rerank, SpanQA):
        with pytest.raises(
            UserError, match=f"task {kind.name} cannot learn from a --model.teacher"
        ):
            kind(teacher=teacher)
    with pytest.raises(UserError, match="both 0"):
        Classify(teacher=teacher, distillation={"soft_weight": 0, "label_weight": 0})
