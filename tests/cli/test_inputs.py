"""The commands on files as people have them."""

import csv
import io
import json
import re
import shutil
import sys
import tracemalloc

import datasets
import pytest
import torch

from lit_bert import load
from lit_bert.tasks import Classify, ClassifyData
from tests.helpers import SAMPLES, SHAPE, SMALL, json_lines, lit_bert, metrics, trainer, weights

TRAIN = SAMPLES / "reviews_train.tsv"
TASK_FILES = {
    "classify": "reviews_val.tsv",
    "tag": "entities_val.txt",
    "segment": "words_val.txt",
    "span": "questions_val.jsonl",
    "seq2seq": "titles_val.tsv",
    "pretrain": "corpus.txt",
    "lm": "corpus.txt",
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(classify_run):
    best = classify_run / "checkpoints/best.ckpt"
    return lambda *options: lit_bert("predict", "--ckpt_path", best, "--data.predict", *options)


def fit(run, train, *options, task="classify", steps=1):
    lit_bert(
        *("fit", "-c", f"task/{task}", *SMALL, "--data.train", train, *options),
        *("--trainer.max_steps", steps, "--trainer.default_root_dir", run),
    )
    return run


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_predict_reads_standard_input(predict, classify_run, monkeypatch, capsys):
    texts = ["很干净，非常满意", "", "又脏又吵，很失望"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(texts).encode("gbk"))))
    predict("-")
    records = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert records == load(classify_run).predict(texts)


def test_a_long_input_is_predicted_in_order_and_in_the_same_memory(predict, classify_run, tmp_path):
    texts, peaks = ["很干净，非常满意", "", "又脏又吵，很失望"], []
    for copies in (400, 2400):
        file = write(tmp_path / "in.txt", [text + " " * 1000 for text in texts] * copies)
        tracemalloc.start()
        predict(file, "--output", "out.jsonl", "--data.batch_size", 100)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2_000_000  # The further texts alone are 12 MB.
    expected = [record["scores"]["positive"] for record in load(classify_run).predict(texts)]
    found = [record["scores"]["positive"] for record in json_lines(tmp_path / "out.jsonl")]
    assert found == pytest.approx(expected * 2400, abs=1e-4)


def test_a_file_that_has_grown_is_predicted_anew(classify_run, tmp_path):
    task, data = load(classify_run), ClassifyData(predict=tmp_path / "in")
    for count in (3, 40):
        write(tmp_path / "in", ["很好"] * count)
        assert sum(map(len, trainer(tmp_path).predict(task, data))) == count


