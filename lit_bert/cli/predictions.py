"""Writes `predict`'s records, in input order."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_bert.cli.output import check_output, json_lines, vectors
from lit_bert.errors import UserError
from lit_bert.tasks.base import gather_from_ranks

log = logging.getLogger(__name__)


class PredictionWriter(Callback):
    def __init__(self, output: str, inputs: Sequence[Path], are_vectors: bool) -> None:
        self.path, self.are_vectors = check_output(output, inputs), are_vectors
        if self.path and are_vectors:
            if self.path.suffix not in ("", ".npy", ".json", ".jsonl"):
                raise UserError(f"--output: vectors go to a .npy or a .jsonl file, not to {output}")
            check_output(str(self.path.with_suffix(".tokens.jsonl")), inputs)
        self.open_files = ExitStack()
        self.count = 0

    def on_predict_start(self, trainer: Trainer, task: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        path = self.path
        if path and self.are_vectors and path.suffix not in (".json", ".jsonl"):
            self.write = self.open_files.enter_context(vectors(path))
        else:
            self.write = self.open_files.enter_context(json_lines(path))

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        # The ranks' shares of a batch follow one another in the input.
        records = [record for share in gather_from_ranks(outputs) for record in share]
        self.count += len(records)
        for record in records if trainer.is_global_zero else ():
            self.write(record)

    def on_predict_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.open_files.close()
        if self.path:
            log.info("Wrote %s predictions to %s.", f"{self.count:,}", self.path)

    def on_exception(
        self, trainer: Trainer, task: LightningModule, exception: BaseException
    ) -> None:
        self.open_files.__exit__(type(exception), exception, exception.__traceback__)
