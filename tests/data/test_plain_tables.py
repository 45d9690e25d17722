"""Plain tables that resemble another layout are read as they are, and without a warning."""

import csv

import pytest

from lit_bert.data.io.source import Source
from lit_bert.tasks import ClassifyData


def write(path, rows, delimiter=","):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def labelled(*labels, text="a long and quiet stay in room {} by the sea"):
    return [(text.format(i), labels[i % len(labels)]) for i in range(24)]


@pytest.fixture(autouse=True)
def no_warnings(monkeypatch):
    monkeypatch.setattr(Source, "warn", lambda _, message: pytest.fail(message))


def read(path):
    return [(*each.texts, each.label) for each in ClassifyData(train=path).examples("train")]


@pytest.mark.parametrize(
    ("rows", "delimiter"),
    [
        (labelled("bug", "question", text="std::map fails at line {}"), ","),
        (labelled("Topic::Games", "Topic::Office"), ","),
        (labelled("(0,10)", "(10,20)", "(20,30)"), "\t"),
        (labelled("[0-10]", "[10-20]", "[20,+]"), "\t"),
        (labelled("__label__very good", "__label__very bad"), "\t"),
    ],
    ids=range(5),
)
def test_marks_in_cells_are_kept(tmp_path, rows, delimiter):
    assert read(write(tmp_path / "a.txt", rows, delimiter)) == rows


def test_a_count_of_comments_does_not_make_an_export_of_doccano(tmp_path):
    rows = labelled("FOOD#PRICE", "FOOD#TASTE", "WINE#PRICE")
    cells = [(i, text, i * i, label) for i, (text, label) in enumerate(rows)]
    assert read(write(tmp_path / "a.csv", [("id", "text", "comments", "label"), *cells])) == rows


def test_parts_of_a_table_of_scores_in_several_folders(tmp_path):
    rows = labelled(*(f"{i / 7:.2f}" for i in range(24)))
    for year in ("2023", "2024"):
        write(tmp_path / year / "part.txt", rows)
    assert read(tmp_path) == rows * 2


def test_a_column_of_notes_is_neither_a_total_nor_a_label(tmp_path):
    rows = labelled(*"1000012")
    cells = [(*row, "overall" if row[1] == "2" else "food") for row in rows]
    assert read(write(tmp_path / "a.csv", [("text", "label", "aspect"), *cells])) == rows
    rows = labelled(*"01")
    cells = [(*row, i % 3 == 0) for i, row in enumerate(rows)]
    assert read(write(tmp_path / "b.csv", [("text", "label", "verified"), *cells])) == rows


def test_a_file_with_named_columns_is_read_through_only_once(tmp_path, monkeypatch):
    rows = [(i * i, f"a stay in room {i}", i % 2, "web") for i in range(9000)]
    path = write(tmp_path / "a.csv", [("row", "text", "label", "site"), *rows])
    seen = []
    monkeypatch.setattr(Source, "set_row", lambda _, row, header=None: seen.append(row))
    assert len(read(path)) == len(rows)
    assert len(seen) < 1.5 * len(rows)
