"""`--data.long_texts`: what is read of a text that is longer than a row."""

import copy
import json
import math
import random
import shutil
from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch

from lit_bert import load
from lit_bert.data.tokenization.long_texts import windows_over
from lit_bert.errors import UserError
from lit_bert.runs.files import read_model_metrics
from lit_bert.tasks import Classify, ClassifyData, Embed
from tests.export.exports import export
from tests.export.languages import write_lines
from tests.helpers import SHAPE, SMALL, json_lines, lit_bert, metrics, trainer
from tests.long_runs import processes
from tests.long_runs.test_splits import RECORDER

MAX_LENGTH = 16  # A row holds 14 characters.
FILLER = "天地山水风云日月花草"
SENTENCES = {"fire": "房子起火", "flood": "河里发洪", "none": ""}
LABELS = {
    "single_label": {name: name for name in SENTENCES},
    "multi_label": {"fire": ["fire"], "flood": ["flood"], "none": []},
    "regression": {"fire": 90.0, "flood": 10.0, "none": 40.0},
}
SHORT = "天地房子起火"
LONG = "天地山水风云日房子起火月花草河里发洪草花月日云风水山地天"
WINDOWS = [LONG[:14], LONG[7:21], LONG[14:]]


def reports(count, seed, problem="single_label", rows=10):
    """One sentence, anywhere in a text of that many rows' length, decides its label."""
    chance, records = random.Random(seed), []
    for number in range(count):
        kind = list(SENTENCES)[number % 3]
        filler = "".join(chance.choices(FILLER, k=rows * MAX_LENGTH - len(SENTENCES[kind])))
        at = chance.randint(0, len(filler))
        text = filler[:at] + SENTENCES[kind] + filler[at:]
        records.append({"text": text, "label": LABELS[problem][kind]})
    return records


def untrained(problem="single_label", kind=Classify, **options):
    """Large weights, so that every token changes the outputs."""
    task = kind(architecture=SHAPE | {"init_std": 0.3}, **options)
    data = ClassifyData(
        train=reports(6, 0, problem),
        problem=problem,
        max_length=MAX_LENGTH,
        long_texts="windows",
        val_share=0,
    )
    task.prepare(data)
    return task, data


def learned_scores(folder, problem, long_texts, seed=0):
    lightning.seed_everything(seed, verbose=False)
    shape = SHAPE | {"layers": 1, "init_std": 0.1}
    task = Classify(architecture=shape, pooling="mean", lr=3e-3, dropout=0.0)
    splits = {"train": reports(900, seed, problem), "test": reports(90, seed + 100, problem)}
    options = {"long_texts": long_texts, "problem": problem, "max_length": MAX_LENGTH}
    data = ClassifyData(**splits, **options, batch_size=6, val_share=0)
    fitter = trainer(folder, max_epochs=1, enable_checkpointing=False, limit_val_batches=0)
    fitter.fit(task, data)
    return fitter.test(task, data, verbose=False)[0]


def test_only_windows_learn_a_label_that_one_sentence_decides(tmp_path):
    assert learned_scores(tmp_path, "single_label", "windows")["test/accuracy"] > 0.95
    assert learned_scores(tmp_path, "single_label", "start")["test/accuracy"] < 0.5


@pytest.mark.parametrize(
    ("problem", "logits", "pooled", "gradient"),
    [
        ("single_label", [-1.0], -1, [1]),
        ("single_label", [0, math.log(3)], math.log(3), [1 / 8, 7 / 8]),
        ("regression", [0.0], 0, [1]),
        ("regression", [-1.0], -1, [1]),
        ("regression", [30.0, 0.5], 30, [1, 0]),
        ("regression", [-30.0, -0.5], -30, [1, 0]),
        ("regression", [-30.0, 0, 40], 10, [1, 0, 1]),
    ],
)
def test_the_pooling_in_training_and_its_gradient(problem, logits, pooled, gradient):
    logits = torch.tensor(logits, requires_grad=True)
    found = untrained(problem)[0].head.pool_windows(logits[:, None])
    found.backward()
    assert found.item() == pytest.approx(pooled)
    assert logits.grad.tolist() == pytest.approx(gradient, abs=1e-6)


