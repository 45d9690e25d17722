"""Each ends in one line that names the cause, and a non-zero exit, before anything is written."""

import shlex

import pytest
import torch

from lit_bert.cli.main import main
from tests.helpers import SAMPLES, SMALL, lit_bert

FIT = "fit -c task/classify -c size/tiny --data.train {train} --trainer.default_root_dir out"
PRETRAIN = "fit -c task/pretrain -c size/tiny --data.train {corpus}"
LM = "fit -c task/lm -c size/tiny --data.train {corpus}"
INSPECT = "inspect -c task/lm -c size/tiny --data.train neutral.tsv"
EMBED = "-c task/embed --model.pretrained {base} --data.predict {train}"
MISTAKES = {
    f"{PRETRAIN} -c variant/gpt2": "train it with -c task/lm",
    f"{PRETRAIN} -c variant/bert_lm --model.pretrained {{base}}": "train it with -c task/lm",
    f"{PRETRAIN} -c variant/mass --pretraining.pairs sop": "pairs sop needs bidirectional",
    f"{PRETRAIN} -c variant/mass --pretraining.masking.unit ngram": "masking.unit ngram",
    f"{PRETRAIN} --pretraining.mix.seq2seq 2": "pretraining.mix is for objective unilm",
    f"{PRETRAIN} --pretraining.masking.lexicon {{corpus}}": "masking.lexicon has no effect",
    f"{PRETRAIN} -c variant/ernie --pretraining.masking.lexicon nowhere": "lexicon: no file found",
    f"{PRETRAIN} --data.train {{train}} --data.layout sentences": "needs at least two documents",
    f"{PRETRAIN} --model.architecture.model_type t5": "supported: bert, roberta",
    f"{PRETRAIN} --model.architecture.layer_groups 3": "layer_groups (3) must be at most",
    f"{PRETRAIN} --data.add_tokens nowhere.txt": "--data.add_tokens: no file found",
    f"{PRETRAIN} -c variant/bert_wwm --pretraining.masking.segmented true": "few spaces",
    f"{FIT} --pretraining.optimizer.name lamb": "no effect on task/classify",
    f"predict {EMBED} --output out.csv": "to a .npy or a .jsonl file",
    f"{FIT} --model.patience 2 --data.val_share 0": "--model.patience needs --data.val",
    f"{FIT} --model.class_weights '{{{{good: 2}}}}'": "--model.class_weights has 'good'",
    f"{FIT} --data.problem regression": "line 2: regression needs a number",
    f"{LM} -c variant/gpt2 --model.freeze all": "leaves nothing to train",
    f"{LM} -c variant/unilm": "objective unilm is for -c task/pretrain",
    f"{LM} --pretraining.pairs sop": "--pretraining.pairs is for task/pretrain",
    f"{LM} --pretraining.masking.rate=0.3": "--pretraining.masking.rate is for task/pretrain",
    f"{LM} --model.generation.beams 2 --model.generation.top_k 5": "cannot be combined",
    f"{FIT} -c variant/gpt --model.pooling cls": "choose last or mean",
    f"test {EMBED}": "test needs --data.test",
    f"predict {EMBED} --model.layers 3": "--model.layers takes numbers from 0",
    f"{INSPECT} --output neutral.tsv": "also an input",
    "fit --ckpt_path {last} --pretraining.optimizer.name lamb": "optimizer.name cannot change",
    "train": "no command 'train'",
    "fit --data.train {train}": "choose a task",
    "fit -c task/clasify": "task/classify, task/embed",
    "fit -c broken.yaml": "broken.yaml is not valid YAML",
    "fit -c future.yaml": "format version 99",
    "fit -c task/classify": "fit needs --data.train",
    f"{FIT} --data.val nowhere.tsv": "--data.val: no file found at nowhere.tsv",
    f"{FIT} --model.learning_rate 1": "model.learning_rate",
    f"{FIT} --model.lr fast": "model.lr",
    f"{FIT} --model.dropout 1.5": "--model.dropout must be",
    f"{FIT} --model.architecture.heads 5": "must be a multiple of",
    f"{FIT} --data.val_share 1": "--data.val_share must be at least 0 and below 1",
    f"{FIT} --data.delimiter ab": "--data.delimiter must be one character",
    f"{FIT} --data.header 500": "line 500 is blank, or too far down",
    f"{FIT} --data.encoding klingon": "no encoding named klingon",
    f"{FIT} --data.train - --data.val -": "only one of the --data options",
    f"{FIT} --data.train - -c trainer/ddp --trainer.devices 2": "cannot share a pipe",
    f"{FIT} --trainer.strategy fsdp": "the strategy fsdp would give wrong",
    f"{FIT} --trainer.strategy deepspeed_stage_3": "to shard the model -c trainer/fsdp",
    f"{FIT} --trainer.strategy.class_path ModelParallelStrategy": "would give wrong gradients",
    f"{FIT} --data.batch_size 0": "--data.batch_size must be at least 1",
    f"{FIT} --data.max_length 513": "--data.max_length is 513, but the model has only 512",
    f"{FIT} --data.val neutral.tsv": "neutral.tsv, line 3: unknown label 'neutral'",
    f"{FIT} --data.label_column mood": "has no column 'mood'",
    f"{FIT} --model.pretrained ./no/such/folder": "there is no folder ./no/such/folder",
    f"{FIT} --trainer.accelerator abacus": "abacus",
    f"{FIT} --data.val {{train}} --trainer.val_check_interval 999": "val_check_interval",
    f"{FIT} --trainer.max_epochs -1": "the run has no end",
    f"{FIT} --trainer.default_root_dir {{run}}": "already holds checkpoints/last.ckpt",
    f"{FIT} --trainer.default_root_dir neutral.tsv": "neutral.tsv is not a folder",
    "fit -c task/pretrain --data.train {train} --pretraining.masking.rate 0": "masking.rate",
    f"{FIT} --trainer.max_epochs 0": "--trainer.max_epochs must be above 0",
    f"{FIT} --trainer.accumulate_grad_batches 0": "accumulate_grad_batches must be above 0",
    f"{FIT} --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_loss": "val/loss",
    f"{FIT} --seed_everything -1": "--seed_everything must be",
    f"{FIT} --data.test nowhere.tsv": "--data.test: no file found",
    f"{FIT} --data.val a.tsv b.tsv": "put a glob in quotes",
    f"{FIT} --data.text_columns label": "also a text column",
    "fit --ckpt_path {best} --trainer.default_root_dir {base}": "already holds checkpoints",
    "test -c task/classify --data.test {train}": "give --ckpt_path or --model.pretrained",
    "test -c task/classify --data.test {train} --model.pretrained {base}": "no trained classifier",
    "test --ckpt_path nowhere.ckpt": "no checkpoint file nowhere.ckpt",
    "test --ckpt_path neutral.tsv": "not a checkpoint",
    "test --ckpt_path foreign.ckpt": "not written by lit_bert",
    "test --ckpt_path {best}": "test needs --data.test",
    "test --ckpt_path {best} --data.test neutral.tsv": "line 3: unknown label 'neutral'",
    "test --ckpt_path {best} -c task/pretrain": "of task classify, not pretrain",
    "fit --ckpt_path {best} -c size/mini": "--model.architecture cannot change",
    "fit --ckpt_path {best} --model.pooling mean": "--model.pooling cannot change",
    "fit --ckpt_path {best} --seed_everything 1": "--seed_everything cannot change",
    "predict --ckpt_path {best} --data.predict neutral.tsv --output ./neutral.tsv": "also an input",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_mistake(command, tmp_path, monkeypatch, capsys, pretrain_run, classify_run):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "neutral.tsv").write_text("text\tlabel\n好\tpositive\n还行\tneutral\n", "utf-8")
    (tmp_path / "broken.yaml").write_text("model: {lr: 1\n")
    (tmp_path / "future.yaml").write_text("format_version: 99\n")
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    before = sorted(tmp_path.rglob("*"))
    paths = {"train": SAMPLES / "reviews_val.tsv", "base": pretrain_run, "run": classify_run}
    paths["last"] = pretrain_run / "checkpoints/last.ckpt"
    paths["corpus"] = SAMPLES / "corpus_val.txt"
    paths["best"] = classify_run / "checkpoints/best.ckpt"
    capsys.readouterr()

    with pytest.raises(SystemExit) as exit:
        main([word.format(**paths) for word in shlex.split(command)])
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert exit.value.code == 2
    assert last_line.startswith("lit-bert: error: ")
    assert MISTAKES[command] in last_line
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("task", "file", "options"),
    [
        ("classify", "reviews_val.tsv", ["--model.threshold", 0.3]),
        ("tag", "entities_val.txt", ["--model.crf_lr", 0.1, "--model.crf", "false"]),
    ],
)
def test_an_option_with_no_effect_gets_a_warning(capsys, task, file, options):
    lit_bert("inspect", "-c", f"task/{task}", *SMALL, "--data.train", SAMPLES / file, *options)
    assert capsys.readouterr().err.count(f"{options[0]} has no effect") == 1
