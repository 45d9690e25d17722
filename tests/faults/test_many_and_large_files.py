"""Inputs at the size limit, thousands of files, and files in which every row is bad."""

import json

import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData, PretrainData, Seq2SeqData, SpanData, TagData
from tests.helpers import ARCHITECTURE, SMALL, lit_bert

LIMIT = 10_000_000


def read(tmp_path, content, kind=ClassifyData, split="train", name="data", **options):
    (tmp_path / name).write_text(content, "utf-8", newline="")
    return kind(**{split: tmp_path / name}, **options).examples(split)


def padded(form, size):
    return form.replace("~", "a" * (size - len(form) + 1))


@pytest.mark.parametrize(
    ("name", "before", "record"),
    [
        ("a.txt", "", "~"),
        ("a.csv", "id,text\n", '1,"b\n~"'),
        ("a.jsonl", '{"text": "b"}\n', '{"text": "~"}'),
    ],
)
def test_a_record_one_character_over_the_limit_is_refused(tmp_path, name, before, record):
    with pytest.raises(UserError, match="over 10,000,000 characters"):
        read(tmp_path, before + padded(record, LIMIT + 1) + "\n", split="predict", name=name)


def test_a_quoted_record_at_the_limit_is_read(tmp_path):
    content = "id,text\n" + padded('1,"b\n~"', LIMIT) + "\r\n"
    assert len(read(tmp_path, content, split="predict", name="a.csv", quoted=True)) == 1


def test_the_limit_counts_the_nested_texts_of_a_record_in_memory():
    with pytest.raises(UserError, match="over 10,000,000 characters"):
        TagData(predict=[{"tokens": ["a" * LIMIT, "b"]}]).examples("predict")


@pytest.mark.parametrize(
    ("task", "content"),
    [
        ("classify", "text,label\n房间很干净，服务也很热情 {},好\n早餐不好吃，位置也不方便,差\n"),
        ("seq2seq", "Title {}\n\n房间很干净\t干净\n早餐不好吃\t难吃\n"),
        ("tag", "北 B-LOC\n京 I-LOC\n{} O\n"),
        ("pretrain", "id,text\n{},房间很干净。服务也很热情。\n"),
    ],
    ids=lambda value: value if value.isascii() else "",
)
def test_many_files_do_not_print_as_many_lines(tmp_path, capsys, task, content):
    for number in range(60):
        (tmp_path / f"{number}.txt").write_text(content.format(number), "utf-8")
    lit_bert("inspect", "-c", f"task/{task}", *SMALL, "--data.train", tmp_path)
    said = [line for line in capsys.readouterr().err.splitlines() if str(tmp_path) in line]
    assert len(said) <= 8
    assert "Likewise 56 more." in said[-1]


def test_a_file_that_is_read_differently_is_still_named(tmp_path, capsys):
    for number in range(10, 40):
        header = "review" if number == 30 else "text"
        (tmp_path / f"{number}.csv").write_text(f"{header},label\nnice {number},a\ndull,b\n")
    lit_bert("inspect", "-c", "task/classify", *SMALL, "--data.train", tmp_path)
    said = capsys.readouterr().err
    assert "30.csv: 2 rows, text in 'review'" in said
    assert "29.csv" not in said


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    ("kind", "record"),
    [
        (ClassifyData, {"text": "a", "label": {"x": 1}}),
        (Seq2SeqData, {"source": "a", "target": ""}),
        (TagData, {"text": "a", "entities": [[3, 9, "X"]]}),
        (SpanData, {"asked": "who", "about": "him"}),
        (PretrainData, {"body": "a"}),
    ],
)
def test_where_every_row_is_bad_the_message_is_about_the_layout(tmp_path, kind, record, skip):
    with pytest.raises(UserError, match=r"line 1: .*layout") as raised:
        read(tmp_path, f"{json.dumps(record)}\n" * 3, kind, skip_bad_rows=skip)
    assert "skip" not in str(raised.value).replace(str(tmp_path), "")


def test_skipping_is_advised_only_if_it_would_leave_rows(tmp_path):
    def fit(*labels):
        data = ClassifyData(
            train=[{"text": "a", "label": "x"}, {"text": "b", "label": "y"}],
            val=[{"text": "c", "label": label} for label in labels],
        )
        Classify(architecture=ARCHITECTURE).prepare(data, "fit")

    with pytest.raises(UserError, match=r"line 2: the label is empty \(--data\.skip_bad_rows"):
        read(tmp_path, "text,label\na,\nb,\nc,x\n")
    with pytest.raises(UserError, match=r"unknown label '1'.*skip_bad_rows"):
        fit("1", "x")
    with pytest.raises(UserError, match=r"unknown label '1'.*Every row is bad[^(]*$"):
        fit("1", "2")


def test_pretraining_reads_one_review_a_line(tmp_path, capsys):
    reviews = [f"第{number}间房很干净，服务也很热情。" for number in range(30)]
    (tmp_path / "corpus.txt").write_text("\n".join(["", *reviews, "", ""]), "utf-8")
    run = tmp_path / "run"
    options = ["--data.train", tmp_path / "corpus.txt", "--trainer.default_root_dir", run]
    variant = ["-c", "task/pretrain", "-c", "variant/bert_wwm"]
    lit_bert("fit", *variant, *SMALL, *options, "--trainer.max_epochs", 1)
    assert "one document per line" in capsys.readouterr().err
    assert (run / "checkpoints/best.ckpt").is_file()
    without_pairs = PretrainData(train=tmp_path / "corpus.txt", pretraining={"pairs": "none"})
    assert without_pairs.examples("train") == [reviews]
