"""When a task with `quantize` turns its layers into int8, and what it then refuses."""

import ctypes
import platform
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from lightning import Callback, Trainer

from lit_bert.errors import UserError
from lit_bert.model.quantized import quantize
from lit_bert.ops.int8 import require_cpu

if TYPE_CHECKING:
    from lit_bert.training.module import Task


def refuse_training(task: "Task[Any]") -> None:
    if task.quantize or (task.built_spec and task.encoder.is_quantized):
        raise UserError("--model.quantize is for validate, test and predict; train without it")


def quantize_if_asked(task: "Task[Any]") -> None:
    """Call it once the weights are loaded."""
    if not (task.quantize and task.built_spec) or task.encoder.is_quantized:
        return
    require_cpu(task.device)
    if task.dtype != torch.float32:
        _refuse_precision(task.dtype)
    quantize(task, task.encoder)
    task.trained_precision = None  # Otherwise `predict` would repeat it where it is fast.
    if platform.libc_ver()[0] == "glibc":  # It would keep the memory of the fp32 weights.
        ctypes.CDLL(None).malloc_trim(0)


def check_trainer(trainer: Trainer) -> None:
    require_cpu(trainer.strategy.root_device)
    if trainer.precision != "32-true":
        _refuse_precision(trainer.precision)


def _refuse_precision(precision: object) -> NoReturn:
    raise UserError(f"--model.quantize int8 needs fp32 as its precision, not {precision}")


class Quantizer(Callback):
    """Checks the Trainer, and quantizes the task once Lightning has loaded any checkpoint."""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if task.quantize:
            check_trainer(trainer)

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        quantize_if_asked(task)

    on_test_start: Any = on_validation_start
    on_predict_start: Any = on_validation_start
