"""Compares a task with a run's `model/`, and rebuilds `best.ckpt` from it."""

from pathlib import Path
from typing import Any

import torch

from lit_bert.data.io.files import read_json_object
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.lora import merged
from lit_bert.runs.best import BestScore
from lit_bert.runs.checkpoint import Weights, read_checkpoint, save_checkpoint

# What only resuming reads. The last two are those of Lightning's `WeightAveraging`.
_TRAINING_STATE = ("optimizer_states", "lr_schedulers", "current_model_state", "averaging_state")


def holds_weights(run: Path, task: Any, weights: Weights) -> bool:
    """Whether `model/` has these weights of the task. Only one tensor is copied at a time."""
    converted = merged(weights)
    task.convert_weights(converted, saving=True)
    try:
        folder = ModelFolder.open(str(run / "model"))
        for name, tensor in converted.items():
            saved = folder.weight_map.read({name: tensor}, folder.weights, str(run)).get(name)
            # Not `equal`: a regression head that was loaded from `model/` was rescaled twice.
            if saved is None or not torch.allclose(saved, tensor.cpu(), rtol=1e-6, atol=1e-8):
                return False
    except UserError:  # The folder is missing or damaged, or a tensor has another shape.
        return False
    return True


def reads_texts_alike(run: Path, task: Any) -> bool:
    """Whether `model/` reads the same part of a long text as the task does."""
    notes = read_json_object(run / "model/config.json")["lit_bert"]
    saved = notes["max_length"], notes.get("long_texts", "start")
    return saved == (task.spec.max_length, task.spec.long_texts)


def rebuild_best_checkpoint(run: Path, task: Any) -> bool:
    """Writes `last.ckpt`'s settings with `model/`'s weights. Returns False if it lacks them."""
    last = read_checkpoint(run / "checkpoints/last.ckpt")
    try:
        folder = ModelFolder.open(str(run / "model"))
        weights = folder.weight_map.read(last["state_dict"], folder.weights, str(run))
    except UserError:
        return False
    if weights.keys() != last["state_dict"].keys():
        return False
    task.convert_weights(weights, saving=False)
    best = {key: value for key, value in last.items() if key not in _TRAINING_STATE}
    best |= {"state_dict": weights, "global_step": BestScore.in_checkpoint(last).best_step}
    save_checkpoint(best, run / "checkpoints/best.ckpt")
    return True
