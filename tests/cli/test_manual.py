"""The README's commands and the manual's Python, with a small model in place of the download."""

import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from lit_bert import custom, load, ops, tasks
from tests.helpers import ROOT, SAMPLES, json_lines, lit_bert, metrics

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
DOWNLOADS = (
    "google-bert/bert-base-chinese",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
FILES = {
    "train.tsv": "reviews_val.tsv",
    "dev.tsv": "reviews_val.tsv",
    "test.tsv": "reviews_test.tsv",
    "new.txt": "reviews_new.txt",
    "corpus.txt": "corpus_val.txt",
    "faq.csv": "faq_val.csv",
}


def blocks(page, language, model):
    text = (ROOT / page).read_text("utf-8")
    for name in DOWNLOADS:
        text = text.replace(name, str(model))
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def commands(page, model):
    lines = blocks(page, "sh", model).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def test_the_examples_run(tmp_path, monkeypatch, pretrain_run):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIT_BERT_BACKEND", "")  # A plain Trainer takes a GPU if there is one.
    for name, sample in FILES.items():
        shutil.copy(SAMPLES / sample, name)
    for part in ("train", "test"):
        with Path(f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            lines = Path(f"{part}.tsv").read_text("utf-8").splitlines()
            csv.writer(file).writerows(line.split("\t") for line in lines)
    for program, command, *options in commands("README.md", pretrain_run):
        if program == "lit-bert":
            lit_bert(command, *options)
    for page in ("README.md", "docs/tasks.md", "docs/export.md"):
        exec(blocks(page, "python", pretrain_run), {})

    assert metrics(tmp_path / "runs/reviews")["test/examples"] == 60
    assert len(json_lines(tmp_path / "out.jsonl")) == 6
    assert metrics(tmp_path / "runs/domain")["train/steps"] == 1
    assert metrics(tmp_path / "runs/classify-1")["train/examples"] == 54
    assert metrics(tmp_path / "runs/python")["train/steps"] == 6
    for made in ("runs/reviews/report.html", "runs/reviews/export/model.onnx", "my_task/README.md"):
        assert (tmp_path / made).is_file()


def test_the_page_on_subclassing_runs(tmp_path, monkeypatch, pretrain_run):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = (ROOT / "docs/subclassing.md").read_text("utf-8")
    for name, code in re.findall(r"Save this as `(.*?)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code, "utf-8")
    Path("optimizer.yaml").write_text(re.findall(r"```yaml\n(optimizer.*?)```", page, re.DOTALL)[0])
    for name, sample in FILES.items():
        shutil.copy(SAMPLES / sample, name)
    for _, *words in commands("docs/subclassing.md", pretrain_run):
        lit_bert(*words)
    assert {"val/confidence", "test/confidence"} <= metrics(tmp_path / "runs/focal").keys()

    lit_bert(
        *("fit", "-c", "task/tag", "-c", "smoothed.yaml", "-c", "optimizer.yaml"),
        *("--model.pretrained", pretrain_run, "--data.train", SAMPLES / "entities_val.txt"),
    )
    assert type(load("runs/tag-1").head).__name__ == "Smoothed"


def test_the_page_on_baselines_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "samples")
    quicker = {"fit": ("--trainer.max_steps", 1), "export": ("--format", "hf")}
    for _, command, *options in commands("docs/baselines.md", ""):
        lit_bert(command, *options, *quicker[command])
    header = Path("runs/vectors/export-hf/word2vec.txt").read_text("utf-8").partition("\n")[0]
    assert header == f"{len(load('runs/classify-1').spec.tokenizer.ordinary_ids)} 100"


def test_the_page_on_search_runs(tmp_path, monkeypatch, pretrain_run):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "samples")
    quicker = {"fit": ("--trainer.max_steps", 1), "export": ("--format", "hf")}
    for _, command, *options in commands("docs/search.md", pretrain_run):
        lit_bert(command, *options, *quicker.get(command, ()))
    exec(blocks("docs/search.md", "python", pretrain_run), names := {})

    assert {"start/ndcg_at_10", "test/recall_at_1"} <= metrics(tmp_path / "runs/embedder").keys()
    assert metrics(tmp_path / "runs/reranker")["test/examples"] == 20
    assert {len(row["negative"]) for row in json_lines(tmp_path / "test.jsonl")} == {9}
    assert len({answer for _, answer in names["search"]("几点退房？")} & {*names["answers"]}) == 10


def test_both_readmes_have_the_same_code_and_figures():
    def facts(page):
        figures = re.findall(r"\d+\.\d+", (ROOT / page).read_text("utf-8"))
        return commands(page, ""), blocks(page, "python", ""), sorted(figures)

    assert facts("README.zh.md") == facts("README.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = (page.parent / file if file else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        assert anchor in ("", *anchors), file


@pytest.mark.parametrize("module", [ops, tasks, custom], ids=lambda module: module.__name__)
def test_what_is_public_is_documented(module):
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in module.__all__ if not re.search(rf"`{name}\b", manual)] == []


@pytest.mark.parametrize(
    "page", sorted((ROOT / "docs/tasks").iterdir()), ids=lambda page: page.stem
)
def test_each_tasks_example_runs(tmp_path, monkeypatch, pretrain_run, page):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "samples")
    for _, *words in commands(page, pretrain_run):
        lit_bert(*words, "--trainer.max_steps", 1)
    made = "vectors.npy" if page.stem == "embed" else f"runs/{page.stem}-1/model/config.json"
    assert (tmp_path / made).exists()
