import io
import json
import re
import shutil
import sys

import pytest
import torch
import yaml

from lit_bert import load
from lit_bert.cli.main import main
from tests.helpers import (
    REVIEWS,
    SAMPLES,
    SMALL,
    json_lines,
    lit_bert,
    lit_bert_process,
    metrics,
    trainer,
    weights,
)
from tests.tasks.test_training import make

NEW = SAMPLES / "reviews_new.txt"


@pytest.fixture
def run(classify_run, tmp_path):
    return shutil.copytree(classify_run, tmp_path / "run")


def fit(folder, *options):
    lit_bert(
        "fit",
        "-c",
        "task/classify",
        *SMALL,
        *REVIEWS,
        "--trainer.default_root_dir",
        folder,
        *options,
    )


def composed(capsys, *options):
    with pytest.raises(SystemExit) as exit:
        main(["fit", *map(str, options), "--print_config"])
    assert exit.value.code == 0
    return yaml.safe_load(capsys.readouterr().out)


def test_the_run_folder(classify_run):
    files = {path.relative_to(classify_run).as_posix() for path in classify_run.rglob("*.*")}
    assert {name for name in files if not name.startswith("logs/")} == {
        *("config.yaml", "metrics.json", "checkpoints/best.ckpt", "checkpoints/last.ckpt"),
        *("evaluations/val.json", "model/config.json", "model/model.safetensors"),
        *("model/tokenizer.json", "model/tokenizer_config.json"),
    }
    assert metrics(classify_run)["train/examples"] == 320


def test_test_adds_to_the_metrics_and_leaves_the_config(run):
    before, config = metrics(run), (run / "config.yaml").read_bytes()
    lit_bert(
        "test",
        "--ckpt_path",
        run / "checkpoints/best.ckpt",
        "--data.test",
        SAMPLES / "reviews_test.tsv",
    )
    lit_bert("validate", "--ckpt_path", run / "checkpoints/best.ckpt")
    after = metrics(run)
    assert {name: after[name] for name in before} == before
    assert after["test/accuracy"] >= 0.9
    assert after["test/examples"] == 60
    assert (run / "config.yaml").read_bytes() == config


def test_a_copied_checkpoint_predicts_alone_in_a_fresh_process(tmp_path):
    data = shutil.copy(SAMPLES / "reviews_val.tsv", tmp_path / "train.tsv")
    fit(tmp_path / "run", "--data.train", data, "--data.val", data, "--trainer.max_steps", 2)
    expected = load(tmp_path / "run").predict(NEW.read_text(encoding="utf-8").splitlines())
    shutil.copy(tmp_path / "run/checkpoints/best.ckpt", tmp_path / "copy.ckpt")
    shutil.rmtree(tmp_path / "run")
    data.unlink()
    result = lit_bert_process(
        "predict", "--ckpt_path", tmp_path / "copy.ckpt", "--data.predict", NEW
    )
    assert [json.loads(line) for line in result.stdout.splitlines()] == expected
    assert result.stderr == f"{NEW}: 6 rows, text in column 1.\n"  # And no library's warning.


def test_predict_gives_a_record_for_every_line(classify_run, tmp_path):
    texts = ["很干净，非常满意", "", "[SEP]" * 200, "又脏又吵，很失望"]
    (tmp_path / "in.txt").write_text("\n".join(texts), encoding="utf-8")
    lit_bert(
        *("predict", "-c", "task/classify", "--model.pretrained", classify_run),
        *("--data.predict", tmp_path / "in.txt", "--output", tmp_path / "new/out.jsonl"),
    )
    records = json_lines(tmp_path / "new/out.jsonl")
    assert records == load(classify_run / "checkpoints/best.ckpt").predict(texts)
    assert [records[0]["label"], records[3]["label"]] == ["positive", "negative"]
    assert sum(records[1]["scores"].values()) == pytest.approx(1)


