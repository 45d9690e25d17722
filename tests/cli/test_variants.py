"""Each variant from its YAML file to a model that others can open, and `inspect` and `embed`."""

import json

import lightning
import numpy as np
import pytest
import torch
import transformers

from lit_bert import load
from lit_bert.tasks import Embed
from tests.helpers import (
    REVIEWS,
    SAMPLES,
    SMALL,
    VARIANTS,
    json_lines,
    lit_bert,
    metrics,
    pack,
    validation_losses,
    weights,
)
from tests.tasks.oracles import TEXTS, save

CORPUS = ["--data.train", SAMPLES / "corpus.txt", "--data.val", SAMPLES / "corpus_val.txt"]
WIDE = "--model.architecture.ffn_size=128"  # transformers' GPT has only 4 x the hidden size.
NEW = SAMPLES / "reviews_new.txt"
MODEL_TYPES = {"roberta": "roberta", "albert": "albert", "ernie": "ernie", "nezha": "nezha"}
MODEL_TYPES |= {"gpt": "openai-gpt", "gpt2": "gpt2", "gpt2_ml": "gpt2_ml"}
MODEL_TYPES |= {"roformer": "roformer", "modern": "modernbert", "deberta": "deberta-v2"}


def options(variant):
    return ["-c", f"task/{VARIANTS[variant]}", "-c", f"variant/{variant}", *SMALL, WIDE, *CORPUS]


def assert_opens_in_transformers(run, model_type):
    assert json.loads((run / "model/config.json").read_text())["model_type"] == model_type
    if model_type in ("nezha", "gpt2_ml"):
        return
    task, tokenizer = load(run), transformers.AutoTokenizer.from_pretrained(run / "model")
    auto = (
        transformers.AutoModelForCausalLM
        if task.name == "lm"
        else transformers.AutoModelForMaskedLM
    )
    model, report = auto.from_pretrained(run / "model", output_loading_info=True)
    assert not report["missing_keys"]
    inputs = tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    ours = task.spec.tokenizer
    ids = [ours.join(*ours.encode(pair))[0] for pair in zip(TEXTS, TEXTS[::-1], strict=True)]
    assert pack(inputs).ids.tolist() == np.concatenate(ids).tolist()
    expected = model(**inputs).logits[inputs["attention_mask"].bool()]
    torch.testing.assert_close(
        task.token_logits(task.encoder(pack(inputs))), expected, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_pretrains_opens_elsewhere_and_fine_tunes(tmp_path, variant):
    base, tuned = tmp_path / "base", tmp_path / "tuned"
    lit_bert(
        "fit", *options(variant), "--trainer.max_epochs", 3, "--trainer.default_root_dir", base
    )
    first, second, third = validation_losses(base)
    assert first > second > third
    assert_opens_in_transformers(base, MODEL_TYPES.get(variant, "bert"))
    prompts = ["房间很[MASK][MASK]", "", "[MASK]很好"]
    records = load(base).predict(prompts)
    assert records == load(base / "checkpoints/best.ckpt").predict(prompts)
    if VARIANTS[variant] == "pretrain":
        assert [len(record["masks"]) for record in records] == [2, 0, 1]

    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", base, *REVIEWS, "--model.lr", 1e-3),
        *("--trainer.max_epochs", 8, "--trainer.default_root_dir", tuned),
    )
    assert metrics(tuned)["val/accuracy"] >= 0.8


@pytest.mark.parametrize(
    ("variant", "extra", "model_type"),
    [
        ("albert", "-c variant/ernie --model.architecture.activation gelu", "albert"),
        ("roberta", "--pretraining.pairs sop --data.new_tokenizer wordpiece", "roberta"),
        ("nezha", "-c variant/mass --data.max_length 600", "nezha"),
        ("gpt2", "--pretraining.optimizer.name lamb --data.new_tokenizer wordpiece", "gpt2"),
        (
            "bert",
            "--model.architecture.segments 0 --model.architecture.pooler_activation relu",
            "distilbert",
        ),
        ("modern", "-c masking/word -c pairs/sop --data.new_tokenizer wordpiece", "modernbert"),
        ("modern", "-c masking/ngram -c variant/unilm", "modernbert"),
        ("roformer", "-c masking/entity -c pairs/nsp", "roformer"),
        ("roformer", "-c variant/mass", "roformer"),
        ("deberta", "-c masking/word -c pairs/sop --data.new_tokenizer bpe", "deberta-v2"),
        ("deberta", "-c variant/mass --data.max_length 600", "deberta-v2"),
        ("bert_wwm", "--data.tokenizer GPT2", "bert"),
        ("roberta", "--data.tokenizer GPT2", "bert"),
    ],
)
def test_the_parts_compose(tmp_path, variant, extra, model_type):
    save(tmp_path / "gpt2", "gpt2")
    extra = [tmp_path / "gpt2" if word == "GPT2" else word for word in extra.split()]
    run = ("--trainer.max_steps", 2, "--trainer.default_root_dir", tmp_path / "run")
    lit_bert("fit", *options(variant), *extra, *run)
    assert_opens_in_transformers(tmp_path / "run", model_type)