@pytest.mark.parametrize(("size", "overlap"), [(1, 0), (2, 1), (7, 3), (126, 63), (510, 128)])
def test_windows_are_full_overlap_and_reach_both_ends(size, overlap):
    for length in (size + 1, 2 * size, 3 * size + 1, 10 * size + 3):
        windows = np.array([part for (part,) in windows_over([np.arange(length)], [size])])
        assert windows.shape[1] == size
        assert (windows[0, 0], windows[-1, -1]) == (0, length - 1)
        assert (windows[:-1, -1] + 1 - windows[1:, 0]).min() >= overlap
        assert (len(windows) - 2) * (size - overlap) < length - size, "fewer would do"


@pytest.mark.parametrize(
    ("long_texts", "pair", "rows"),
    [
        ("ends", ("房子", "天地山水风云日月花草河里"), ["房子|天地山水风云月花草河里"]),
        ("ends", ("天地山水风云日月花", "房子起火河里发洪"), ["天地山水日月花|房子起里发洪"]),
        (
            "windows",
            ("天地山水风云日月花草河里", "房子"),
            ["天地山水风云日月花草河|房子", "地山水风云日月花草河里|房子"],
        ),
        (
            "windows",
            ("天地山水风云日月花草天地山", "房子起火河里发洪"),
            [
                "天地山水风云日|房子起火河里",
                "水风云日月花草|子起火河里发",
                "日月花草天地山|起火河里发洪",
            ],
        ),
        ("windows", ("", WINDOWS[0]), [f"|{WINDOWS[0][:-1]}", f"|{WINDOWS[0][1:]}"]),
    ],
)
def test_the_rows_of_a_pair(long_texts, pair, rows):
    task, data = untrained()
    spec = replace(task.spec, paired=True)
    data.long_texts = long_texts
    first = data.make_rows([data.parse(pair)], spec, "predict").draw(0, None)
    spelled = ("".join(map(spec.tokenizer.token, x.ids.tolist())) for x in (first, *first.more))
    assert list(spelled) == [f"[CLS]{row.replace('|', '[SEP]')}[SEP]" for row in rows]


@pytest.mark.parametrize("pooling", ["cls", "mean", "max", "last", "mix"])
@pytest.mark.parametrize("problem", LABELS)
def test_each_head_pools_its_answers_for_the_windows(problem, pooling):
    task, _ = untrained(problem, pooling=pooling)
    fitting = [SHORT, "", *WINDOWS]
    alone = task.predict(fitting, long_texts="start")
    assert alone == task.predict(fitting) == task.predict(fitting, long_texts="ends")

    short, long = task.predict([SHORT, LONG])
    if problem == "regression":
        changes = [0, *(record["label"] - task.head.mean for record in alone[2:])]
        assert long["label"] == pytest.approx(task.head.mean + max(changes) + min(changes), 1e-4)
        assert short == pytest.approx(alone[0], 1e-4)
        return
    logits = []
    task.head.register_forward_hook(lambda module, inputs, output: logits.append(output))
    task.predict(WINDOWS, long_texts="start")
    highest = logits[0].amax(0)
    wanted = highest.sigmoid() if problem == "multi_label" else highest.softmax(0)
    assert list(long["scores"].values()) == pytest.approx(wanted.tolist(), abs=1e-5)
    assert short["scores"] == pytest.approx(alone[0]["scores"], abs=1e-5)


def test_the_length_of_one_call_is_that_of_its_windows():
    task, _ = untrained()
    whole = task.predict([LONG], max_length=30, long_texts="start")
    assert whole == task.predict([LONG], max_length=30) != task.predict([LONG])


def test_a_forward_that_does_not_pool_is_refused():
    class ByRow(Classify):
        def forward(self, batch):
            return self.head(self.row_vectors(batch))

    task, data = untrained(kind=ByRow)
    batch = next(iter(data.train_dataloader()))
    with pytest.raises(UserError, match="pool_windows"):
        task.predict([LONG])
    with pytest.raises(UserError, match="pool_windows"):
        task.losses(task(batch), batch)