def test_questions_are_numbered_through_the_whole_input(tmp_path):
    run = fit(tmp_path / "run", SAMPLES / "questions_val.jsonl", task="span")
    file = write(tmp_path / "in.tsv", ["question\tcontext", *(f"谁\t{i}" for i in range(600))])
    last = run / "checkpoints/last.ckpt"
    lit_bert("predict", "--ckpt_path", last, "--data.predict", file, "--output", "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert [(row["id"], row["context"]) for row in rows] == [(str(i), str(i)) for i in range(600)]


def test_csv_keeps_text_as_text(predict, classify_run, tmp_path):
    risky = ["=1+1", "+86 好", "-好", "@你", "007", "1e5", "3-4", "110101199003070011", "'好"]
    safe = ['很好, "真的"', "", "两\n行", "-1", "3.5"]
    file = write(tmp_path / "in", (json.dumps({"text": text}) for text in risky + safe))
    predict(file, "--output", "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfinput,label,scores.neg")
    rows, records = read_csv(tmp_path / "out.csv"), load(classify_run).predict(risky + safe)
    assert [row["input"] for row in rows] == [f"'{text}" for text in risky] + safe
    assert [(row["label"], float(row["scores.positive"])) for row in rows] == [
        (record["label"], record["scores"]["positive"]) for record in records
    ]


def test_csv_of_raw_and_split_texts(tmp_path):
    run = fit(tmp_path / "run", SAMPLES / "entities_val.txt", task="tag")
    file = write(tmp_path / "in", ['{"text": "去成都"}', '{"tokens": ["去", "成都"]}'])
    last = run / "checkpoints/last.ckpt"
    lit_bert("predict", "--ckpt_path", last, "--data.predict", file, "--output", "out.csv")
    raw, split = read_csv(tmp_path / "out.csv")
    assert json.loads(raw["entities"]) == load(last).predict(["去成都"])[0]["entities"]
    assert (raw["tags"], len(json.loads(split["tags"])), split["input"]) == ("", 2, "去成都")


@pytest.mark.parametrize("way", ["link", "folder", "stdin", "stdout"])
def test_predict_never_writes_to_its_input(predict, tmp_path, monkeypatch, capsys, way):
    file = write(tmp_path / "in.txt", ["很好"])
    (tmp_path / ".link").symlink_to(file)
    source, output = {
        "link": (file, ".link"),
        "folder": (tmp_path, file),
        "stdin": ("-", file),
        "stdout": (file, "-"),
    }[way]
    with file.open("a+") as stream, monkeypatch.context() as patch, pytest.raises(SystemExit):
        if way.startswith("std"):
            patch.setattr(sys, way, stream)
        predict(source, "--output", output)
    assert "is also an input" in capsys.readouterr().err
    assert file.read_text("utf-8") == "很好\n"


def test_a_bad_row_stops_predict_before_any_output(predict, tmp_path, capsys):
    with pytest.raises(SystemExit):
        predict(write(tmp_path / "in", ['{"text": "好"}'] * 2000 + ["{"]))
    out, err = capsys.readouterr()
    assert (out, "line 2001: not valid JSON" in err) == ("", True)


def test_skipped_rows_are_counted(tmp_path, capsys):
    train = write(tmp_path / "train", [*TRAIN.read_text("utf-8").splitlines(), "no label"])
    val = write(tmp_path / "val", ["text\tlabel", "好\tpositive", "还行\tneutral", "坏\t"])
    scores = metrics(fit(tmp_path / "run", train, "--data.val", val, "--data.skip_bad_rows", True))
    counts = ("train/examples", "train/skipped", "val/examples", "val/skipped")
    assert [scores[name] for name in counts] == [320, 1, 1, 2]
    assert "line 3: unknown label 'neutral'" in capsys.readouterr().err


@pytest.mark.parametrize("task", TASK_FILES)
def test_every_task_holds_out_a_split_and_reports_on_it(tmp_path, capsys, task):
    file, total = SAMPLES / TASK_FILES[task], 60 if task in ("classify", "pretrain", "lm") else 20
    lit_bert("inspect", "-c", f"task/{task}", *SMALL, "--data.train", file, "--data.test", file)
    shown = capsys.readouterr().out
    counts = [total - total // 10, total // 10, total]
    assert re.findall(r"examples +(\d+)", shown) == list(map(str, counts))
    assert re.findall(r"in train +(\d+)", shown) == ["0", str(counts[0])]

    run = fit(tmp_path / "run", file, task=task)
    before = metrics(run)
    lit_bert("validate", "--ckpt_path", run / "checkpoints/best.ckpt")
    assert metrics(run) == before


def test_the_split_can_be_sized_or_turned_off(tmp_path):
    quarter = metrics(fit(tmp_path / "a", TRAIN, "--data.val_share", 0.25))
    assert (quarter["train/examples"], quarter["val/examples"]) == (240, 80)
    for name, option in (("b", "--data.val_share"), ("c", "--trainer.limit_val_batches")):
        whole = metrics(fit(tmp_path / name, TRAIN, option, 0))
        assert whole == {"train/steps": 1, "train/examples": 320}


@pytest.mark.parametrize("from_python", [False, True])
def test_a_run_from_before_the_split_existed_resumes_on_all_its_rows(tmp_path, from_python):
    run = fit(tmp_path / "run", TRAIN, "--data.val_share", 0)
    checkpoint = torch.load(last := run / "checkpoints/last.ckpt")
    for options in (
        checkpoint["datamodule_hyper_parameters"],
        checkpoint["lit_bert"]["config"]["data"],
    ):
        del options["val_share"], options["split_seed"]
    torch.save(checkpoint, last)
    if from_python:
        data = ClassifyData(train=TRAIN)
        trainer(run, max_steps=2).fit(Classify(architecture=SHAPE), data, ckpt_path=last)
    else:
        lit_bert("fit", "--ckpt_path", last, "--trainer.max_steps", 2)
    assert metrics(run) == {"train/steps": 2, "train/examples": 320}


def test_a_run_resumes_on_the_same_split(tmp_path):
    saving = ("--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.every_n_train_steps", 2)
    saving += ("--trainer.callbacks.dirpath", "saved", "--trainer.callbacks.filename", "middle")
    whole = fit(tmp_path / "whole", TRAIN, *saving, "--data.split_seed", 5, steps=3)
    shutil.copy("saved/middle.ckpt", "copy.ckpt")
    lit_bert("fit", "--ckpt_path", "copy.ckpt", "--trainer.default_root_dir", "rest")
    torch.testing.assert_close(weights(tmp_path / "rest"), weights(whole), rtol=0, atol=0)
    assert metrics(tmp_path / "rest") == metrics(whole)


def test_the_split_is_fixed_only_where_there_is_one(tmp_path, capsys):
    held = fit(tmp_path / "held", TRAIN) / "checkpoints/last.ckpt"
    with pytest.raises(SystemExit):
        lit_bert("fit", "--ckpt_path", held, "--data.split_seed", 1)
    assert "--data.split_seed cannot change" in capsys.readouterr().err
    run = fit(tmp_path / "run", TRAIN, "--data.val", TRAIN)
    again = ("-c", run / "config.yaml", "--trainer.max_steps", 2)
    lit_bert("fit", "--ckpt_path", run / "checkpoints/last.ckpt", *again)
    assert metrics(run)["train/steps"] == 2


def test_typed_options_reach_the_reader_and_stay_with_their_files(tmp_path):
    train = write(tmp_path / "train", ["a|b", "c|d", '"好|x', "很坏|y"])
    options = ("--data.delimiter", "|", "--data.header", 2, "--data.quoted", "false")
    run = fit(tmp_path / "run", train, *options, "--data.label_column", "d")
    assert metrics(run)["train/examples"] == 2
    last = run / "checkpoints/last.ckpt"
    lit_bert("predict", "--ckpt_path", last, "--data.predict", train, "--output", "out.csv")
    assert [row["input"] for row in read_csv(tmp_path / "out.csv")] == [
        "a|b",
        "c|d",
        '"好|x',
        "很坏|y",
    ]


def test_the_figures_and_the_warnings(pretrain_run, tmp_path, capsys):
    rows = ["好\ta", "好\ta", "好\tb", "\ta", "房间龘龘\ta", "好" * 20 + "\ta"]
    rows += [f"{'很' * n}好\ta" for n in range(1, 6)]
    train = write(tmp_path / "train", ["text\tlabel", *rows])
    val = write(tmp_path / "val", ["text\tlabel", " 好\ta", "房间\tb"])
    options = ("--model.pretrained", pretrain_run, "--data.val", val, "--data.max_length", 7)
    lit_bert("inspect", "-c", "task/classify", "--data.train", train, *options)
    _, on_train, on_val = re.split(r"--data\.\w+\n", capsys.readouterr().out)
    assert on_train.splitlines()[:6] == [
        "examples    11, 1 blank",
        "labels      a 10 (90.9%), b 1 (9.1%)",
        "tokens      min 0, median 3, 90% 6, 95% 20, 99% 20, max 20",
        "truncated   2 (18.2%)",
        "[UNK]       4.26% of the tokens",
        "duplicates  2 (18.2%), 1 with another label",
    ]
    assert "in train    1 (50.0%)" in on_val

    fit(tmp_path / "run", train, *options)
    warnings = re.findall(r"Warning: (.*)", capsys.readouterr().err)
    causes = (
        "blank text",
        "[UNK]",
        "truncated",
        "another label",
        "duplicates",
        "labels are 'a'",
        "training data",
    )
    assert all(cause in warning for cause, warning in zip(causes, warnings, strict=True))


def test_sound_data_gets_no_warning(tmp_path, capsys):
    fit(tmp_path / "run", TRAIN, "--data.val", SAMPLES / "reviews_val.tsv")
    assert "Warning" not in capsys.readouterr().err


def test_inspect_serves_an_input_to_predict(pretrain_run, capsys):
    new = SAMPLES / "reviews_new.txt"
    lit_bert(
        "inspect", "-c", "task/embed", "--model.pretrained", pretrain_run, "--data.predict", new
    )
    assert "--data.predict\nexamples    6\n" in capsys.readouterr().out


@pytest.mark.parametrize("tokenizer", ["wordpiece", "bpe"])
@pytest.mark.parametrize("task", TASK_FILES)
def test_special_tokens_in_the_data_are_text(tmp_path, task, tokenizer):
    text, rows = "a [SEP] b <s> c [MASK] </s> d <|endoftext|> [CLS] <mask>", {}
    for name, each in (("special", text), ("plain", "a b")):
        record = {"text": each, "question": each, "context": each, "answer": "a", "title": each}
        record |= {"words": each.split()} if task == "segment" else {"entities": [[0, 1, "X"]]}
        file = write(tmp_path / name, (json.dumps(record | {"label": y}) for y in "xy"))
        pairs = ["--pretraining.pairs", "none"] * (task == "pretrain")
        lit_bert(
            *("inspect", "-c", f"task/{task}", *SMALL, "--data.train", file, *pairs),
            *("--data.new_tokenizer", tokenizer, "--output", "rows"),
        )
        tokens = [token for row in json_lines(tmp_path / "rows") for token in row["tokens"]]
        rows[name] = [token for token in tokens if re.fullmatch(r"\[\w+\]|<.+>", token)]
    assert rows["special"] == rows["plain"] != []


def test_a_dataset_trains_and_predicts_from_python(tmp_path):
    examples = ClassifyData(train=TRAIN).examples("train")
    records = [{"sentence": each.texts[0], "label": each.label} for each in examples]
    dataset = datasets.Dataset.from_list(records).class_encode_column("label")
    for name, train in (("file", TRAIN), ("dataset", dataset), ("list", records)):
        torch.manual_seed(0)
        data = ClassifyData(train=train)
        trainer(tmp_path / name, max_steps=2).fit(Classify(architecture=SHAPE), data)
        torch.testing.assert_close(weights(tmp_path / name), weights(tmp_path / "file"))
    task = load(tmp_path / "dataset/checkpoints/best.ckpt")
    expected = task.predict([record["sentence"] for record in records])
    assert task.predict(dataset) == task.predict(records) == expected
