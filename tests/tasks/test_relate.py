"""GPLinker's loss and decoding, its windows and scores, and a run through the commands."""

import csv
import json
from functools import partial
from itertools import product

import pytest
import torch
from bert4torch.layers import EfficientGlobalPointer, GlobalPointer
from bert4torch.losses import MultilabelCategoricalCrossentropy

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.export.answers import check_answers
from lit_bert.tasks import Relate, RelateData
from lit_bert.tasks.relate import rows
from tests.export.exports import export
from tests.helpers import SAMPLES, SHAPE, SMALL, json_lines, lit_bert, metrics, weights
from tests.report.pages import marked, report, text
from tests.tasks.relations import gold_triples

TRAIN, VAL = SAMPLES / "relations_train.jsonl", SAMPLES / "relations_val.jsonl"
POINTERS = {"entity_spans": "entities", "start_links": "start_links", "end_links": "end_links"}


def strings(record):
    return [
        (x["subject"]["text"], x["predicate"], x["object"]["text"]) for x in record["relations"]
    ]


def random_task(file=VAL, data_options=(), **options):
    """Its links start at 0, so that it finds triples."""
    torch.manual_seed(0)
    task = Relate(architecture=SHAPE | {"positions": 64}, **options)
    task.prepare(data := RelateData(train=file, val=file, batch_size=5, **dict(data_options)))
    for parameter in task.head.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    return task.eval(), next(iter(data.val_dataloader()))


def bert4torch_scores(ours, vectors):
    kind = GlobalPointer if ours.type_bias is None else EfficientGlobalPointer
    theirs = kind(vectors.shape[1], ours.types, 64, RoPE=ours.rotary, tril_mask=ours.rotary)
    for parameter, own in zip(theirs.parameters(), ours.parameters(), strict=True):
        parameter.data = own.data
    return theirs(vectors[None])[0]


@pytest.mark.parametrize("efficient", [True, False])
@torch.no_grad()
def test_the_loss_and_the_triples_are_those_of_gplinker_on_bert4torchs_scores(efficient):
    task, batch = random_task(efficient=efficient)
    task.head.most_triples = 10**6
    vectors, loss, threshold = task(batch), 0, 0.6
    found = task.head.decode(vectors, batch.unit_counts, threshold)
    for row, own in enumerate(vectors.split(batch.unit_counts)):
        scores = [bert4torch_scores(getattr(task.head, name), own) for name in POINTERS]
        for logits, name in zip(scores, POINTERS.values(), strict=True):
            gold, marks = getattr(batch, name), torch.zeros_like(logits)
            marks[tuple(gold[gold[:, 0] == row, 1:].T)] = 1
            mean = MultilabelCategoricalCrossentropy()(logits.flatten(1), marks.flatten(1))
            loss += mean * len(logits)
        spans, starts, ends = (x.numpy() for x in scores)
        subjects, objects = (list(zip(*(x > threshold).nonzero(), strict=True)) for x in spans)
        wanted = {
            ((a, b), p, (c, d)): min(spans[0, a, b], spans[1, c, d], starts[p, a, c], ends[p, b, d])
            for (a, b), p, (c, d) in product(subjects, range(len(starts)), objects)
            if starts[p, a, c] > threshold and ends[p, b, d] > threshold
        }
        assert {x[:3]: logit for x, logit in found[row]} == pytest.approx(wanted, abs=1e-4)
    assert sum(map(len, found)) > 20
    terms = task.losses(vectors, batch)
    torch.testing.assert_close(terms["entity_loss"].total + terms["link_loss"].total, loss)


@pytest.mark.parametrize("efficient", [True, False])
def test_a_new_head_finds_nothing_and_a_random_one_a_bounded_number(efficient):
    task = Relate(architecture=SHAPE, efficient=efficient)
    task.prepare(RelateData(train=VAL, val_share=0))
    long = json_lines(VAL)[0]["text"] * 12
    assert task.predict([long, "", " "]) == [{"relations": []}] * 3
    task, _ = random_task(efficient=efficient, threshold=1e-3)
    vectors = torch.randn(250, task.width)
    assert [len(x) for x in task.head.decode(vectors, [250], task.lowest_logit)] == [512]