@pytest.mark.parametrize("checkpoint_activations", [False, True])
def test_recomputed_parts_give_the_same_gradient_in_less_memory(
    monkeypatch, checkpoint_activations
):
    def gradients_and_memory():
        torch.manual_seed(1)
        model, sizes = copy.deepcopy(task), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            loss = model.losses(model(batch), batch)["loss"].total
        loss.backward()
        return [parameter.grad for parameter in model.parameters()], sum(sizes)

    task, data = untrained(dropout=0.3)
    task.encoder.checkpoint_activations = checkpoint_activations
    batch = next(iter(data.train_dataloader()))
    monkeypatch.setattr("lit_bert.training.windows._FEWEST_TOKENS", 400)
    recomputed, memory = gradients_and_memory()
    monkeypatch.setattr(
        "lit_bert.training.windows.without_activations", lambda compute, x: compute(x)
    )
    kept, whole_memory = gradients_and_memory()
    torch.testing.assert_close(recomputed, kept)
    assert memory < whole_memory / 4


def test_a_batch_of_full_rows_is_predicted_in_parts(monkeypatch):
    """Whole, a batch of ModernBERT's longest rows would take gigabytes."""
    (task, _), sizes = untrained(), []
    texts = [LONG[start:] for start in range(5)]
    whole = task.predict(texts, long_texts="start")
    monkeypatch.setattr("lit_bert.training.windows.MOST_TOKENS", 2 * MAX_LENGTH)
    task.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].ids)))
    parted = task.predict(texts, long_texts="start")
    assert sizes == [2 * MAX_LENGTH, 2 * MAX_LENGTH, MAX_LENGTH]
    assert [x["scores"] for x in parted] == [pytest.approx(x["scores"], abs=1e-5) for x in whole]


def test_ranks_and_accumulation_give_the_gradient_of_one_process(tmp_path):
    """The longest text goes through the model in several parts, and one rank's batch is empty."""
    records = [reports(3, rows, rows=rows)[rows % 3] for rows in (1, 2, 3, 4, 5, 6, 160)]
    file = write_lines(tmp_path / "train.jsonl", [*records, {"text": SHORT, "label": "fire"}])

    def command(name, *options):
        return (
            *("fit", "-c", "task/classify", *SMALL, RECORDER, "--model.dropout", 0),
            *("--model.architecture.init_std", 0.3, "--data.train", file, "--data.val_share", 0),
            *("--data.max_length", MAX_LENGTH, "--data.long_texts", "windows", *options),
            *("--trainer.max_steps", 1, "--trainer.default_root_dir", tmp_path / name),
        )

    lit_bert(*command("one", "--data.batch_size", 10))
    split = ("--data.batch_size", 1, "--trainer.accumulate_grad_batches", 5)
    ranks = ("-c", "trainer/ddp", "--trainer.devices", 2)
    assert processes.run(command("two", *split, *ranks), ranks=2) == [0, 0]
    one, two = (torch.load(tmp_path / name / "grads.pt") for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    file = write_lines(folder / "data.jsonl", reports(6, 0, rows=3))
    lit_bert(
        *("fit", "-c", "task/classify", *SMALL, "--model.architecture.init_std", 0.3),
        *("--data.train", file, "--data.val", file, "--data.test", file),
        *("--data.max_length", MAX_LENGTH, "--data.long_texts", "windows"),
        *("--trainer.max_steps", 1, "--trainer.default_root_dir", folder / "run"),
    )
    return folder / "run"


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "last"])
def test_an_embedding_pools_the_vectors_of_the_windows(run, pooling):
    def vectors(texts, long_texts):
        records = task.predict(texts, max_length=MAX_LENGTH, long_texts=long_texts)
        return np.array([record["vector"] for record in records])

    task = Embed(pretrained=run, pooling=pooling)
    parts = vectors(WINDOWS, "start")
    np.testing.assert_array_equal(vectors(WINDOWS, "windows"), parts)
    wanted = parts.max(0) if pooling == "max" else parts.mean(0)
    np.testing.assert_allclose(vectors([SHORT, LONG], "windows")[1], wanted, atol=1e-5)
    np.testing.assert_array_equal(vectors([LONG], "ends"), vectors([LONG[:7] + LONG[-7:]], "start"))


