"""The README's commands and the manual's Python, with a small model in place of the download."""

import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT, SAMPLES, json_lines, lit_bert, metrics

FILES = {
    "train.tsv": "reviews_val.tsv",
    "dev.tsv": "reviews_val.tsv",
    "test.tsv": "reviews_test.tsv",
    "new.txt": "reviews_new.txt",
    "corpus.txt": "corpus_val.txt",
}


def blocks(page, language, model):
    text = (ROOT / page).read_text("utf-8").replace("google-bert/bert-base-chinese", str(model))
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_examples_run(tmp_path, monkeypatch, pretrain_run):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIT_BERT_BACKEND", "")  # A plain Trainer takes a GPU if there is one.
    for name, sample in FILES.items():
        shutil.copy(SAMPLES / sample, name)
    for line in blocks("README.md", "sh", pretrain_run).replace("\\\n", "").splitlines():
        if line.startswith("lit-bert "):
            lit_bert(*shlex.split(line)[1:])
    for page in ("README.md", "docs/tasks.md"):
        exec(blocks(page, "python", pretrain_run), {})

    assert metrics(tmp_path / "runs/reviews")["test/examples"] == 60
    assert len(json_lines(tmp_path / "out.jsonl")) == 6
    assert metrics(tmp_path / "runs/tiny")["train/steps"] == 10
    assert metrics(tmp_path / "runs/python")["train/steps"] == 6


@pytest.mark.parametrize(
    "page", sorted((ROOT / "docs/tasks").iterdir()), ids=lambda page: page.stem
)
def test_each_tasks_example_runs(tmp_path, monkeypatch, pretrain_run, page):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "samples")
    for line in blocks(page, "sh", pretrain_run).replace("\\\n", "").splitlines():
        lit_bert(*shlex.split(line)[1:], "--trainer.max_steps", 1)
    made = "vectors.npy" if page.stem == "embed" else f"runs/{page.stem}-1/model/config.json"
    assert (tmp_path / made).exists()
