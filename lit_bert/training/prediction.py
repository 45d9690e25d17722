"""Prediction from Python, which many threads may call at once, and the columns that it keeps."""

import copy
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from lightning import Callback, Trainer
from torch import nn

from lit_bert.classes import is_overridden
from lit_bert.config.groups import check_range
from lit_bert.data.batch import Batch
from lit_bert.data.kept_columns import beside
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.training.loading import load_pretrained
from lit_bert.training.precision import autocast_as_trained
from lit_bert.training.prediction_inputs import batches_of
from lit_bert.training.quantizing import quantize_if_asked

if TYPE_CHECKING:
    from lit_bert.training.module import Prediction, Task


def predict(
    task: "Task[Any]",
    inputs: Iterable[Any],
    batch_size: int,
    max_length: int | None,
    options: dict[str, Any],
) -> list["Prediction"]:
    if isinstance(inputs, str):
        raise UserError("predict takes a list of inputs; put a single text in a list")
    check_range("batch_size", batch_size, at_least=1)
    with _ready(task):
        if max_length is not None or options:
            task = for_this_call(task, max_length, options)
        spec = task.complete_spec(task.spec)
        batches = batches_of(task.data_class, inputs, spec, batch_size, options)
        records = []
        for number, batch in enumerate(batches):
            records += predict_batch(task, batch, number)
        return records


def predict_batch(task: "Task[Any]", batch: Batch, number: int = 0) -> list["Prediction"]:
    """The records of one batch, from a task that is in eval mode."""
    device = task.device
    precision = task.trained_precision if task.dtype == torch.float32 else None
    # Batches are made on the CPU, and Lightning is slow to find that none of it has to move.
    moves = device.type != "cpu" or is_overridden(type(task), "transfer_batch_to_device")
    with torch.inference_mode(), autocast_as_trained(precision, device.type):
        moved = task.transfer_batch_to_device(batch, device, 0) if moves else batch
        return _with_kept_columns(task, task.predict_step(moved, number), batch)


def for_this_call(
    task: "Task[Any]", max_length: int | None, options: dict[str, Any]
) -> "Task[Any]":
    """A copy that shares the task's layers, so that other calls keep their own options."""
    check_range("max_length", max_length, at_least=3)
    if max_length and max_length > (longest := task.spec.architecture.longest_row):
        raise UserError(f"max_length is {max_length}, but the model takes only {longest} tokens")
    task = copy.copy(task)
    task.built_spec = replace(task.spec, max_length=max_length or task.spec.max_length)
    task.take_call_options(options)
    return task


@dataclass
class _Callers:
    """The calls of `predict` that are running on one task."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    count: int = 0
    were_training: list[nn.Module] = field(default_factory=list)


# This is not an attribute of the task, because a lock cannot be pickled or copied.
_CALLERS = WeakKeyDictionary[nn.Module, _Callers]()


@contextmanager
def _ready(task: "Task[Any]") -> Iterator[None]:
    """The first caller loads the weights and turns dropout off. The last turns it on again."""
    callers = _CALLERS.setdefault(task, _Callers())
    with callers.lock:
        if task.built_spec is None and task.pretrained:
            load_pretrained(task, ModelFolder.open(task.pretrained))
        quantize_if_asked(task)
        callers.were_training += _in_training(task)
        if callers.were_training:
            task.eval()
        callers.count += 1
    try:
        yield
    finally:
        with callers.lock:
            callers.count -= 1
            while callers.were_training and not callers.count:
                callers.were_training.pop().training = True


def _in_training(task: nn.Module) -> list[nn.Module]:
    """`Module.modules` takes several times as long, because it builds each module's name."""
    modules = [task]
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return [module for module in modules if module.training]


def _with_kept_columns(task: "Task[Any]", records: list[Any], batch: Batch) -> list[Any]:
    if not (kept := batch.kept):
        return records
    pairs = zip(kept, records, strict=True)
    return [beside(cells, record, task.occasional_keys) for cells, record in pairs]


class ColumnKeeper(Callback):
    """Adds the kept columns to the records, before other callbacks or the caller get them."""

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        if batch.kept:
            outputs[:] = _with_kept_columns(pl_module, outputs, batch)
