"""Tiny teachers with random weights, and short runs of their students."""

from dataclasses import replace

import lightning
import torch

from tests.helpers import ARCHITECTURE, SAMPLES, trainer

# Large weights give each text its own outputs, and with no dropout a loss can be worked out.
TEACHER = replace(ARCHITECTURE, layers=4, init_std=0.2).with_dropout(0)
NARROW = replace(TEACHER, layers=2, hidden_size=16)
ENTITIES, FAQ = SAMPLES / "entities_val.txt", SAMPLES / "faq_val.csv"


def reviews(part):
    lines = (SAMPLES / f"reviews_{part}.tsv").read_text("utf-8").splitlines()[1:]
    return [dict(zip(("text", "label"), line.split("\t"), strict=True)) for line in lines]


def without_labels(records):
    return [{"text": record["text"]} for record in records]


def untrained(folder, kind, train, architecture=TEACHER, reading=None, **options):
    torch.manual_seed(1)
    task = kind(architecture=architecture, **options)
    task.prepare(kind.data_class(train=train, val_share=0, **reading or {}))
    for name, weight in task.named_parameters():
        if "transitions" in name or "norm" in name:
            weight.data += torch.randn_like(weight) * (1 if "transitions" in name else 0.1)
    task.save_folder(folder)
    return folder


def fit(task, folder=None, steps=1, ckpt_path=None, trainer_options=None, **reading):
    lightning.seed_everything(0, verbose=False)
    data = task.data_class(**{"val_share": 0, **reading})
    options = {"enable_checkpointing": folder is not None, **(trainer_options or {})}
    fitter = trainer(folder, max_steps=steps, num_sanity_val_steps=0, **options)
    fitter.fit(task, data, ckpt_path=ckpt_path)
    return task


def first_loss(task, accumulate=1, **reading):
    """The task must have a learning rate of 0, so that it keeps the weights behind the loss."""
    options = {"accumulate_grad_batches": accumulate}
    fit(task, trainer_options=options, **{"batch_size": 64, **reading})
    return float(task.trainer.callback_metrics["train/loss"])


def batch_for(task, inputs):
    data = task.data_class(predict=inputs, batch_size=len(inputs))
    task.prepare(data, "predict")
    return next(iter(data.predict_dataloader()))
