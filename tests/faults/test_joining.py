"""Predictions keep the columns that join them back, and users' text stays text in every output."""

import csv
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import lit_bert as library
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from tests.helpers import ARCHITECTURE, SAMPLES, SMALL, json_lines, lit_bert, trainer

TEXTS = ["房间很干净", "快递太慢了", "早餐很好吃", "服务很差", "位置方便"]
IDS = ["007", "A-12", "1e5", "12345678901234567890", "3-4"]
ORDERS = [{"id": key, "text": text, "label": "old"} for key, text in zip(IDS, TEXTS, strict=True)]


def write_csv(path, records):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


def write_json(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_csv(path, **options):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def predict(run, given, output, *options):
    checkpoint = ("--ckpt_path", run / "checkpoints/last.ckpt")
    lit_bert("predict", *checkpoint, "--data.predict", given, "--output", output, *options)
    return output


@pytest.fixture(scope="module")
def model(classify_run):
    return library.load(classify_run / "checkpoints/last.ckpt")


def test_kept_columns_come_first_and_replace_nothing(tmp_path, classify_run, model):
    orders = write_csv(tmp_path / "orders.csv", ORDERS)
    options = ("--data.keep_columns", "all", "--data.batch_size", 2)
    records = json_lines(predict(classify_run, orders, tmp_path / "out.jsonl", *options))
    assert list(records[0]) == ["id", "text", "input_label", "label", "scores"]
    assert [(x["id"], x["text"], x["input_label"]) for x in records] == [
        tuple(order.values()) for order in ORDERS
    ]
    assert [x["label"] for x in records] == [x["label"] for x in model.predict(TEXTS)]


def test_json_values_keep_their_types_and_a_late_field_gets_its_column(tmp_path, classify_run):
    given = [{"n": 1, "text": TEXTS[0]}, {"n": 2.5, "text": TEXTS[1], "meta": {"shop": "甲"}}]
    path, keep = write_json(tmp_path / "in.jsonl", given), ("--data.keep_columns", "[meta,n]")
    records = json_lines(predict(classify_run, path, tmp_path / "out.jsonl", *keep))
    assert [(x["meta"], x["n"]) for x in records] == [(None, 1), ({"shop": "甲"}, 2.5)]
    rows = read_csv(predict(classify_run, path, tmp_path / "out.tsv", *keep), delimiter="\t")
    assert [(x["meta"], x["n"]) for x in rows] == [("", "1"), ('{"shop": "甲"}', "2.5")]


def test_a_misspelt_column_is_refused_before_any_output(tmp_path, classify_run, capsys):
    orders = write_csv(tmp_path / "orders.csv", ORDERS)
    with pytest.raises(SystemExit):
        predict(classify_run, orders, tmp_path / "out.jsonl", "--data.keep_columns", "ID")
    assert "there is no column 'ID'; the input has id, text, label" in capsys.readouterr().err
    assert not (tmp_path / "out.jsonl").exists()


TASKS = {
    "tag": ("entities_train.txt", {"text": "张三在北京"}),
    "segment": ("words_train.txt", {"text": "我们去北京"}),
    "relate": ("relations_val.jsonl", {"text": "远山酒店开在北京"}),
    "span": ("questions_train.jsonl", {"question": "谁来了", "context": "张三来了"}),
    "seq2seq": ("titles_train.tsv", {"source": "今天天气很好"}),
    "rerank": ("pairs_val.tsv", {"query": "谁来了", "document": "张三来了"}),
    "lm": ("corpus.txt", {"text": "今天"}),
    "pretrain": ("corpus.txt", {"text": "今天[MASK]气很好"}),
}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_keeps_columns(tmp_path, task):
    train, fields = TASKS[task]
    options = ("--data.train", SAMPLES / train, "--data.val_share", 0, "--trainer.max_steps", 1)
    lit_bert("fit", "-c", f"task/{task}", *SMALL, *options, "--trainer.default_root_dir", tmp_path)
    given = [
        {"key": key, **{k: v + "。" * n for k, v in fields.items()}} for n, key in enumerate(IDS)
    ]
    path, keep = write_csv(tmp_path / "in.csv", given), ("--data.keep_columns", "key")
    records = json_lines(predict(tmp_path, path, tmp_path / "out.jsonl", *keep))
    assert [record["key"] for record in records] == IDS
    from_python = library.load(tmp_path).predict(pd.DataFrame(given), keep_columns="key")
    assert [record["key"] for record in from_python] == IDS
    sheet = pd.read_excel(predict(tmp_path, path, tmp_path / "out.xlsx", *keep), dtype=str)
    assert sheet["key"].tolist() == IDS


def test_vectors_have_their_columns_in_a_second_file(tmp_path, pretrain_run):
    command = (
        *("predict", "-c", "task/embed", "--model.pretrained", pretrain_run),
        *("--data.predict", write_csv(tmp_path / "in.csv", ORDERS)),
        *("--output", tmp_path / "vectors.npy"),
    )
    lit_bert(*command, "--data.keep_columns", "id")
    assert len(np.load(tmp_path / "vectors.npy")) == len(IDS)
    assert json_lines(tmp_path / "vectors.rows.jsonl") == [{"id": key} for key in IDS]
    lit_bert(*command)
    assert not (tmp_path / "vectors.rows.jsonl").exists()


def test_the_trainer_returns_kept_columns(tmp_path, model):
    data = ClassifyData(predict=pd.DataFrame(ORDERS), keep_columns=["id"], batch_size=2)
    batches = trainer(tmp_path).predict(model, data)
    assert [record["id"] for batch in batches for record in batch] == IDS


def test_a_reader_that_reads_ahead_cannot_mix_the_rows_up(tmp_path, model):
    class Eager(ClassifyData):
        def read(self, source, split):
            return list(super().read(source, split))

    with pytest.raises(UserError, match="cannot tell which row"):
        trainer(tmp_path).predict(model, Eager(predict=ORDERS, keep_columns="id"))


@pytest.mark.parametrize("table", [pd.DataFrame, dict], ids=["DataFrame", "dict"])
def test_predict_reads_the_rows_of_a_table_and_not_its_names(model, table):
    assert model.predict(table({"id": IDS, "text": TEXTS})) == model.predict(TEXTS)
    assert model.predict(table({"text": []})) == []


@pytest.mark.parametrize("table", [pd.DataFrame, dict], ids=["DataFrame", "dict"])
def test_a_table_can_be_trained_on(tmp_path, table):
    data = ClassifyData(train=table({"text": TEXTS, "label": [*"ababa"]}), val_share=0)
    trainer(tmp_path, max_steps=1).fit(task := Classify(architecture=ARCHITECTURE), data)
    assert [example.texts for example in data.examples("train")] == [(text,) for text in TEXTS]
    assert list(task.predict(TEXTS)[0]["scores"]) == ["a", "b"]


def test_predict_reads_the_column_that_the_model_was_trained_on(tmp_path):
    rows = [{"text": "无", "note": x, "label": "ab"[n % 2]} for n, x in enumerate(TEXTS)]
    lit_bert(
        *("fit", "-c", "task/classify", *SMALL, "--data.text_columns", "note"),
        *("--data.train", write_csv(tmp_path / "train.csv", rows), "--trainer.max_steps", 1),
        *("--trainer.default_root_dir", tmp_path / "run"),
    )
    model = library.load(tmp_path / "run")
    assert model.predict(pd.DataFrame(rows)) == model.predict(TEXTS)
    assert model.predict([{"text": text} for text in TEXTS]) == model.predict(TEXTS)
    assert model.predict(rows, text_columns="text") == model.predict(["无"] * len(rows))


def test_max_length_holds_for_one_call(model):
    whole = model.predict(["房间很干净"])
    assert model.predict(["房间很干净"], max_length=4) == model.predict(["房间"]) != whole
    assert model.predict(["房间很干净"]) == whole
    with pytest.raises(UserError, match="takes only 512"):
        model.predict(["房间"], max_length=513)


CONVERTED = [
    *("=1+1", "007", "1-Jan", "Mar 3", "3 March 2021", "$100", "¥1,299", "(5)", "TRUE", "false"),
    *("#N/A", "#DIV/0!", "2024年1月2日", "3月5日", "10:30 PM", "下午3时20分", "１２３", "1 1/2"),
]
LEFT_ALONE = ["好", "May", "3 apples", "true story", "3年没见", "iPhone 15", "42", "#tag", "5a5b"]
NOT_XML = ["a\x1b[31mb", "a\rb", "a\nb", "_x0041_", " padded ", "a\x01b"]


def test_a_csv_guards_whatever_a_spreadsheet_would_convert(tmp_path, classify_run):
    path = write_json(tmp_path / "in.jsonl", [{"text": x} for x in CONVERTED + LEFT_ALONE])
    rows = read_csv(predict(classify_run, path, tmp_path / "out.csv"))
    assert [row["input"] for row in rows] == [f"'{text}" for text in CONVERTED] + LEFT_ALONE


def test_an_output_named_xlsx_is_a_workbook(tmp_path, classify_run):
    path = write_json(tmp_path / "in.jsonl", [{"text": text} for text in CONVERTED])
    sheet = openpyxl.load_workbook(predict(classify_run, path, tmp_path / "out.xlsx")).active
    assert [cell.value for cell in sheet["A"]] == ["input", *CONVERTED]


def test_a_workbook_holds_text_as_text_and_scores_as_numbers(tmp_path, classify_run, model):
    texts = CONVERTED + LEFT_ALONE + NOT_XML
    given = [{"id": 10**17 + n, "note": text, "text": "好"} for n, text in enumerate(texts)]
    keep = ("--data.keep_columns", "id,note", "--data.text_columns", "text")
    path = predict(
        classify_run, write_json(tmp_path / "in.jsonl", given), tmp_path / "o.xlsx", *keep
    )
    header, *rows = openpyxl.load_workbook(path).active.iter_rows()
    scores = model.predict(["好"])[0]["scores"]
    assert [cell.value for cell in header] == [
        *("id", "note", "input", "label"),
        *(f"scores.{label}" for label in scores),
    ]
    assert [unescape(row[1].value) for row in rows] == texts
    assert [row[0].value for row in rows] == [str(each["id"]) for each in given]
    assert {cell.data_type for row in rows for cell in row[:4]} == {"s"}
    assert [cell.value for cell in rows[0][4:]] == pytest.approx(list(scores.values()), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("out.xlsx", "好" * 32_768, "32,767 characters in a cell, as in row 2"),
        ("out.parquet", "好", "predictions go to a .jsonl, .csv, .tsv or .xlsx file"),
        ("out.jsonl.gz", "好", "predictions go to a .jsonl, .csv, .tsv or .xlsx file"),
    ],
    ids=["a long cell", "parquet", "gzip"],
)
def test_an_output_that_would_be_wrong_is_refused(
    tmp_path, classify_run, capsys, name, text, message
):
    with pytest.raises(SystemExit):
        predict(classify_run, write_json(tmp_path / "in.jsonl", [{"text": text}]), tmp_path / name)
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


