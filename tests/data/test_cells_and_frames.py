"""Lists in cells, tables in memory, and the row that a reader is on."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from lit_bert.data.io.columns import Columns
from lit_bert.data.io.fields import fields_of
from lit_bert.data.io.files import in_memory, patterns_of
from lit_bert.data.io.labelled import stream_examples
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import read_records
from lit_bert.data.io.source import BadRow, Source
from lit_bert.errors import UserError

NAMES = [f'it\'s "name" {number}\t北京' for number in range(12)]


@pytest.mark.parametrize("write", [str, repr])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (NAMES, NAMES),
        (np.array(NAMES), NAMES),
        (np.array(NAMES, object), NAMES),
        (list(np.array(["a", "b"])), ["a", "b"]),
        (list(np.array([1, -2])), [1, -2]),
        (list(np.array([True, False])), [True, False]),
        (np.array([0, 1] * 50, np.int32), [0, 1] * 50),
        (np.array([0.0, 1.0]), ["0.0", "1.0"]),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (np.array([[1], [2, 3]], object), [[1], [2, 3]]),
        (np.array([{"a": None}, {"a": True}]), [{"a": None}, {"a": True}]),
        (np.array([], str), []),
        ({"text": np.array(["a"], object), "at": (1,)}, {"text": ["a"], "at": [1]}),
        ({"a"}, ["a"]),
        (set(), []),
        ({}, {}),
        ([float("nan"), 1.5], [None, "1.5"]),
    ],
)
def test_a_cell_is_parsed_as_python_or_numpy_writes_it(write, value, expected):
    assert parse_literal(write(value)) == expected


@pytest.mark.parametrize(
    "cell", ["a", "", "(1)", "(0, 5]", "[笑]", "[a b]", "[1] and", "['a'", "[1-2]", "[...]", "[,]"]
)
def test_other_text_is_not_a_literal(cell):
    assert parse_literal(cell) is None


def test_a_shortened_or_endlessly_nested_list_is_a_bad_row():
    with pytest.raises(BadRow, match="NumPy shortened"):
        parse_literal(str(np.zeros(2000, int)))
    with pytest.raises(BadRow, match="levels deep"):
        parse_literal("(" * 5000)


def test_a_dataframe_gives_plain_records():
    frame = pd.DataFrame(
        {
            0: pd.array(["a", pd.NA], "string"),
            "features": [np.array([1, 2]), None],
            "class": pd.Categorical(["x", None]),
            "whole": [1, None],
            "score": np.array([0.1, np.nan], np.float32),
        },
        index=["z", "z"],
    )
    first = {"0": "a", "features": [1, 2], "class": "x", "whole": 1, "score": 0.1}
    for table in (frame, dict(frame.items())):
        assert in_memory(table)
        assert patterns_of(table, "--data.train") == []
        records = [record for _, record in read_records(Source(table))]
        assert json.dumps(records) == json.dumps([first, dict.fromkeys(first)])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"text": "a"}, "single record in a list"),
        ({"text": ["a"], "label": ("x", "y")}, "'text' has 1, 'label' has 2"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "2 columns named 'text'"),
    ],
)
def test_what_is_not_a_table_is_refused(table, message):
    with pytest.raises(UserError, match=message):
        patterns_of(table, "--data.train")
    with pytest.raises(UserError, match=message):
        Source(table)


@dataclass
class Note:
    text: str


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        (
            "a.jsonl",
            '{"text": "a", "at": {"x": [1.5]}}\n{"text": "b", "at": 2}\n',
            [{"text": "a", "at": {"x": [1.5]}}, {"text": "b", "at": 2}],
        ),
        ("a.csv", ",text\n007,a\n008,b\n", [{"1": "007", "text": "a"}, {"1": "008", "text": "b"}]),
        ("a.tsv", "a\nb\n", [{"1": "a"}, {"1": "b"}]),
        ("a.txt", "a\nb\n", [None, None]),
    ],
)
def test_the_current_row_is_that_of_each_example(tmp_path, name, content, rows):
    (tmp_path / name).write_text(content)
    source = Source(tmp_path / name)
    assert [source.current_row for _ in stream_examples(source, Columns(), (), False)] == rows
    assert [source.current_row for _ in fields_of(Note).read(source, False)] == rows


def test_sampling_a_column_does_not_move_the_current_row():
    records = [{"text": text, "label": [0, 1]} for text in "abc"]
    source = Source(records)
    assert [source.current_row for _ in stream_examples(source, Columns(), (), True)] == records
