"""Questions as pandas, NumPy and Label Studio save them."""

import json

import numpy as np
import pandas as pd
import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import SpanData

CONTEXT = "杭州下雨了，我们还是去了杭州。杭州很美。"
ASKED = {"question": "去了哪里", "context": CONTEXT}
REGION = {"start": 12, "end": 14, "text": "杭州", "labels": ["Answer"]}


def answers(data, **options):
    return [(x.answers, x.span) for x in SpanData(train=data, **options).examples("train")]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(
    "make",
    [
        lambda texts, starts: {"answers": {"text": texts, "answer_start": starts}},
        lambda texts, starts: {
            "answers": {"text": np.array(texts, object), "answer_start": np.array(starts, "int32")}
        },
        lambda texts, starts: {
            "answers": [{"answer_start": a, "text": t} for t, a in zip(texts, starts, strict=True)]
        },
        lambda texts, starts: {"answers.text": np.array(texts), "answers.answer_start": starts},
    ],
    ids=["dict", "arrays", "list", "columns"],
)
def test_answers_in_a_cell(tmp_path, name, make):
    frame = pd.DataFrame([ASKED | make(["杭州", "了杭州"], [12, 11]), ASKED | make([], [])])
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(tmp_path / name)
    assert answers(tmp_path / name) == [(("杭州", "了杭州"), (12, 14)), ((), None)]


def test_an_answer_in_brackets_is_text_and_a_cut_cell_is_refused():
    assert answers([{"question": "Which?", "context": "See [1].", "answer": "[1]"}]) == [
        (("[1]",), (4, 7))
    ]
    with pytest.raises(UserError, match=r"row 1: .* not a whole one"):
        answers([ASKED | {"answers": "{'text': ['杭"}])


@pytest.mark.parametrize("form", ["full", "min", "csv"])
def test_label_studio(tmp_path, form):
    data, path = {"text": CONTEXT, "question": "去了哪里"}, tmp_path / "export"
    tasks = [
        {"id": 5, "data": data, "annotations": [{"result": [{"value": REGION}]}]},
        {"id": 6, "data": data, "annotations": [{"result": []}]},
        {"id": 7, "data": data, "annotations": []},
    ]
    flat = [
        {"id": 5, **data, "answer": [REGION], "annotation_id": 1},
        {"id": 6, **data, "annotation_id": 2},
        {"id": 7, **data, "annotation_id": None},
    ]
    path.write_text(json.dumps(tasks if form == "full" else flat))
    if form == "csv":
        pd.DataFrame([flat[0] | {"answer": json.dumps([REGION])}, *flat[1:]]).to_csv(path)
    assert answers(path) == [(("杭州",), (12, 14)), ((), None)]
    assert answers(path, layout="label_studio") == answers(path)
    asked = SpanData(predict=path).examples("predict")
    assert [(str(x.id), x.context) for x in asked] == [(each, CONTEXT) for each in "567"]


@pytest.mark.parametrize("field", ["predictions", "annotations"])
def test_a_record_with_its_own_question_is_not_label_studios(field):
    record = ASKED | {"answer": "杭州", "answer_start": 12, "data": {"source": "blog"}, field: []}
    assert answers([record]) == [(("杭州",), (12, 14))]


@pytest.mark.parametrize(("encoding", "size"), [("utf-16-le", 2), ("utf-8", 1)])
def test_a_start_in_other_units_finds_the_right_occurrence(encoding, size):
    before = "😀😀😀😀去了"
    record = {"question": "去哪", "context": before + "杭州，杭州很美", "answer": "杭州"}
    start = len(before.encode(encoding)) // size
    assert answers([record | {"answer_start": start}]) == [(("杭州",), (6, 8))]


def test_a_flattened_answer_keeps_its_text_in_a_column_named_text(tmp_path):
    pd.DataFrame([ASKED | {"text": "杭州", "answer_start": 12}]).to_csv(tmp_path / "a.csv")
    assert answers(tmp_path / "a.csv") == [(("杭州",), (12, 14))]