def test_gold_triples_survive_windows_and_those_that_cannot_count_as_missed(caplog):
    gap = " and so on" * 20
    story = f" 🙂 Ida left New York{gap}. Bo Ek left Lima for Lima Hill{gap}. Ida left New York."
    found = [("Ida", "left", "New York"), ("Bo Ek", "left", "Lima"), ("Bo Ek", "for", "Lima Hill")]
    found += [("Bo Ek", "left", "Lima Hill"), ("Lima Hill", "for", "Lima Hill")]
    lost = [("Ida", "left", "Oslo"), ("Ida", "for", "Bo Ek")]
    train = [{"text": story, "triple_list": found + lost}]
    val = [{"text": story, "triple_list": [*found, *lost, ("Ida", "met", "Ida")]}]
    (record,), scores = gold_triples(train, val, max_length=30)
    assert sorted(strings(record)) == sorted(found)
    assert scores == {"precision": 1, "recall": 5 / 8, "f1": 10 / 13}
    by_predicate = {x["label"]: (x["recall"], x["support"]) for x in scores.tables["classes"]}
    assert by_predicate == {"for": (2 / 3, 3), "left": (3 / 4, 4), "met": (0, 1)}
    first = record["relations"][0]
    assert first["subject"] == {"text": "Ida", "start": 3, "end": 6}
    assert first["object"] == {"text": "New York", "start": 12, "end": 20}
    for warning in (
        "train: 1 of 7 triples have a string that is not in their text, so they cannot be learned. "
        "The first: ('Ida', 'left', 'Oslo') in --data.train, row 1.",
        "val: 1 of 8 triples fit in no window (--data.max_length), so they count as missed.",
        "val: 1 of 8 triples have a predicate that the model lacks",
    ):
        assert warning in caplog.text


def test_with_offsets_only_the_marked_mention_is_right():
    spans = enumerate([(0, 3, "PER"), (9, 13, "LOC"), (15, 18, "PER"), (24, 28, "LOC")])
    entities = [{"id": n, "start": a, "end": b, "type": kind} for n, (a, b, kind) in spans]

    def example(*links):
        relations = [{"from_id": a, "to_id": b, "type": "left"} for a, b in links]
        return [
            {"text": "Ida left Oslo. Ida left Oslo.", "entities": entities}
            | {"relations": relations}
        ]

    (record,), scores = gold_triples(example((0, 1), (2, 3)))
    places = [(x["subject"]["start"], x["object"]["start"]) for x in record["relations"]]
    assert places == [(0, 9), (15, 24)] and scores["f1"] == scores["type_accuracy"] == 1
    other = RelateData(val=example((0, 1), (0, 3))).load("val")
    assert Relate().score([record], other)["f1"] == 0.5


def test_the_cards_code_decodes_a_plain_head_that_learned_from_offsets(tmp_path):
    """The head is random, so it fills each window's limits."""
    entities = [{"id": n, "start": n, "end": n + 1, "type": "AB"[n]} for n in (0, 1)]
    links = [{"from_id": n, "to_id": 1 - n, "type": "xy"[n]} for n in (0, 1)]
    train = [{"text": x["text"], "entities": entities, "relations": links} for x in json_lines(VAL)]
    task, _ = random_task(train, {"max_length": 24, "ends": "exclusive"}, efficient=False)
    task.save_folder(tmp_path / "model")
    export(tmp_path / "model", "--format", "hf", "--output", tmp_path / "out")
    # Among hundreds of scores, rounding would decide which is the last to be kept.
    task.head.most_entities, task.head.most_triples = 30, 8
    assert len(task.predict([train[0]["text"]])[0]["relations"]) == 8
    check = check_answers(task, tmp_path / "out", with_onnx=False)
    assert (check.inputs, check.different) == (8, 0)


def fit(folder, *options):
    data = "--data.train", TRAIN, "--data.val", VAL, "--trainer.default_root_dir", folder
    lit_bert("fit", "-c", "task/relate", *SMALL, *data, *options)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rates = "--model.lr", 5e-3, "--model.head_lr", 5e-3, "--model.architecture.init_std", 0.1
    epochs = "--trainer.max_epochs", 20, "--trainer.check_val_every_n_epoch", 20
    return fit(tmp_path_factory.mktemp("relate"), *rates, *epochs)


