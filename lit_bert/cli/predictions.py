"""Writes `predict`'s records as JSON Lines, in input order."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from lightning import Callback, LightningModule, Trainer

from lit_bert.errors import UserError
from lit_bert.storage import replacing
from lit_bert.tasks.base import gather_from_ranks

log = logging.getLogger(__name__)


class PredictionWriter(Callback):
    def __init__(self, output: str, inputs: Sequence[Path]) -> None:
        self.path = None if output == "-" else Path(output).expanduser()
        if self.path and self.path.is_dir():
            raise UserError(f"--output: {output} is a folder")
        if self.path and self.path.exists() and any(map(self.path.samefile, inputs)):
            raise UserError(f"--output: {output} is also an input, and would be overwritten")
        self.stream: TextIO = sys.stdout
        self.open_files = ExitStack()
        self.count = 0

    def on_predict_start(self, trainer: Trainer, task: LightningModule) -> None:
        if self.path and trainer.is_global_zero:
            path = self.path
            if path.is_file() or not path.exists():  # Not a pipe or a device, which must stay one.
                path = self.open_files.enter_context(replacing(path.resolve()))
            self.stream = self.open_files.enter_context(path.open("w", encoding="utf-8"))

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        # The ranks' shares of a batch follow one another in the input.
        records = [record for share in gather_from_ranks(outputs) for record in share]
        self.count += len(records)
        if trainer.is_global_zero:
            self.stream.writelines(json.dumps(r, ensure_ascii=False) + "\n" for r in records)

    def on_predict_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.open_files.close()
        if self.path:
            log.info("Wrote %s predictions to %s.", f"{self.count:,}", self.path)

    def on_exception(
        self, trainer: Trainer, task: LightningModule, exception: BaseException
    ) -> None:
        self.open_files.__exit__(type(exception), exception, exception.__traceback__)