def test_each_token_of_a_long_text_gets_one_vector(run):
    task = Embed(pretrained=run, pooling="tokens")
    inputs = [LONG, *WINDOWS, (SHORT, LONG)]
    whole, *parts, pair = task.predict(inputs, max_length=MAX_LENGTH, long_texts="windows")
    assert whole["tokens"] == ["[CLS]", *LONG, "[SEP]"]
    assert pair["tokens"] == ["[CLS]", *SHORT, "[SEP]", *LONG, "[SEP]"]
    a, b, c = (part["vectors"] for part in parts)
    shared = (a[8:15] + b[1:8]) / 2, (b[8:15] + c[1:8]) / 2
    wanted = [(a + b + c)[:1] / 3, a[1:8], *shared, c[8:15], (a + b + c)[-1:] / 3]
    np.testing.assert_allclose(whole["vectors"], np.concatenate(wanted), atol=1e-5)


@pytest.mark.parametrize(
    ("long_texts", "advice"), [("start", "ends or windows"), ("ends", "windows"), ("windows", None)]
)
def test_a_trained_model_takes_another_setting_and_warns_of_truncation(
    run, tmp_path, messages, capsys, long_texts, advice
):
    def is_warned(text):
        assert ("truncated" in text) == bool(advice)
        return f"set --data.long_texts {advice}." in text

    [wanted] = load(run).predict([LONG], long_texts=long_texts)
    assert (load(run).predict([LONG]) == [wanted]) == (long_texts == "windows")
    assert is_warned(messages.text) == bool(advice)
    model = ("--ckpt_path", run / "checkpoints/best.ckpt", "--data.long_texts", long_texts)
    file = write_lines(tmp_path / "new.jsonl", [{"text": LONG, "label": "fire"}])
    lit_bert("predict", *model, "--data.predict", file, "--output", tmp_path / "out.jsonl")
    assert json_lines(tmp_path / "out.jsonl")[0]["scores"] == pytest.approx(wanted["scores"])
    assert is_warned(capsys.readouterr().err) == bool(advice)
    lit_bert("test", *model, "--data.test", file, "--trainer.default_root_dir", tmp_path)
    assert metrics(tmp_path)["test/loss"] == pytest.approx(-np.log(wanted["scores"]["fire"]), 1e-4)
    assert is_warned(capsys.readouterr().err) == bool(advice)


@pytest.mark.parametrize("option", ["--data.long_texts=start", "--data.max_length=8"])
def test_scores_with_another_setting_are_not_the_models(run, option):
    best = ("--ckpt_path", run / "checkpoints/best.ckpt")
    lit_bert("test", *best)
    own = metrics(run)["test/loss"]
    lit_bert("test", *best, option)
    assert read_model_metrics(run)["test/loss"] == own != metrics(run)["test/loss"]


def test_an_export_with_another_setting_has_no_scores(run, tmp_path):
    for long_texts, has_scores in (("windows", True), ("ends", False)):
        export(run, "--format", "hf", "--data.long_texts", long_texts, "-o", tmp_path / long_texts)
        assert load(tmp_path / long_texts).spec.long_texts == long_texts
        card = (tmp_path / long_texts / "README.md").read_text("utf-8")
        assert ("## Scores" in card) == has_scores


def test_a_resumed_run_stores_its_setting_and_chooses_its_best_again(run, tmp_path):
    def stored():
        notes = json.loads((resumed / "model/config.json").read_bytes())["lit_bert"]
        best = load(resumed / "checkpoints/best.ckpt")
        return notes["format_version"], load(resumed).spec.long_texts, best.spec.long_texts

    resumed = shutil.copytree(run, tmp_path / "run")
    assert stored() == (3, "windows", "windows")  # Earlier releases refuse that version.
    last = ("--ckpt_path", resumed / "checkpoints/last.ckpt", "--trainer.max_steps", 2)
    lit_bert("fit", *last, "--data.long_texts", "start", "--model.lr", 0)
    assert stored() == (2, "start", "start")
    assert load(resumed).predict([LONG]) == load(resumed).predict(WINDOWS[:1])