def test_it_learns_and_predicts_with_offsets_and_types(run, tmp_path):
    assert min(metrics(run)["val/f1"], metrics(run)["val/type_accuracy"]) >= 0.9
    texts = [" 远山酒店推出了 火锅和饺子。", "", "服务员说今天的烤鸭卖完了。"]
    records = load(run).predict(texts)
    assert list(map(strings, records)) == [
        [("远山酒店", "供应", x) for x in ("火锅", "饺子")],
        [],
        [],
    ]
    first = records[0]["relations"][0]
    assert first["subject"] == {"text": "远山酒店", "start": 1, "end": 5, "type": "店铺"}
    assert first["object"] == {"text": "火锅", "start": 9, "end": 11, "type": "菜品"}
    low, high = sorted(x["score"] for x in records[0]["relations"])
    (stricter,) = load(run, threshold=(low + high) / 2).predict(texts[:1])
    assert [x["score"] for x in stricter["relations"]] == [pytest.approx(high)]
    task = load(run)
    assert task.predict(texts[:1], threshold=(low + high) / 2) == [stricter]
    assert task.predict(texts) == records
    for call in (partial(load, run), partial(task.predict, texts)):
        with pytest.raises(UserError, match="threshold must be above 0 and below 1"):
            call(threshold=1)

    (tmp_path / "in.txt").write_text("\n".join(texts), "utf-8")
    files = "--data.predict", tmp_path / "in.txt", "--output", tmp_path / "out.csv"
    lit_bert("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *files)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        cells = [json.loads(row["relations"]) for row in csv.DictReader(file)]
    assert cells == [record["relations"] for record in records]


def test_an_export_takes_a_threshold_that_was_chosen_after_training(run, tmp_path, capsys):
    texts = ["远山酒店推出了火锅和饺子。"]
    low, high = sorted(x["score"] for x in load(run).predict(texts)[0]["relations"])
    for threshold, count in ((0.5, 2), ((low + high) / 2, 1)):
        export(run, "--format", "hf", "--model.threshold", threshold, "--output", tmp_path / "out")
        assert len(load(tmp_path / "out").predict(texts)[0]["relations"]) == count
        assert ("## Scores" in (tmp_path / "out/README.md").read_text("utf-8")) == (count == 2)
    with pytest.raises(SystemExit):
        export(run, "--model.threshold", 0)
    assert "threshold must be above 0 and below 1" in capsys.readouterr().err


def test_a_text_in_sections_gets_the_same_triples(run, monkeypatch):
    task, long = load(run), "".join(x["text"] for x in json_lines(VAL))
    (whole,) = task.predict([long], max_length=20)
    monkeypatch.setattr(rows, "MOST_TOKENS", 40)
    (in_sections,) = task.predict([long], max_length=20)
    assert strings(in_sections) == strings(whole)
    entities = [x[role] for x in in_sections["relations"] for role in ("subject", "object")]
    assert all(long[x["start"] : x["end"]] == x["text"] for x in entities)
    assert entities[-1]["start"] > len(long) * 0.7


def test_the_report_shows_missed_and_wrong_triples_in_their_text(run, tmp_path):
    triples = [["远山酒店", "供应", "火锅"], ["远山酒店", "紧邻", "火锅"]]
    record = {"text": "远山酒店推出了火锅和饺子。", "triple_list": triples}
    (tmp_path / "test.json").write_text(json.dumps(record))
    files = "--data.test", tmp_path / "test.json", "--trainer.default_root_dir", run
    lit_bert("test", "--ckpt_path", run / "checkpoints/best.ckpt", *files)
    page = report(run)
    missed, its_text, wrong, other_text = page.root.findall(".//section[@id='test']//article//dd")
    assert (text(missed), text(wrong)) == ("远山酒店 紧邻 火锅", "远山酒店 供应 饺子")
    assert marked(its_text, "missed") == ["远山酒店", "火锅"]
    assert marked(other_text, "wrong") == ["远山酒店", "饺子"]
    assert "By predicate" in page.texts(".//h3")


def test_inspect_marks_the_roles(tmp_path, capsys):
    record = {"text": "Ida left New York", "triple_list": [["Ida", "left", "New York"]]}
    (tmp_path / "a.json").write_text(json.dumps(record))
    lit_bert("inspect", "-c", "task/relate", *SMALL, "--data.train", tmp_path / "a.json")
    shown = capsys.readouterr().out.lower().replace(" ##", "")
    assert "⟦ida → subject 1⟧ left ⟦new york → object 1: left⟧" in shown


def test_a_resumed_run_ends_with_the_same_weights(tmp_path):
    options = "--model.schedule", "constant", "--model.warmup", 0, "--data.max_length", 14
    whole = fit(tmp_path / "whole", *options, "--trainer.max_steps", 5)
    part = fit(tmp_path / "part", *options, "--trainer.max_steps", 2)
    lit_bert("fit", "--ckpt_path", part / "checkpoints/last.ckpt", "--trainer.max_steps", 5)
    torch.testing.assert_close(weights(part), weights(whole), rtol=0, atol=0)
