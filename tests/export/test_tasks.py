"""The graph for each architecture, and the files of a tagger."""

import json

import onnxruntime
import pytest

from lit_bert import load
from tests.export.exports import TEXT, export, fit, results_of_card
from tests.export.same_answers import assert_same


def exported(tmp_path, task, *options, **more):
    export(fit(tmp_path / "run", task, *options, **more))
    return tmp_path / "run/export", results_of_card(tmp_path / "run/export")


@pytest.mark.parametrize(("variant", "pooling"), [("nezha", "mix"), ("gpt2_ml", "last")])
def test_variants_and_poolings(tmp_path, variant, pooling):
    options = ("-c", f"variant/{variant}", "--model.pooling", pooling)
    folder, results = exported(tmp_path, "classify", *options)
    task, session = load(tmp_path / "run"), onnxruntime.InferenceSession(folder / "model.onnx")
    [record] = task.predict([TEXT])
    assert results["lit_bert"] == [record] and results["ONNX Runtime"]["label"] == record["label"]
    assert "transformers" not in results
    assert "pipeline_tag" not in (folder / "README.md").read_text("utf-8")
    assert session.get_inputs()[0].shape == ["batch", "length"]


def test_a_head_that_transformers_lacks_gets_no_promise(tmp_path):
    export(fit(tmp_path / "run", "classify", "--model.pooling", "mean"), "--format", "hf")
    card = (tmp_path / "run/export-hf/README.md").read_text("utf-8")
    assert "pipeline" not in card and "cannot compute this model's answers" in card
    assert "last_hidden_state" in results_of_card(tmp_path / "run/export-hf")["transformers"]


def test_a_tagger_takes_its_crf_along_without_onnx(tmp_path):
    line = json.dumps({"text": TEXT, "entities": [[0, 2, "PER"], [3, 5, "LOC"]]})
    (file := tmp_path / "names.jsonl").write_text(f"{line}\n" * 16)
    run = fit(tmp_path / "run", "tag", "--model.lr", 1e-2, "--trainer.max_steps", 20, file=file)
    export(run, "--format", "hf", "--output", folder := tmp_path / "out")
    results = results_of_card(folder)
    assert_same([results["transformers"]], results["lit_bert"], "transformers")
    assert all(0 < each["score"] < 1 for each in results["transformers"]["entities"])
    assert [each["text"] for each in results["transformers"]["entities"]] == ["张伟", "北京"]
    crf = json.loads((folder / "crf.json").read_bytes())
    inside = next(at for at, label in enumerate(crf["labels"]) if label.startswith("I-"))
    assert crf["transitions"][crf["labels"].index("O")][inside] < -1000


def test_a_segmenters_words_stay_private(tmp_path):
    run = fit(tmp_path / "run", "segment")
    export(run, "--format", "hf", "--output", folder := tmp_path / "out")
    assert "words" in load(run).spec.details
    assert "words" not in load(folder).spec.details
    assert "words" not in json.loads((folder / "export.json").read_bytes())["settings"]["details"]
