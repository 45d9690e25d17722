"""Runs each command once, so that every dependency is used.

test_lower_bounds.py runs this file in its own environment, on the installed package. So it cannot
use the other tests' helpers or the tools of the `dev` extra.
"""

import contextlib
import csv
import json
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_bert
from lit_bert.cli.commands.serve import open_server
from lit_bert.cli.main import main

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
SHAPE = {"layers": 2, "hidden_size": 32, "heads": 2, "ffn_size": 64}
SMALL = [f"--model.architecture.{name}={value}" for name, value in SHAPE.items()]
ON_CPU = ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]
REVIEWS = ["--data.train", SAMPLES / "reviews_train.tsv", "--data.val", SAMPLES / "reviews_val.tsv"]
CORPUS = ["--data.train", SAMPLES / "corpus.txt", "--data.val", SAMPLES / "corpus_val.txt"]
TEXTS = ["房间很干净", "The room was clean.", "방이 깨끗해요", "कमरा साफ़ था"]


def command(*arguments):
    main(list(map(str, arguments)))


def fit(run, *options, epochs=1):
    command("fit", *options, *ON_CPU, *length_and_folder(epochs, run))
    return json.loads((run / "metrics.json").read_text())


def length_and_folder(epochs, run):
    return ["--trainer.max_epochs", epochs, "--trainer.default_root_dir", run]


def predict(run, source, output, *options):
    files = ["--data.predict", source, "--output", output]
    command("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *files, *ON_CPU, *options)
    return output


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrain")
    lexicon = ["-c", "masking/entity", "--pretraining.masking.lexicon", SAMPLES / "lexicon.txt"]
    fit(run, "-c", "task/pretrain", *lexicon, *SMALL, *CORPUS, epochs=2)
    return run


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, pretrained):
    run = tmp_path_factory.mktemp("classify")
    model = ["--model.pretrained", pretrained, "--model.lr", 5e-3]
    fit(run, "-c", "task/classify", *model, *REVIEWS, epochs=5)
    return run


def test_info(capsys):
    command("info")
    assert "cpu kernels  native" in capsys.readouterr().out


def test_help(capsys):
    with pytest.raises(SystemExit, match="0"):
        command("fit", "-c", "task/classify", "--help")
    assert "--data.train" in capsys.readouterr().out


def test_a_wrong_option_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        command("fit", "-c", "task/classify", *REVIEWS, "--model.lr", "fast")
    assert "model.lr" in capsys.readouterr().err


def test_inspect(capsys):
    command("inspect", "-c", "task/classify", *SMALL, *REVIEWS)
    assert "negative" in capsys.readouterr().out


def test_resume(tmp_path):
    options = ["-c", "task/classify", *SMALL, *REVIEWS]
    fit(tmp_path, *options)
    fit(tmp_path, *options, "--ckpt_path", "last", epochs=2)
    logs = [csv.DictReader(log.read_text().splitlines()) for log in tmp_path.rglob("metrics.csv")]
    assert sorted(row["epoch"] for log in logs for row in log if row["val/loss"]) == ["0", "1"]


def test_scores_and_report(classifier):
    checkpoint, data = classifier / "checkpoints/best.ckpt", SAMPLES / "reviews_test.tsv"
    command("test", "--ckpt_path", checkpoint, "--data.test", data, *ON_CPU)
    assert json.loads((classifier / "metrics.json").read_text())["test/accuracy"] > 0.8
    command("report", classifier)
    assert "negative" in (classifier / "report.html").read_text("utf-8")


def test_every_kind_of_table_gives_the_same_predictions(classifier, tmp_path):
    texts = (SAMPLES / "reviews_new.txt").read_text("utf-8").splitlines()
    book = openpyxl.Workbook()
    for text in ["text", *texts]:
        book.active.append([text])
    book.save(tmp_path / "new.xlsx")
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "new.parquet")
    (tmp_path / "new.tsv").write_text("\n".join(["text", *texts]), "gb18030")

    expected = [answer["label"] for answer in lit_bert.load(classifier).predict(texts)]
    for name in ("new.xlsx", "new.parquet", "new.tsv"):
        output = predict(classifier, tmp_path / name, tmp_path / f"{name}.jsonl")
        lines = output.read_text("utf-8").splitlines()
        assert [json.loads(line)["label"] for line in lines] == expected


