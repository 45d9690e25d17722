"""Every setting that changes a prediction travels with `model/` and the export."""

import json
from dataclasses import replace

import lightning
import pytest
import transformers

from lit_bert import load
from lit_bert.tasks import LM, Classify, ClassifyData, LMData
from tests.export.exports import export
from tests.export.languages import LANGUAGES, stories, write_lines
from tests.export.same_answers import CASES, MAX_LENGTH, assert_same, new_inputs, train
from tests.helpers import ARCHITECTURE, json_lines, lit_bert, trainer

TEXTS = [story.text for story in stories(LANGUAGES, [1, 9], 2)]


def labels_of(records):
    return [record["label"] for record in records]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    case = replace(CASES["multi_label"], options="--model.threshold 0.2")
    return train(tmp_path_factory.mktemp("labels"), case, LANGUAGES, steps=8)


def test_a_model_as_pretrained_keeps_its_threshold_unless_one_is_given(run, tmp_path):
    file = write_lines(tmp_path / "new.jsonl", [{"text": text} for text in TEXTS])

    def predicted(*options):
        files = ("--data.predict", file, "--output", tmp_path / "out.jsonl")
        lit_bert("predict", "-c", "task/classify", "--model.pretrained", run, *files, *options)
        return labels_of(json_lines(tmp_path / "out.jsonl"))

    assert predicted() == labels_of(load(run).predict(TEXTS)) != predicted("--model.threshold", 0.5)


def test_python_warns_that_pretrained_drops_the_threshold(run, messages):
    load(run).predict(TEXTS)
    Classify(pretrained=run, threshold=0.7).predict(TEXTS)
    assert "threshold" not in messages.text
    Classify(pretrained=run).predict(TEXTS)
    assert "saved with threshold=0.2" in messages.text


def test_an_onnx_export_alone_has_the_length_and_the_threshold(run, tmp_path):
    export(run, "--format", "onnx", "--output", folder := tmp_path / "export")
    assert transformers.AutoTokenizer.from_pretrained(folder).model_max_length == MAX_LENGTH
    settings = json.loads((folder / "export.json").read_bytes())["settings"]
    assert settings["prediction"] == {"threshold": 0.2}


def test_a_threshold_that_a_callback_tuned_is_in_the_checkpoint_too(tmp_path):
    class Tuner(lightning.Callback):
        def on_validation_start(self, trainer, task):
            task.threshold = 0.1

    rows = list(map(CASES["multi_label"].labelled, stories(LANGUAGES, [1, 2, 3], 0)))
    fitter = trainer(tmp_path, max_epochs=1, callbacks=[Tuner()])
    fitter.fit(Classify(architecture=ARCHITECTURE), ClassifyData(train=rows, val=rows))
    assert load(tmp_path).threshold == load(tmp_path / "checkpoints/best.ckpt").threshold == 0.1


def test_the_stride_of_a_resumed_run_is_stored(tmp_path):
    run = train(tmp_path, CASES["span"], LANGUAGES, steps=1)
    last = run / "checkpoints/last.ckpt"
    lit_bert("fit", "--ckpt_path", last, "--data.stride", 2, "--trainer.max_steps", 2)
    inputs = new_inputs(CASES["span"], LANGUAGES)
    files = ("--data.predict", write_lines(tmp_path / "new.jsonl", inputs))
    lit_bert("predict", "--ckpt_path", last, *files, "--output", tmp_path / "out.jsonl")
    found, wanted = load(last).predict(inputs), json_lines(tmp_path / "out.jsonl")
    assert [x["score"] for x in found] == pytest.approx([x["score"] for x in wanted], rel=1e-4)


class PrefixedData(LMData):
    def __init__(self, prefix: str = "", **kwargs):
        super().__init__(**kwargs)
        self.prefix = prefix

    def parse(self, item):
        return super().parse(self.prefix + item)


class Prefixed(LM):
    data_class = PrefixedData


def test_a_subclass_keeps_the_options_of_its_data(tmp_path):
    (file := tmp_path / "corpus.txt").write_text("\n".join(TEXTS), "utf-8")
    task = Prefixed(architecture=ARCHITECTURE, generation={"max_new_tokens": 2})
    trainer(tmp_path, max_steps=1).fit(task, PrefixedData("Anna ", train=file, val_share=0))
    wanted = task.predict(["didn't"])
    assert wanted[0]["text"].startswith("Anna didn't")
    assert_same(load(tmp_path).predict(["didn't"]), wanted, "load")
