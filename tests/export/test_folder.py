"""The card, the check, and that an export loses nothing."""

import ast
import json
import shutil

import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import ModelCard

from lit_bert import load
from lit_bert.export import onnx_files
from lit_bert.export.snippets import snippet_for
from lit_bert.model.padded import Padded
from tests.export.exports import export, fit, results_of_card, snippets_of_card
from tests.faults.foreign import save_model
from tests.helpers import SAMPLES, metrics, python


@pytest.fixture
def run(tmp_path, classify_run):
    return shutil.copytree(classify_run, tmp_path / "run")


def refusal(capsys, *options):
    with pytest.raises(SystemExit) as stop:
        export(*options)
    assert stop.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def assert_same_in_batches(folder, task):
    results = results_of_card(folder)
    assert results["ONNX Runtime"]["label"] == results["lit_bert"][0]["label"]

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    labels = json.loads((folder / "export.json").read_bytes())["labels"]
    for texts in (["好"], ["房间很干净", "差", "服务很差，再也不来了" * 9]):
        wanted = torch.tensor([[x["scores"][y] for y in labels] for x in task.predict(texts)])
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        [logits] = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        for found in (torch.from_numpy(logits), model(**inputs).logits):
            torch.testing.assert_close(found.softmax(1), wanted, atol=1e-5, rtol=0)


def test_a_quiet_export_has_the_scores_and_no_path_and_takes_any_batch(run):
    """These checks share one export, because tracing takes seconds."""
    said = python("-m", "lit_bert", "export", run)
    assert said.stdout == "" and len(said.stderr.splitlines()) == 3
    card = ModelCard.load(run / "export/README.md")
    assert card.data.pipeline_tag == "text-classification"
    assert f"| val/accuracy | {metrics(run)['val/accuracy']:.4g} |" in card.text
    assert "| Peak learning rates | 0.005 |" in card.text
    for file in (run / "export").iterdir():
        assert file.stat().st_mode == (run / "export/README.md").stat().st_mode
        for place in (run.parents[1], SAMPLES.parent):
            assert bytes(place) not in file.read_bytes(), file.name
    assert_same_in_batches(run / "export", load(run))


def test_a_wrong_graph_is_not_written(tmp_path, capsys, monkeypatch):
    def blind_to_padding(self, *options, attention=Padded.attention):
        return attention(Padded(**{**vars(self), "mask": self.mask | True}), *options)

    monkeypatch.setattr(Padded, "attention", blind_to_padding)
    run = fit(tmp_path / "run", "classify", "--model.architecture.layers", 1)
    before = set(run.iterdir())
    assert "failed its check: logits differs" in refusal(capsys, run)
    assert set(run.iterdir()) == before


def test_the_card_promises_nothing_if_its_code_gives_other_answers(tmp_path, capsys, monkeypatch):
    def cut_from_the_left(texts, room, *settings):
        return [text[-room:] for text in texts]

    run = fit(tmp_path / "run", "classify")
    monkeypatch.setattr("lit_bert.tasks.classify.data.truncate", cut_from_the_left)
    export(run, "--format", "hf")
    assert "another answer than lit_bert for 1 of 8 inputs" in capsys.readouterr().err
    card = ModelCard.load(run / "export-hf/README.md")
    assert card.data.pipeline_tag is None
    assert "For 1 of them its answer was not lit_bert's" in card.text
    assert "same as lit_bert's" not in card.text
    assert "import pipeline" not in card.text and "may give other answers" in card.text


def test_the_pipeline_of_a_foreign_cross_encoder_takes_a_text_or_a_pair(tmp_path):
    auto = transformers.AutoModelForSequenceClassification
    save_model(tmp_path / "model", auto=auto, num_labels=1, max_position_embeddings=16)
    export(tmp_path / "model", "--format", "hf", "--output", folder := tmp_path / "out")
    (predict,) = (x["predict"] for _, x in snippets_of_card(folder) if "pipeline" in x)
    inputs = [("a b",), ("a b", "c"), ("a", ""), ("a b " * 9, "c d " * 9)]
    wanted = [load(folder).predict([x if x[1:] else x[0]])[0]["label"] for x in inputs]
    assert [predict(*x)["label"] for x in inputs] == pytest.approx(wanted, abs=1e-5)


def test_a_stored_setting_is_a_value_in_the_cards_code_and_never_code(run):
    task = load(run)
    task.head.hub_problem = "multi_label_classification"
    task.threshold = setting = '0.5 and print("run")'
    tree = ast.parse(snippet_for(task, "onnx").code)
    assert setting in [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]


def test_a_checkpoint_alone_gives_the_same_weights(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export("--ckpt_path", shutil.copy(run / "checkpoints/best.ckpt", tmp_path), "--format", "hf")
    ours, theirs = (x / "model.safetensors" for x in (tmp_path / "best-export-hf", run / "model"))
    assert ours.read_bytes() == theirs.read_bytes()


def test_only_an_untouched_export_is_replaced(run, capsys):
    options = (run, "--format", "hf", "--output", folder := run / "out")
    export(*options)
    export(*options)
    (folder / "README.md").write_text("My own words")
    assert "README.md has changed" in refusal(capsys, *options)
    assert (folder / "README.md").read_text() == "My own words"
    assert "already holds" in refusal(capsys, run, "--output", run / "checkpoints")
    assert "would replace the model" in refusal(capsys, run, "--output", run)
    assert "is a file" in refusal(capsys, run, "--output", run / "metrics.json")


def test_without_the_extra(run, capsys, monkeypatch):
    monkeypatch.setattr(onnx_files, "find_spec", lambda name: None)
    assert "pip install 'lit-bert[onnx]'" in refusal(capsys, run, "--format", "onnx")
    export(run)
    assert "only the Hugging Face folder was written" in capsys.readouterr().err
    assert (run / "export/model.safetensors").exists() and not (run / "export/model.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "say what to export"),
        (("/no/such/run",), "there is no folder /no/such/run"),
        (("--ckpt_path", "best"), "give the run too"),
        (("run", "--model.pooling", "max"), "only with --task embed"),
        (("run", "--format", "tf"), "invalid choice"),
    ],
)
def test_mistakes(capsys, options, message):
    assert message in refusal(capsys, *options)
