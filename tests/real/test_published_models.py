"""Trained models from the hub, scored as they are."""

import itertools
import math

import pytest
import torch
import transformers

from lit_bert.data.tokenization.lexicon import read_terms
from lit_bert.tasks import LM, Classify, LMData, SegmentData, SpanData, SpanQA
from lit_bert.tasks.span.metrics import answers
from lit_bert.tasks.tag import metrics as spans
from tests.helpers import SHAPE, gold_answers, lit_bert, metrics

pytestmark = pytest.mark.real

GPT2 = "openai-community/gpt2"


def score(task, model, file, folder, *options):
    lit_bert(
        *("test", "-c", f"task/{task}", "--model.pretrained", model, "--data.test", file),
        *("--trainer.default_root_dir", folder, *options),
    )
    return metrics(folder)


@torch.no_grad()
def test_the_perplexity_of_gpt2(data, hub, tmp_path):
    file, oracle = (
        data / "wikitext2/test.txt",
        transformers.GPT2LMHeadModel.from_pretrained(hub(GPT2)),
    )
    options = ("--data.max_length", 1024, "--data.layout", "sentences")
    ours = score("lm", GPT2, file, tmp_path, *options)["test/perplexity"]
    windows, total, count = (
        LMData(test=file, max_length=1024, batch_size=1, layout="sentences"),
        0,
        0,
    )
    LM(pretrained=GPT2).prepare(windows, "test")
    for batch in windows.test_dataloader():
        ids = batch.packed.ids[None]
        total += oracle(ids, labels=ids, use_cache=False).loss.item() * len(batch.targets)
        count += len(batch.targets)
    print(f"{count} tokens: ours {ours:.4f}, transformers {math.exp(total / count):.4f}")
    assert ours == pytest.approx(math.exp(total / count), rel=1e-3)


def test_the_greedy_text_of_gpt2(data, hub):
    oracle = transformers.GPT2LMHeadModel.from_pretrained(hub(GPT2))
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    lines = (data / "wikitext2/test.txt").read_text("utf-8").split("\n")
    prompts = [
        " ".join(line.split()[: 3 + 4 * i])
        for i, line in enumerate([x for x in lines if len(x) > 300][:8])
    ]
    records = LM(pretrained=GPT2, generation={"max_new_tokens": 32}).predict(prompts)
    for prompt, record in zip(prompts, records, strict=True):
        ids = oracle.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=32)[0]
        assert record["text"] == tokenizer.decode(ids, skip_special_tokens=True)


def test_conll_entities(data, hub, tmp_path):
    scores = score("tag", hub("dslim/bert-base-NER"), data / "conll2003/eng.testb", tmp_path)
    assert scores["test/examples"] == 3453
    assert scores["test/f1"] == pytest.approx(0.913, abs=0.005)


@torch.no_grad()
def test_sst2_predictions(data, hub, tmp_path):
    folder, file = (
        hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        data / "sst2/dev.tsv",
    )
    texts, golds = zip(
        *(line.split("\t") for line in file.read_text("utf-8").splitlines()[1:]), strict=True
    )
    oracle = transformers.pipeline("text-classification", str(folder), device="cpu")
    expected, records = (
        oracle(list(texts), batch_size=8),
        Classify(pretrained=folder).predict(texts),
    )
    assert [record["label"] for record in records] == [each["label"] for each in expected]
    error = max(
        abs(r["scores"][e["label"]] - e["score"]) for r, e in zip(records, expected, strict=True)
    )
    print(f"{len(records)} predictions, whose probabilities differ by at most {error:.1e}")
    right = [
        (each["label"] == "POSITIVE") == int(gold)
        for each, gold in zip(expected, golds, strict=True)
    ]
    assert score("classify", folder, file, tmp_path)["test/accuracy"] == sum(right) / len(right)


@torch.no_grad()
def test_a_cross_encoder_reads_a_long_passage(hub):
    folder = hub("cross-encoder/ms-marco-MiniLM-L6-v2")
    filler = "The shop sells bread and cheese on most days of the week. "
    question, answer = "How tall is the old lighthouse?", "The old lighthouse is 41 metres tall."
    pairs = [(question, filler * count + answer) for count in (1, 20, 60)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(
        *zip(*pairs, strict=True), truncation=True, padding=True, return_tensors="pt"
    )
    oracle = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    ours = [record["label"] for record in Classify(pretrained=folder).predict(pairs)]
    print(ours, oracle(**inputs).logits[:, 0].tolist())
    assert ours == pytest.approx(oracle(**inputs).logits[:, 0].tolist(), abs=1e-3)


def test_squad_answers(data, hub, tmp_path):
    folder = hub("distilbert/distilbert-base-cased-distilled-squad")
    file = data / "squad1/dev-v1.1.json"
    scores = score("span", folder, file, tmp_path, "--data.max_length", 384)  # As it was trained.
    assert scores["test/examples"] == 10570
    assert scores["test/f1"] >= 0.865


def test_cmrc_gold_spans_survive_windows_and_decoding(data, hub):
    files = {
        "train": data / "cmrc2018/cmrc2018_trial.json",
        "val": data / "cmrc2018/cmrc2018_dev.json",
    }
    questions = SpanData(**files, tokenizer=hub("google-bert/bert-base-chinese"))
    found = list(gold_answers(SpanQA(architecture=SHAPE), questions))
    scores = answers([(record["answer"], question.answers) for record, question in found], "cmrc")
    print(len(found), scores)
    assert len(found) == 3219
    assert scores["f1"] >= 0.97


def test_the_sighan_scores_of_maximum_matching(data):
    known = {term.text for term in read_terms(data / "sighan2005_pku/pku_training_words.utf8", "")}
    longest, outcomes = max(map(len, known)), []
    for example in SegmentData(test=data / "sighan2005_pku/pku_test_gold.utf8").examples("test"):
        text, found, start = example.text.replace(" ", ""), [], 0
        while start < len(text):
            end = next(
                (
                    e
                    for e in range(min(start + longest, len(text)), start, -1)
                    if text[start:e] in known
                ),
                start + 1,
            )
            found.append((start, end, ""))
            start = end
        ends = list(itertools.accumulate(b - a for a, b, _ in example.spans))
        outcomes.append((text, found, [(a, b, "") for a, b in itertools.pairwise([0, *ends])]))
    assert [sum(len(outcome[side]) for outcome in outcomes) for side in (1, 2)] == [112281, 104372]
    assert {name: round(x, 3) for name, x in spans.words(outcomes, known).items()} == {
        **{"recall": 0.907, "precision": 0.843, "f1": 0.874},
        **{"oov_rate": 0.058, "oov_recall": 0.069, "iv_recall": 0.958},
    }
