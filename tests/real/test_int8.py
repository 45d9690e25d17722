"""What int8 costs published models. LIT_BERT_CHNSENTICORP names a run of that recipe."""

import os

import pytest

from tests.helpers import lit_bert, metrics

pytestmark = pytest.mark.real


def int8_scores(task, model, file, folder):
    lit_bert(
        *("test", "-c", f"task/{task}", "--model.pretrained", model, "--data.test", file),
        *("--model.quantize", "int8", "--trainer.default_root_dir", folder),
    )
    return metrics(folder)


def test_sst2_keeps_its_labels(data, hub, tmp_path):
    model = hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    scores = int8_scores("classify", model, data / "sst2/dev.tsv", tmp_path)
    assert scores["test/answers_changed"] <= 0.01


def test_chnsenticorp_keeps_its_labels(data, tmp_path):
    if not (run := os.environ.get("LIT_BERT_CHNSENTICORP")):
        pytest.skip("set LIT_BERT_CHNSENTICORP to a run of recipes/chnsenticorp")
    scores = int8_scores("classify", run, data / "chnsenticorp/dev.tsv", tmp_path)
    assert scores["test/answers_changed"] <= 0.01


def test_conll_keeps_its_f1(data, hub, tmp_path, capsys):
    int8_scores("tag", hub("dslim/bert-base-NER"), data / "conll2003/eng.testb", tmp_path)
    printed = capsys.readouterr().out
    print(printed)
    fp32, int8 = next(x.split()[1:3] for x in printed.splitlines() if x.startswith("test/f1 "))
    assert float(fp32) > 0.9
    assert float(int8) == pytest.approx(float(fp32), abs=0.003)


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "stsb/dev.tsv"),
        ("sentence-transformers/all-mpnet-base-v2", "stsb/dev.tsv"),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "stsb_zh/STS-B.valid.data"),
    ],
)
def test_vectors_keep_their_direction(data, hub, tmp_path, model, file):
    scores = int8_scores("embed", hub(model), data / file, tmp_path)
    assert scores["test/lowest_cosine_to_fp32"] >= 0.99
