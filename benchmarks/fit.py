"""Our side of the training benchmark. It runs `lit-bert fit`, and pauses after each step."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities import move_data_to_device

from benchmarks.settings import LEARNING_RATE, PRECISIONS
from benchmarks.timing import now
from benchmarks.workers import Pipe, forget_peak_memory, peak_memory
from lit_bert.cli.main import main
from lit_bert.data.batch import Batch
from lit_bert.training.datamodule import data_of

_SHOWN_BATCHES = 200  # With this many, transformers' sampler reaches its tightest grouping.


class Turns(Callback):
    """Times from the end of one step to the end of the next, including loading and logging."""

    pipe: ClassVar[Pipe]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        data = data_of(trainer)
        steps = data.train_dataloader().steps()
        first = steps.order[: _SHOWN_BATCHES * data.batch_size].tolist()
        self.pipe.send([steps.row(index) for index in first])
        forget_peak_memory()
        self._wait()

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        lap = now() - self.began
        on_host = move_data_to_device(batch, "cpu")
        self.pipe.send((lap, peak_memory(), on_host))
        self._wait()

    def _wait(self) -> None:
        self.pipe.receive()
        self.began = now()


def options(
    task: str,
    folder: Path,
    dtype: torch.dtype,
    device: str,
    file: Path,
    batch_size: int,
    length: int,
    run: Path,
) -> dict[str, object]:
    """The options that train the model in `folder` as the baselines do."""
    return {
        "task": task,
        "model.pretrained": folder,
        "model.lr": LEARNING_RATE,
        "model.warmup": 0,
        "data.train": file,
        "data.batch_size": batch_size,
        "data.max_length": length,
        "trainer.accelerator": device,
        "trainer.devices": 1,
        "trainer.precision": PRECISIONS[dtype],
        "trainer.max_steps": 10000,  # It is stopped long before.
        "trainer.limit_val_batches": 0,
        "trainer.enable_checkpointing": "false",
        "trainer.default_root_dir": run,
    }


def serve(pipe: Pipe, options: dict[str, object]) -> None:
    """Send the epoch's first sequences. Then, on request, a step's time, peak memory and batch."""
    Turns.pipe = pipe
    typed = [f"--{name}={value}" for name, value in options.items()]
    main(["fit", *typed, f"--trainer.callbacks+={Turns.__module__}.{Turns.__name__}"])