def test_a_variants_row_length_beats_that_of_the_earlier_run(pretrain_run, tmp_path):
    lit_bert(
        "inspect",
        *options("roberta"),
        "--model.pretrained",
        pretrain_run,
        "--output",
        tmp_path / "rows",
    )
    assert 400 < max(len(row["tokens"]) for row in json_lines(tmp_path / "rows")) <= 512


def test_a_run_is_scored_on_its_own_objective(tmp_path):
    lit_bert(
        "fit",
        *options("mass"),
        "--trainer.max_steps",
        1,
        "--trainer.default_root_dir",
        tmp_path / "run",
    )
    lit_bert(
        "validate",
        "-c",
        "task/pretrain",
        "--model.pretrained",
        tmp_path / "run",
        *CORPUS,
        "--trainer.default_root_dir",
        tmp_path,
    )
    assert metrics(tmp_path)["val/loss"] == metrics(tmp_path / "run")["val/loss"]


def test_fine_tuning_takes_a_variants_architecture_and_not_its_optimiser(tmp_path):
    lit_bert(
        *("fit", "-c", "task/classify", "-c", "variant/albert", *SMALL, *REVIEWS),
        *("--trainer.max_steps", 1, "--trainer.default_root_dir", tmp_path),
    )
    checkpoint = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)
    assert "encoder.embeddings.projection.weight" in checkpoint["state_dict"]
    assert "amsgrad" in checkpoint["optimizer_states"][0]["param_groups"][0]


@pytest.mark.parametrize(
    ("more", "lr"),
    [
        (["--model.architecture.hidden_size=128"], 3e-3),
        (["--model.architecture.hidden_size=256"], 1.5e-3),
        (["--pretraining.optimizer.scratch_lr=8e-4"], 8e-4),
        (["--model.lr=1e-4"], 1e-4),
        (["--model.architecture.hidden_size=128", "-c", "variant/electra"], 6e-4),
    ],
)
def test_the_modern_variants_rate_follows_the_width_unless_one_is_given(tmp_path, more, lr):
    lit_bert(
        *("fit", *options("modern"), *more),
        *("--trainer.max_steps", 1, "--trainer.default_root_dir", tmp_path),
    )
    checkpoint = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["initial_lr"] == pytest.approx(lr)
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["betas"] == (0.9, 0.98)


class Stop(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == 3


@pytest.mark.parametrize("variant", ["albert", "gpt2"])
def test_a_variants_optimiser_resumes_exactly(tmp_path, variant):
    for name, extra in (("whole", []), ("parts", [f"--trainer.callbacks+={__name__}.Stop"])):
        lit_bert(
            "fit",
            *options(variant),
            *extra,
            "--trainer.max_steps",
            6,
            "--trainer.default_root_dir",
            tmp_path / name,
        )
    assert metrics(tmp_path / "parts")["train/steps"] == 3
    lit_bert("fit", "--ckpt_path", tmp_path / "parts/checkpoints/last.ckpt")
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0
    )
    group = torch.load(tmp_path / "parts/checkpoints/last.ckpt")["optimizer_states"][0][
        "param_groups"
    ][0]
    expected = {"albert": ((0.9, 0.999), 0.01, 1), "gpt2": ((0.9, 0.95), 0.1, None)}[variant]
    assert (group["betas"], group["weight_decay"], group.get("parts")) == expected


class Record(lightning.Callback):
    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        Record.inputs += map(task.spec.tokenizer.token, batch.packed.ids.tolist())