RAW = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def test_control_characters_never_reach_the_terminal(tmp_path, capsys):
    labels = ["\x1b[31mred", "a\x07\x9bb", "two\nlines", "x\u202ey"]
    rows = [{"text": f"\x1b]0;{n}\x07{n}\x9b", "label": labels[n % 4]} for n in range(12)]
    train, run = write_json(tmp_path / "train.jsonl", rows), tmp_path / "run"
    options = ("-c", "task/classify", *SMALL, "--data.train", train, "--data.new_tokenizer", "bpe")
    lit_bert("inspect", *options)
    lit_bert("fit", *options, "--trainer.max_steps", 1, "--trainer.default_root_dir", run)
    checkpoint = ("--ckpt_path", run / "checkpoints/last.ckpt")
    lit_bert("test", *checkpoint, "--data.test", train)
    with pytest.raises(SystemExit):
        unknown = write_json(tmp_path / "\x1b[2J.jsonl", [{"text": "a", "label": "new"}])
        lit_bert("test", *checkpoint, "--data.test", unknown)
    shown = "".join(capsys.readouterr())
    assert not RAW.search(shown)
    assert shown.count(r"\x1b[31mred") >= 4
    assert "two\nlines" not in shown
    lit_bert("predict", *checkpoint, "--data.predict", train)
    printed = capsys.readouterr().out
    assert not RAW.search(printed)
    assert set(json.loads(printed.split("\n")[0])["scores"]) == set(labels)


@pytest.mark.parametrize("key", ["订单号", " url "])
def test_the_name_of_a_kept_column_shows_which_row_is_the_header(tmp_path, classify_run, key):
    given = [{key: f"A{n}x", "客户留言": text} for n, text in enumerate(TEXTS)]
    path, keep = write_csv(tmp_path / "in.csv", given), ("--data.keep_columns", key.strip())
    records = json_lines(predict(classify_run, path, tmp_path / "out.jsonl", *keep))
    assert [record[key] for record in records] == [row[key] for row in given]


def test_a_column_named_zero_is_kept(model):
    records = model.predict(pd.DataFrame({0: IDS, "text": TEXTS}), keep_columns=0)
    assert [record["0"] for record in records] == IDS