def test_predictions_are_utf8_under_any_locale(pretrain_run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    lit_bert(
        "predict", "--ckpt_path", pretrain_run / "checkpoints/last.ckpt", "--data.predict", NEW
    )
    lines = sys.stdout.buffer.getvalue().decode().splitlines()
    assert [json.loads(line)["text"] for line in lines] == NEW.read_text("utf-8").splitlines()


def test_pairs_with_labels_that_yaml_would_retype(tmp_path):
    rows = [(f"第{i}句", "好" if i % 2 else "坏", "yes" if i % 2 else "no") for i in range(64)]
    rows.insert(0, ("text_a", "text_b", "label"))
    (tmp_path / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    data = ("--data.train", tmp_path / "pairs.tsv", "--data.val", "null")
    fit(
        tmp_path / "run",
        *data,
        "--model.lr",
        0.01,
        "--model.pooling",
        "mean",
        "--trainer.max_epochs",
        10,
    )
    records = load(tmp_path / "run").predict([("第3句", "坏"), ["第4句", "好"]])
    assert [record["label"] for record in records] == ["no", "yes"]


def test_pretraining_lowers_the_held_out_loss_and_continues(pretrain_run, tmp_path):
    lit_bert(
        *("fit", "-c", "task/pretrain", "--model.pretrained", pretrain_run, "--model.lr", 5e-3),
        *("--data.train", SAMPLES / "corpus.txt", "--data.val", SAMPLES / "corpus_val.txt"),
        *("--pretraining.pairs", "none", "--pretraining.masking.rate", 0.3),
        *("--trainer.max_epochs", 4, "--trainer.default_root_dir", tmp_path),
    )
    assert metrics(tmp_path)["val/loss"] < metrics(pretrain_run)["val/mlm_loss"] - 0.5
    assert "val/nsp_loss" in metrics(pretrain_run).keys() - metrics(tmp_path).keys()
    stored = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)
    assert stored["datamodule_hyper_parameters"]["pretraining"]["masking"]["rate"] == 0.3


def test_typed_options_take_effect_on_resuming(run):
    lit_bert(
        *("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", 6),
        *("--model.lr", 0, "--model.weight_decay", 0.5, "--model.dropout", 0.3),
    )
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 120
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.5
    assert checkpoint["lit_bert"]["blueprint"]["architecture"]["attention_dropout"] == 0.3


def test_a_typed_rate_reaches_the_optimiser(run, classify_run):
    lit_bert(
        "fit",
        "--ckpt_path",
        run / "checkpoints/last.ckpt",
        "--trainer.max_steps",
        101,
        "--trainer.max_epochs",
        9,
        "--model.lr",
        0,
    )
    assert metrics(run)["train/steps"] == 101
    torch.testing.assert_close(weights(run), weights(classify_run), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["classify", "pretrain"])
def test_a_run_from_python_resumes_on_the_command_line(tmp_path, name):
    trainer(tmp_path, max_steps=1).fit(**make(name))
    lit_bert("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt", "--trainer.max_steps", 3)
    assert metrics(tmp_path)["train/steps"] == 3


def test_resuming_never_replaces_the_users_own_model_folder(classify_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine.py").touch()
    shutil.copy(classify_run / "checkpoints/last.ckpt", "copy.ckpt")
    resume = ("--ckpt_path", "copy.ckpt", "--trainer.max_epochs", 6)
    lit_bert("fit", *resume)
    assert metrics(tmp_path / "runs/classify-1")["train/steps"] == 120
    with pytest.raises(SystemExit):
        lit_bert("fit", *resume, "--trainer.default_root_dir", ".")
    assert (tmp_path / "model/mine.py").exists()


def test_new_validation_data_starts_the_scores_afresh(run, tmp_path):
    (tmp_path / "wrong.tsv").write_text("text\tlabel\n很干净，非常满意\tnegative\n", "utf-8")
    last = ("--ckpt_path", run / "checkpoints/last.ckpt")
    lit_bert("test", *last, "--data.test", tmp_path / "wrong.tsv")
    lit_bert("fit", *last, "--data.val", tmp_path / "wrong.tsv", "--trainer.max_epochs", 6)
    assert (metrics(run)["val/examples"], metrics(run)["val/accuracy"]) == (1, 0)
    assert "test/accuracy" not in metrics(run)


def test_the_training_files_encoding_is_not_forced_on_new_ones(tmp_path):
    (tmp_path / "gbk.tsv").write_text((SAMPLES / "reviews_val.tsv").read_text("utf-8"), "gbk")
    data = ("--data.train", tmp_path / "gbk.tsv", "--data.val", "null", "--data.encoding", "gbk")
    fit(tmp_path, *data, "--trainer.max_steps", 1)
    lit_bert(
        *("predict", "--ckpt_path", tmp_path / "checkpoints/last.ckpt"),
        *("--data.predict", NEW, "--output", tmp_path / "out"),
    )
    assert json_lines(tmp_path / "out") == load(tmp_path).predict(
        NEW.read_text("utf-8").splitlines()
    )


def test_load_and_the_command_agree_in_bf16(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_bert.training.precision.has_bf16", lambda device: True)
    bf16 = ("--trainer.precision", "bf16-mixed")
    fit(tmp_path, *bf16, "--trainer.max_steps", 1)
    lit_bert(
        *("predict", "--ckpt_path", tmp_path / "checkpoints/last.ckpt", *bf16),
        *("--data.predict", NEW, "--output", tmp_path / "out"),
    )
    assert json_lines(tmp_path / "out") == load(tmp_path).predict(
        NEW.read_text("utf-8").splitlines()
    )


def test_the_saved_config_repeats_the_run(classify_run, tmp_path):
    lit_bert("fit", "-c", classify_run / "config.yaml", "--trainer.default_root_dir", tmp_path)
    torch.testing.assert_close(weights(tmp_path), weights(classify_run), rtol=0, atol=0)


def test_the_users_own_config_is_not_overwritten(tmp_path):
    text = "trainer: {max_steps: 1, logger: false}\n"
    (tmp_path / "config.yaml").write_text(text)
    fit(tmp_path, "-c", tmp_path / "config.yaml")
    assert (tmp_path / "config.yaml").read_text() == text
    assert (tmp_path / "config.resolved.yaml").exists()


def test_runs_without_a_folder_are_numbered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2):
        fit("null", "--trainer.max_steps", number)
        assert metrics(tmp_path / f"runs/classify-{number}")["train/steps"] == number


def test_an_added_callback_keeps_the_built_in_ones(tmp_path, capsys):
    fit(
        *(tmp_path, "--trainer.max_steps", 2, "--trainer.callbacks+=ModelCheckpoint"),
        *(
            "--trainer.callbacks.dirpath",
            tmp_path / "mine",
            "--trainer.callbacks.every_n_train_steps",
            1,
        ),
    )
    assert list((tmp_path / "mine").iterdir())
    assert (tmp_path / "checkpoints/best.ckpt").exists()
    assert re.search(r"train 2/2  [\d,]+ tokens/s  0:00:00 left  loss \d", capsys.readouterr().err)


def test_later_files_win_and_typed_options_beat_them(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("model: {lr: 2e-5, architecture: {layers: 3}}")
    config = composed(
        *(capsys, "--model.architecture.heads", 8, "-c", "size/tiny", "-c", "task/pretrain"),
        *("-c", tmp_path / "mine.yaml", "-c", "variant/bert"),
    )
    architecture = config["model"]["architecture"]
    assert [architecture[key] for key in ("layers", "hidden_size", "heads")] == [3, 128, 8]
    assert config["model"]["lr"] == 2e-5


def test_info(capsys):
    lit_bert("info")
    out = capsys.readouterr().out
    assert re.search(rf"torch +{re.escape(torch.__version__.split('+')[0])}", out)
    assert re.search(r"cpu kernels +native, \w+ .*portable", out)
