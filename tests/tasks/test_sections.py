"""A very long text is predicted section by section, with the answers of one pass."""

import pytest
import torch

from lit_bert.tasks import Segment, SpanQA, Tag
from lit_bert.tasks.span import data as span_data
from lit_bert.tasks.span import heads as span_heads
from lit_bert.tasks.tag import paths as tag_paths
from lit_bert.tasks.tag import rows as tag_rows
from tests.helpers import SAMPLES, SHAPE

TEXT = "".join((SAMPLES / "corpus.txt").read_text("utf-8").split())[:900]


@pytest.mark.parametrize(
    ("kind", "options", "file", "item"),
    [
        (Tag, {"head": "crf"}, "entities_train.txt", TEXT),
        (Tag, {"head": "softmax"}, "entities_train.txt", TEXT),
        (Tag, {"head": "pointer", "threshold": 0.9}, "entities_train.txt", TEXT),
        (Segment, {}, "words_train.txt", TEXT),
        (SpanQA, {"unanswerable": True, "null_bias": -99}, "questions_train.jsonl", ("哪里", TEXT)),
    ],
    ids=["crf", "softmax", "pointer", "segment", "span"],
)
def test_sections_change_no_prediction(monkeypatch, kind, options, file, item):
    task = kind(architecture=SHAPE, **options)
    task.prepare(kind.data_class(train=SAMPLES / file, max_length=24, val_share=0))
    for layer in task.head.modules():  # As after training, the tokens outweigh the transitions.
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight)
    passes = []
    task.register_forward_hook(lambda *_: passes.append(1))
    expected = task.predict([item])
    monkeypatch.setattr(tag_rows, "_SECTION", 100)
    monkeypatch.setattr(tag_paths, "_DECODED_AT_ONCE", 2)
    monkeypatch.setattr(span_data, "_SECTION", 200)
    monkeypatch.setattr(span_heads, "_SEARCHED_AT_ONCE", 50)
    (record,) = task.predict([item])
    assert len(passes) > 5
    if kind is SpanQA:
        torch.testing.assert_close(record.pop("score"), expected[0].pop("score"), rtol=1e-3, atol=0)
    if kind is Tag:
        scores = ([x.pop("score") for x in each["entities"]] for each in (record, *expected))
        torch.testing.assert_close(*scores, rtol=1e-3, atol=0)
    assert [record] == expected
    assert all(record.get(key, True) for key in ("entities", "words", "answer"))
