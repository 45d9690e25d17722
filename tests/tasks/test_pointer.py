"""The pointer heads of tagging: overlapping entities, windows, and the commands."""

import json
import random

import lightning
import pytest
import torch

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.model.pointer import Pair
from lit_bert.tasks import Segment, SegmentData, Tag, TagData
from lit_bert.tasks.tag import metrics as entity_metrics
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.pointer_rows import PointerRows
from lit_bert.tasks.tag.schemes import Scheme
from lit_bert.training.optim import _learning_rates
from tests.data.test_pretraining import numbered_corpus
from tests.helpers import SAMPLES, SHAPE, SMALL, json_lines, lit_bert, metrics
from tests.tasks.test_tagging import spec_of
from tests.tasks.test_training import fit

VAL = SAMPLES / "nested_val.jsonl"
# Nested, crossing, and one span with two types.
TANGLED = {
    "text": "南京市长江大桥",
    "entities": [[0, 3, "A"], [0, 3, "B"], [0, 7, "C"], [2, 4, "D"]],
}


def write(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def spans_in(record):
    return [[each["start"], each["end"], each["type"]] for each in record["entities"]]


@pytest.mark.parametrize("head", ["pointer", "efficient_pointer"])
def test_it_learns_spans_however_they_overlap(tmp_path, head):
    tangled, run = write(tmp_path / "tangled.jsonl", [TANGLED]), tmp_path / "run"
    train = write(tmp_path / "train.jsonl", (json_lines(VAL)[:6] + [TANGLED] * 2) * 60)
    lit_bert(
        *("fit", "-c", "task/tag", "-c", f"head/{head}", *SMALL, "--model.dropout=0"),
        *("--data.train", train, "--data.val", train, "--trainer.limit_val_batches=1"),
        *("--data.batch_size=8", "--model.lr=5e-3", "--model.head_lr=1e-2"),
        *("--trainer.max_epochs=1", "--trainer.default_root_dir", run),
    )
    assert metrics(run)["val/f1"] == metrics(run)["val/inner_recall"] == 1
    [record, empty] = load(run).predict([TANGLED["text"], ""])
    assert sorted(spans_in(record)) == TANGLED["entities"]
    assert empty == {"entities": []}

    # Two of the four entities score over this threshold.
    found = [x["score"] for x in record["entities"]]
    lit_bert(
        *("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.test", tangled),
        *("--model.threshold", sum(sorted(found)[1:3]) / 2),
    )
    assert (metrics(run)["test/precision"], metrics(run)["test/recall"]) == (1, 0.5)


@pytest.fixture(scope="module")
def numbered():
    corpus, tokenizer = numbered_corpus([[61]])
    return tokenizer.decode(corpus.tokens.tolist()), corpus.tokens.tolist(), tokenizer


@pytest.mark.parametrize("max_length", [3, 8, 14, 128])
@pytest.mark.parametrize("training", [True, False])
def test_each_span_is_in_a_window_or_is_counted(numbered, caplog, max_length, training):
    (text, ids, tokenizer), draw = numbered, random.Random(0)
    starts = draw.choices(range(61), k=80)
    gold = {(at, min(61, at + draw.randint(1, 14)), draw.choice("XY")) for at in starts}
    spec = spec_of(tokenizer, Scheme.of("XY", "BI"), max_length, True)
    rows = PointerRows([Tagged(text, sorted(gold))], spec, training)
    batch = rows.collate(rows, range(len(rows)))
    assert batch.packed.max_len <= max_length
    by_window = batch.packed.ids[batch.target_positions].split(batch.unit_counts)
    held = {
        (ids.index(by_window[row][first]), ids.index(by_window[row][last]) + 1, "XY"[kind])
        for row, kind, first, last in batch.spans.tolist()
    }
    room = max_length - 2
    longest = room if training else room // 4 + 1
    assert {span for span in gold if span[1] - span[0] <= longest} <= held <= gold
    assert (f" {len(gold - held)} spans lie in no window" in caplog.text) == (held != gold)


def test_a_span_that_two_windows_find_is_given_once(monkeypatch):
    task = Tag(architecture=SHAPE, head="pointer")
    task.prepare(TagData(train=VAL, val_share=0, max_length=14))

    def short_spans(hidden, lengths, **_):
        sizes = range(3)
        return [[Pair(0, a, a + x, 1.0) for x in sizes for a in range(n - x)] for n in lengths]

    monkeypatch.setattr(task.head.pointer, "decode", short_spans)
    [record] = task.predict([" " + "去 " * 50])
    units = [(a, b) for a in range(50) for b in (a + 2, a + 1, a) if b < 50]
    assert spans_in(record) == [[2 * a + 1, 2 * b + 2, "CITY"] for a, b in units]


def test_the_spans_that_a_head_cannot_hold_are_reported(tmp_path, caplog):
    file = write(tmp_path / "train.jsonl", [TANGLED])
    Tag(architecture=SHAPE).prepare(TagData(train=file, val_share=0))
    assert "3 spans overlap others" in caplog.text and "-c head/pointer" in caplog.text
    caplog.clear()
    task = Tag(architecture=SHAPE, head="pointer")
    english = {"text": "New York City", "entities": [[0, 8, "A"], [0, 13, "A"]]}
    task.prepare(TagData(train=write(file, [english]), val_share=0))
    assert "Warning" not in caplog.text
    english["entities"].append([0, 6, "A"])
    task.prepare(TagData(test=write(file, [english])), "test")
    assert "1 spans start or end inside a word" in caplog.text


def test_recall_on_inner_entities():
    gold = [(0, 6, "A"), (0, 6, "B"), (0, 2, "C"), (4, 6, "C"), (1, 2, "D"), (5, 8, "A")]
    scores = entity_metrics.entities([("", [(0, 6, "A"), (0, 2, "C"), (4, 6, "D")], gold)])
    assert scores["inner_recall"] == 1 / 3
    assert "inner_recall" not in entity_metrics.entities([("", [], [gold[0], gold[1], gold[-1]])])


def test_the_head_has_its_own_learning_rate_unless_one_is_given():
    for given in (None, 0.25):
        task = Tag(architecture=SHAPE, head="pointer", head_lr=given)
        task.prepare(TagData(train=VAL, val_share=0))
        _, lr = _learning_rates(task)("head.pointer.query_key.weight")
        assert lr == (given or task.head.default_lr)


def test_resuming_and_accumulation_change_nothing(tmp_path):
    def parts(batch_size, dropout=None):
        lightning.seed_everything(3, verbose=False)
        data = TagData(train=VAL, val_share=0, batch_size=batch_size, max_length=12)
        task = Tag(architecture=SHAPE, head="pointer", dropout=dropout)
        return {"model": task, "datamodule": data}

    fit(tmp_path / "whole", whole := parts(8), saving=True, max_steps=3)
    fit(tmp_path / "rest", rest := parts(8), tmp_path / "whole/1.ckpt", max_steps=3)
    states = (each["model"].state_dict() for each in (whole, rest))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    one = fit(tmp_path / "one", parts(8, 0), max_steps=1)
    two = fit(tmp_path / "two", parts(4, 0), max_steps=1, accumulate_grad_batches=2)
    torch.testing.assert_close(one.grads, two.grads)


def test_inspect_repeats_a_row_for_the_spans_that_overlap(tmp_path, capsys):
    file = write(tmp_path / "train.jsonl", [TANGLED])
    lit_bert("inspect", "-c", "task/tag", "-c", "head/pointer", *SMALL, "--data.train", file)
    assert capsys.readouterr().out.splitlines()[1:5] == [
        "[CLS] ⟦南 京 市 长 江 大 桥 → C⟧ [SEP]",
        "[CLS] ⟦南 京 市 → A⟧ 长 江 大 桥 [SEP]",
        "[CLS] ⟦南 京 市 → B⟧ 长 江 大 桥 [SEP]",
        "[CLS] 南 京 ⟦市 长 → D⟧ 江 大 桥 [SEP]",
    ]


@pytest.mark.parametrize("head", ["pointer", "efficient_pointer"])
def test_a_new_head_takes_every_span_for_unlikely(head):
    task = Tag(architecture=SHAPE, head=head)
    task.prepare(TagData(train=VAL, val_share=0))
    [record] = task.predict(["去南京大学"], threshold=1e-6)
    logits = torch.tensor([each["score"] for each in record["entities"]]).logit()
    assert len(logits) == 8 * 5
    assert logits.tolist() == pytest.approx([-6] * len(logits), abs=2)


def test_a_bf16_model_learns_and_predicts():
    task, data = Tag(architecture=SHAPE, head="efficient_pointer"), TagData(train=VAL, val_share=0)
    task.prepare(data)
    task.to(torch.bfloat16)
    batch = next(iter(data.train_dataloader()))
    task.losses(task(batch), batch)["loss"].total.backward()
    assert all(x.grad.isfinite().all() for x in task.parameters())
    assert task.predict(["去南京大学"], threshold=1e-4)[0]["entities"]


def test_segmentation_refuses_a_pointer():
    with pytest.raises(UserError, match="words do not overlap"):
        data = SegmentData(train=SAMPLES / "words_val.txt")
        Segment(architecture=SHAPE, head="pointer").prepare(data)


@pytest.mark.parametrize(
    ("key", "spans", "options"),
    [
        ("entity_mentions", [{"start": 1, "end": 3, "entity_type": "X", "text": "IL-2 gene"}], {}),
        ("entities", [{"start": 1, "end": 2, "type": "X", "text": "IL-2 gene"}], {}),
        ("entities", [{"start": 1, "end": 3, "type": "X"}], {}),
        ("ner", [[1, 2, "X"]], {"ends": "inclusive"}),
    ],
)
def test_spans_may_count_tokens(tmp_path, key, spans, options):
    records = [{"tokens": ["none"], key: []}, {"tokens": ["The", "IL-2", "gene", "."], key: spans}]
    data = TagData(train=write(tmp_path / "in.jsonl", records), **options)
    found = [[(x.text[a:b], kind) for a, b, kind in x.spans] for x in data.examples("train")]
    assert found == [[], [("IL-2 gene", "X")]]


@pytest.mark.parametrize(
    "span", [[1, 1, "X"], [0, 3, "X"], {"start": 0, "end": 1, "type": "X", "text": "gene"}]
)
def test_a_span_that_does_not_fit_its_tokens_is_refused(tmp_path, span):
    file = write(tmp_path / "in.jsonl", [{"tokens": ["The", "gene"], "entities": [span]}])
    with pytest.raises(UserError, match=r"line 1.*does not select.*--data.ends"):
        TagData(train=file).examples("train")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [({}, "Al met"), ({"layout": "word_spans"}, "Al met"), ({"text_column": "text"}, "Al")],
)
def test_offsets_beside_both_a_text_and_tokens_are_in_doubt(caplog, options, wanted):
    record = {"text": "Al met Bo", "tokens": ["Al", "met", "Bo"], "entities": [[0, 2, "X"]]}
    [example] = TagData(train=[record], **options).load("train")
    assert [example.text[start:end] for start, end, _ in example.spans] == [wanted]
    assert ("has both a text and tokens" in caplog.text) == (not options)
