"""`export --int8`: the graph, its check and its card."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.export import int8_graph
from lit_bert.export.onnx_files import write_int8
from tests.export.exports import export, snippets_of_card
from tests.export.test_folder import refusal
from tests.helpers import SAMPLES


@pytest.fixture(scope="module")
def folder(tmp_path_factory, classify_run):
    export(classify_run, "--int8", "--output", folder := tmp_path_factory.mktemp("int8") / "out")
    return folder


def test_the_cards_code_gives_the_models_answers_from_the_int8_graph(folder):
    (names,) = (names for library, names in snippets_of_card(folder) if library == "ONNX Runtime")
    texts = (SAMPLES / "reviews_new.txt").read_text("utf-8").splitlines()
    names["session"] = onnxruntime.InferenceSession(folder / "model_int8.onnx")
    for text, record in zip(texts, load(folder).predict(texts), strict=True):
        assert names["predict"](text)["scores"] == pytest.approx(record["scores"], abs=0.01)

    manifest = json.loads((folder / "export.json").read_bytes())
    assert 0 < manifest["int8"]["error"] < 0.1 and manifest["int8"]["size"] < 0.7
    assert "model_int8.onnx" in manifest["sha256"]
    assert f"by {manifest['int8']['error']:.1%} of" in (folder / "README.md").read_text("utf-8")


def test_the_graph_is_standard_and_cannot_saturate(folder):
    model = onnx.load(folder / "model_int8.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {each.domain for each in (*model.opset_import, *model.graph.node)} == {""}
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    weights = [stored[x.input[1]] for x in model.graph.node if x.op_type == "MatMulInteger"]
    assert len(weights) == 2 * 4
    for weight in weights:
        pairs = np.abs(weight[::2].astype(int) + weight[1::2])
        assert 255 * pairs.max() <= np.iinfo(np.int16).max
        assert np.maximum(pairs.max(0), np.abs(weight).max(0)).min() >= 126  # In each channel.


def test_the_largest_activations_give_exact_sums_on_this_processor():
    weight, _ = int8_graph._rounded(np.random.default_rng(0).random((40, 301), np.float32), True)
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]>
        product (uint8[7, 301] x) => (int32[7, 40] y) {y = MatMulInteger (x, weight)}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(weight.T, "weight"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (sums,) = session.run(None, {"x": np.full((7, 301), 255, np.uint8)})
    assert (sums == 255 * weight.astype(int).sum(1)).all()


def test_the_other_texts_of_a_batch_change_no_bit(folder):
    session = onnxruntime.InferenceSession(folder / "model_int8.onnx")
    ids = np.random.default_rng(0).integers(5, 200, (9, 12))

    def first_logits(rows):
        inputs = {"input_ids": ids[rows], "attention_mask": np.ones_like(ids[rows])}
        return session.run(None, inputs | {"token_type_ids": np.zeros_like(ids[rows])})[0][0]

    assert np.array_equal(first_logits([0, 1, 2, 3, 4]), first_logits([0, 5, 6, 7, 8]))


@pytest.mark.parametrize("factor", [-30, np.nan])
def test_a_wrong_scale_fails_the_check(folder, tmp_path, monkeypatch, factor):
    def wrongly(weight, in_pairs, rounded=int8_graph._rounded):
        integers, scale = rounded(weight, in_pairs)
        return integers, scale * np.float32(factor if in_pairs else 1)

    monkeypatch.setattr(int8_graph, "_rounded", wrongly)
    shutil.copy(folder / "model.onnx", tmp_path)
    with pytest.raises(UserError, match="the int8 graph failed its check: logits differs"):
        write_int8(load(folder), tmp_path)


def test_int8_needs_onnx(classify_run, capsys, monkeypatch):
    assert "cannot go with" in refusal(capsys, classify_run, "--int8", "--format", "hf")
    monkeypatch.setattr("lit_bert.export.onnx_files.find_spec", lambda name: None)
    assert "pip install 'lit-bert[onnx]'" in refusal(capsys, classify_run, "--int8")
