import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lit_bert.model.architecture import Architecture

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "samples"

SHAPE = {"layers": 2, "hidden_size": 32, "heads": 2, "ffn_size": 64}
ARCHITECTURE = Architecture(**SHAPE)
SMALL = [f"--model.architecture.{name}={value}" for name, value in SHAPE.items()]
REVIEWS = ["--data.train", SAMPLES / "reviews_train.tsv", "--data.val", SAMPLES / "reviews_val.tsv"]
# What the tests compare must not depend on whether the machine has a GPU or bf16.
ON_CPU = ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]

MASKED_VARIANTS = (
    "bert",
    "bert_wwm",
    "roberta",
    "roberta_wwm",
    "albert",
    "ernie",
    "nezha",
    "roformer",
    "modern",
    "deberta",
    "unilm",
    "mass",
)
BASELINES = ("skipgram", "glove", "elmo")
VARIANTS = dict.fromkeys(MASKED_VARIANTS, "pretrain") | dict.fromkeys(
    ("gpt", "gpt2", "gpt2_ml", "bert_lm"), "lm"
)

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def task_for(config):
    """A task that a built-in config suits."""
    group, name = config.split("/")
    if group in ("masking", "pairs") or name in ("electra", *BASELINES):
        return "pretrain"
    tags = group == "head" and name in ("crf", "softmax", "pointer", "efficient_pointer")
    return "tag" if tags else VARIANTS.get(name, "classify")


def _arguments(command, options):
    if command not in ("info", "export", "report", "new-task"):
        options = (*ON_CPU, *options)
    return [command, *map(str, options)]


def lit_bert(command, *options):
    from lit_bert.cli.main import main  # The op tests run without the command's packages.

    main(_arguments(command, options))


def python(*arguments, **environment):
    """Runs a fresh process, which must succeed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result


def lit_bert_process(command, *options):
    return python("-m", "lit_bert", *_arguments(command, options))


def trainer(folder, **options):
    import lightning  # It takes seconds to import, and the op tests do not need it.

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(default_root_dir=folder, **{"accelerator": "cpu", **quiet, **options})


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def validation_losses(run):
    """The validation losses on tokens, without the loss of any sentence-pair objective."""
    with (run / "logs/version_0/metrics.csv").open() as log:
        losses = [row.get("val/mlm_loss", row["val/loss"]) for row in csv.DictReader(log)]
    return [float(loss) for loss in losses if loss]


def weights(run, name="last"):
    return torch.load(run / f"checkpoints/{name}.ckpt", weights_only=True)["state_dict"]


def gold_answers(task, data):
    """Decodes the answers of a model that is certain of each gold start and end."""
    task.prepare(data, "fit")
    for batch in data.val_dataloader():
        logits = torch.zeros(len(batch.sources), 2)
        logits[batch.target_positions, batch.targets] = 30.0
        yield from zip(task.decode_batch(logits, batch), batch.examples, strict=True)


def json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[:-1]]


def batch_of(inputs):
    """Converts a padded batch from a transformers tokenizer to a packed batch."""
    from lit_bert.data.batch import Row, collate  # The op tests run without the data's packages.

    keep = inputs["attention_mask"].bool()
    all_segments = inputs.get("token_type_ids", torch.zeros_like(keep, dtype=torch.int64))
    rows = [
        Row(ids[real].numpy(), segments[real].numpy())
        for ids, segments, real in zip(inputs["input_ids"], all_segments, keep, strict=True)
    ]
    return collate(rows, range(len(rows)))


def pack(inputs):
    return batch_of(inputs).packed