def test_a_workbook_is_written(classifier, tmp_path):
    (tmp_path / "new.csv").write_text("id,text\n=1+1,房间很干净\n", "utf-8")
    output = predict(
        classifier, tmp_path / "new.csv", tmp_path / "out.xlsx", "--data.keep_columns=id"
    )
    cell = openpyxl.load_workbook(output).active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_model_comes_from_a_hub(classifier, tmp_path):
    """huggingface_hub reads its variables on import, so this needs a process of its own."""
    mock = runpy.run_path(ROOT / "tests/faults/mock_hub.py")
    script = """
import sys
from lit_bert.tasks import Embed
print(len(Embed(pretrained=sys.argv[1]).predict(["a"])[0]["vector"]))
"""
    with contextlib.closing(mock["MockHub"]()) as hub:
        hub.publish(classifier / "model")
        variables = {name: value for name, value in os.environ.items() if "HF_" not in name}
        variables |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
        said = subprocess.check_output([sys.executable, "-c", script, mock["NAME"]], env=variables)
    assert int(said) == SHAPE["hidden_size"]
    assert "model.safetensors" in hub.requested


@pytest.mark.parametrize(("task", "variant"), [("pretrain", "albert"), ("lm", "gpt2")])
def test_a_cached_corpus_and_the_other_tokenizers(tmp_path, monkeypatch, task, variant):
    monkeypatch.setattr("lit_bert.data.corpus.large.LARGE", 0)
    configs = ["-c", f"task/{task}", "-c", f"variant/{variant}", *SMALL]
    cache = ["--data.cache_dir", tmp_path / "cache", "--data.processes", 2]
    assert "val/loss" in fit(tmp_path / "run", *configs, *CORPUS, *cache)
    assert any((tmp_path / "cache").iterdir())


def test_export(classifier, tmp_path):
    command("export", classifier, "--output", tmp_path / "export")  # It checks the graph's results.
    assert (tmp_path / "export/model.onnx").is_file()
    exported, trained = lit_bert.load(tmp_path / "export"), lit_bert.load(classifier)
    assert exported.predict(TEXTS) == trained.predict(TEXTS)


@pytest.mark.parametrize(
    ("configs", "data", "score"),
    [
        (["task/tag", "head/crf"], "entities_{}.txt", "val/f1"),
        (["task/segment"], "words_{}.txt", "val/f1"),
        (["task/span"], "questions_{}.jsonl", "val/f1"),
        (["task/seq2seq"], "titles_{}.tsv", "val/loss"),
        (["task/rerank"], "pairs_{}.tsv", "val/spearman"),
    ],
)
def test_the_other_tasks(pretrained, tmp_path, configs, data, score):
    options = [f"--config={config}" for config in configs]
    options += [f"--data.{split}={SAMPLES / data.format(split)}" for split in ("train", "val")]
    run = tmp_path / "run"
    assert score in fit(run, *options, "--model.pretrained", pretrained)
    checkpoint, held_out = run / "checkpoints/best.ckpt", SAMPLES / data.format("val")
    command("test", "--ckpt_path", checkpoint, "--data.test", held_out, *ON_CPU)
    command("export", run)
    assert (run / "export/model.onnx").is_file()


def test_sweep(tmp_path):
    search = ["--search", "model.lr=1e-4..1e-2", "--trials", 2, *length_and_folder(1, tmp_path)]
    command("sweep", "-c", "task/classify", *SMALL, *REVIEWS, *ON_CPU, *search)
    assert (tmp_path / "best.yaml").is_file()
    assert len(list(tmp_path.glob("trial-*/metrics.json"))) == 2


def test_serve(pretrained):
    server = open_server([str(pretrained), "--task=embed", "--port=0", *ON_CPU])
    connection = HTTPConnection("127.0.0.1", server.port, timeout=60)

    def answer(path, content=None):
        connection.request("POST" if content else "GET", path, content and json.dumps(content))
        return connection.getresponse().read().decode()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.run)
        try:
            (record,) = json.loads(answer("/predict", {"inputs": TEXTS[:1]}))["predictions"]
            (entry,) = json.loads(answer("/v1/embeddings", {"input": TEXTS[0]}))["data"]
            assert entry["embedding"] == record["vector"]
            assert "lone surrogate" in answer("/predict", {"inputs": ["\ud83d"]})
            assert "encoding_format" in answer("/openapi.json")
            assert "lit_bert_tokens_total" in answer("/metrics")
        finally:
            server.stop()


def test_tensorboard(tmp_path):
    logger = ["--trainer.logger=TensorBoardLogger", f"--trainer.logger.save_dir={tmp_path}/boards"]
    fit(tmp_path / "run", "-c", "task/classify", *SMALL, *REVIEWS, *logger)
    events = next(tmp_path.rglob("events.out.*"))
    assert EventAccumulator(str(events.parent)).Reload().Scalars("val/accuracy")


def test_a_new_task_trains(tmp_path, monkeypatch):
    command("new-task", "mine", "--output", tmp_path)
    monkeypatch.chdir(tmp_path / "mine")
    assert "val/loss" in fit(tmp_path / "run", "-c", "config.yaml")
