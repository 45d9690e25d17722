"""What a command imports, and what calls of `predict` share. No test here asserts a time."""

import pickle

import pytest
import torch

import lit_bert
from lit_bert.registry import TASKS
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.training.prediction_inputs import _with_defaults
from tests.helpers import ARCHITECTURE, ON_CPU, SAMPLES, python

TEXT = "房间很干净，服务也很好，下次还会再来"
# Lightning's own imports depend on what is installed, so only those after it count.
PREDICTING = """
import sys
from lit_bert.cli.main import main

main(["--version"])
print(*sys.modules)
import lightning.pytorch.cli

before = set(sys.modules)
import lit_bert

lit_bert.load(sys.argv[1]).predict(["a"])
main(sys.argv[2:])
print(*set(sys.modules) - before)
"""
NOT_FOR_PREDICTING = {
    *("chardet", "google.protobuf", "loky", "nltk", "openpyxl", "pandas", "pyarrow", "rjieba"),
    *("cookiecutter", "fastapi", "onnx", "onnxruntime", "optuna", "prometheus_client", "uvicorn"),
    *("lit_bert.export", "lit_bert.report", "lit_bert.serve", "lit_bert.cli.commands.sweep"),
}
TRAINING_FILES = {
    "classify": "reviews_val.tsv",
    "pretrain": "corpus_val.txt",
    "relate": "relations_val.jsonl",
    "rerank": "faq_val.csv",
    "embed": "faq_val.csv",
    "segment": "words_val.txt",
    "seq2seq": "titles_val.tsv",
    "span": "questions_val.jsonl",
    "tag": "entities_val.txt",
}


def test_predicting_imports_nothing_that_only_other_work_needs(classify_run, tmp_path):
    command = ("predict", *ON_CPU, "--ckpt_path", classify_run / "checkpoints/best.ckpt")
    files = ("--data.predict", SAMPLES / "reviews_new.txt", "--output", tmp_path / "out.jsonl")
    said = python("-c", PREDICTING, classify_run, *command, *files).stdout
    _, for_version, *_, for_predicting = map(str.split, said.splitlines())
    assert not {"torch", "lightning", "numpy", "tokenizers"} & set(for_version)
    assert "lit_bert.tasks.classify" in for_predicting
    assert not NOT_FOR_PREDICTING & set(for_predicting)


@pytest.mark.parametrize("name", TRAINING_FILES)
def test_a_call_leaves_nothing_in_the_datamodule_that_all_calls_copy(name):
    task = TASKS[name](architecture=ARCHITECTURE)
    task.prepare(task.data_class(train=SAMPLES / TRAINING_FILES[name], val_share=0))
    before = pickle.dumps(_with_defaults(task.data_class))
    task.predict([("哪里干净", TEXT) if name in ("span", "rerank") else f"{TEXT}[MASK]"])
    assert pickle.dumps(_with_defaults(task.data_class)) == before


def test_a_call_sees_the_weights_and_the_modes_as_they_are_now(classify_run):
    task, other = lit_bert.load(classify_run), lit_bert.load(classify_run)
    before = task.predict([TEXT], batch_size=1)
    for each in (task, other):
        each.encoder.blocks[0].ffn_out.weight.data.mul_(-20)  # `data` hides it from autograd.
    task.encoder.blocks[0].ffn_norm.train()
    assert task.predict([TEXT]) == other.predict([TEXT]) != before
    assert [x for x in task.modules() if x.training] == [task.encoder.blocks[0].ffn_norm]


def test_a_users_constructor_and_transfer_run_in_every_call(classify_run):
    calls = []

    class Data(ClassifyData):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            calls.append("data")

    class Moving(Classify):
        data_class = Data

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            calls.append(device)
            return batch

    task = Moving(pretrained=classify_run)
    first = task.predict([TEXT])  # It loads the model too.
    calls.clear()
    assert task.predict([TEXT]) == task.predict([TEXT]) == first
    assert calls == ["data", torch.device("cpu")] * 2