def test_inspect_shows_the_rows_that_fit_trains_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    same = [*options("ernie"), "--pretraining.masking.lexicon", SAMPLES / "lexicon.txt"]
    lit_bert("inspect", *same, "--output", "rows.jsonl")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.jsonl"]
    shown, rows, Record.inputs = capsys.readouterr().out, json_lines(tmp_path / "rows.jsonl"), []
    lit_bert("fit", *same, "--trainer.max_epochs", 1, f"--trainer.callbacks+={__name__}.Record")
    assert [token for row in rows for token in row["inputs"]] == Record.inputs

    for row in rows:
        pairs = enumerate(zip(row["tokens"], row["inputs"], strict=True))
        assert {i for i, (before, after) in pairs if before != after} <= set(row["targets"])
        assert [i for start, end, _ in row["units"] for i in range(start, end)] == row["targets"]
    start, end, _ = rows[0]["units"][0]
    assert (
        "⟦{} → {}⟧".format(*(" ".join(rows[0][k][start:end]) for k in ("inputs", "tokens")))
        in shown
    )
    targets, text = sum(len(r["targets"]) for r in rows), sum(len(r["tokens"]) - 3 for r in rows)
    assert f"{targets}, or {targets / text:.1%} of the text" in shown


def test_inspect_counts_unknown_tokens_for_any_task(pretrain_run, tmp_path, capsys):
    (tmp_path / "in.tsv").write_text("text\tlabel\n房间龘\ta\n好\tb\n", "utf-8")
    lit_bert(
        "inspect",
        "-c",
        "task/classify",
        "--model.pretrained",
        pretrain_run,
        "--data.train",
        tmp_path / "in.tsv",
    )
    shown = capsys.readouterr().out
    assert "[CLS] 房 间 [UNK] [SEP]" in shown
    assert "25.00% of the text" in shown


def test_embed_writes_an_array(pretrain_run, tmp_path):
    texts = NEW.read_text("utf-8").splitlines()
    same = ["-c", "task/embed", "--model.pretrained", pretrain_run, "--data.predict", NEW]
    lit_bert("predict", *same, "--data.batch_size", 4, "--output", tmp_path / "mean.npy")
    expected = [record["vector"] for record in Embed(pretrained=pretrain_run).predict(texts, 4)]
    np.testing.assert_array_equal(np.load(tmp_path / "mean.npy"), expected)

    lit_bert(
        "predict",
        *same,
        "--model.pooling",
        "tokens",
        "--model.layers",
        "[1,2]",
        "--output",
        tmp_path / "all.npy",
    )
    vectors, index = np.load(tmp_path / "all.npy"), json_lines(tmp_path / "all.tokens.jsonl")
    assert vectors.shape == (sum(len(each["tokens"]) for each in index), 64)
    means = [vectors[each["start"] : each["end"], 32:].mean(0) for each in index]
    np.testing.assert_allclose(means, expected, atol=1e-5)

    lit_bert("predict", *same, "--output", tmp_path / "mean.jsonl")
    np.testing.assert_allclose(
        [r["vector"] for r in json_lines(tmp_path / "mean.jsonl")], expected, atol=1e-5
    )


def test_a_language_model_is_scored_by_perplexity_and_continues_prompts(tmp_path):
    oracle = save(tmp_path / "gpt2", "gpt2", transformers.AutoModelForCausalLM)
    tokenizer, text = (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "gpt2"),
        "\n".join(TEXTS),
    )
    (tmp_path / "text").write_text(text, "utf-8")
    same = [
        "-c",
        "task/lm",
        "--model.pretrained",
        tmp_path / "gpt2",
        "--trainer.default_root_dir",
        tmp_path,
    ]
    lit_bert("test", *same, "--data.test", tmp_path / "text")
    ids = tokenizer(text + "<|endoftext|>", return_tensors="pt")["input_ids"]
    assert metrics(tmp_path)["test/perplexity"] == pytest.approx(
        oracle(ids, labels=ids).loss.exp().item(), rel=1e-4
    )
    lit_bert(
        "predict",
        *same,
        "--data.predict",
        tmp_path / "text",
        "--model.generation.min_new_tokens",
        5,
        "--output",
        tmp_path / "out",
    )
    for prompt, record in zip(TEXTS, json_lines(tmp_path / "out"), strict=True):
        assert prompt != record["text"] == prompt + record["continuation"]
