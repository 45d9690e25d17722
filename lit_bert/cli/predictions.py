"""Writes `predict`'s records, in input order."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Literal

from lightning import Callback, Trainer

from lit_bert.cli.output import Write, check_output, check_suffix, json_lines, npy_array, rows_file
from lit_bert.cli.spreadsheets import check_workbook, csv_rows, flattened, workbook_rows
from lit_bert.data.batch import Batch
from lit_bert.data.kept_columns import beside
from lit_bert.errors import UserError
from lit_bert.training.datamodule import TaskData, data_of
from lit_bert.training.distributed import gather_from_ranks
from lit_bert.training.module import Prediction

log = logging.getLogger(__name__)

OutputFormat = Literal["jsonl", "csv", "tsv", "xlsx"]

TABLE_FORMATS = ("csv", "tsv", "xlsx")


def choose_format(path: Path | None, given: str | None, what: str) -> str:
    """`what` is written: vectors, or records of some kind."""
    vectors = what == "vectors"
    suffix = path.suffix.lower().removeprefix(".") if path else "jsonl"
    form = given or (suffix if suffix in TABLE_FORMATS else "jsonl")
    if vectors and (form in TABLE_FORMATS or suffix not in ("", "npy", "json", "jsonl")):
        raise UserError(f"--output: vectors go to a .npy or a .jsonl file, not to {path or '-'}")
    if vectors and not given and suffix in ("", "npy"):
        return "npy"
    if not given and form == "jsonl":
        check_suffix(path, f"{what} go to a .jsonl, .csv, .tsv or .xlsx file")
    return form


def record_writer(
    path: Path | None, form: str, what: str, occasional_keys: Sequence[str] = ()
) -> AbstractContextManager[Write]:
    if form == "xlsx":
        return workbook_rows(path, occasional_keys, what)
    if form in TABLE_FORMATS:
        return csv_rows(path, occasional_keys, "," if form == "csv" else "\t")
    return npy_array(path) if form == "npy" and path else json_lines(path)


class PredictionWriter(Callback):
    def __init__(self, output: str, form: str | None, inputs: list[Path], vectors: bool) -> None:
        self.path = check_output(output, inputs)
        self.form = choose_format(self.path, form, "vectors" if vectors else "predictions")
        self.files = [self.path] if self.path else []  # All that it may write.
        if self.path and self.form == "npy":
            self.files += [rows_file(self.path, has_tokens) for has_tokens in (True, False)]
        for file in self.files[1:]:
            check_output(str(file), inputs)
        self.open_files = ExitStack()
        self.count = 0

    def on_predict_start(self, trainer: Trainer, task: Any) -> None:
        if self.form == "xlsx":
            check_workbook(self.path, data_of(trainer).predict_dataloader().count)
        if trainer.is_global_zero:
            writer = record_writer(self.path, self.form, "predictions", task.occasional_keys)
            self.write = self.open_files.enter_context(writer)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        if self.form in TABLE_FORMATS:
            kept = len(batch.kept[0]) if batch.kept else 0
            pairs = zip(batch.examples, outputs, strict=True)
            outputs = [_table_row(data_of(trainer), *each, kept) for each in pairs]
        # The ranks' parts of a batch follow one another in the input.
        records = [record for part in gather_from_ranks(outputs) for record in part]
        self.count += len(records)
        for record in records if trainer.is_global_zero else ():
            self.write(record)

    def on_predict_end(self, trainer: Trainer, task: Any) -> None:
        self.open_files.close()
        if self.path:
            log.info("Wrote %s predictions to %s.", f"{self.count:,}", self.path)

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self.open_files.__exit__(type(exception), exception, exception.__traceback__)


def _table_row(data: TaskData[Any], example: Any, record: Prediction, kept: int) -> Prediction:
    """In a spreadsheet a prediction is of little use without the text that it is about.

    The first `kept` entries of the record are columns of the input, which stay one cell each.
    """
    items = list(record.items())
    predicted = dict(items[kept:])
    if "tags" in predicted:  # Beside a list of tags, `text` only repeats the input.
        predicted.pop("text", None)
    inputs = dict(zip(data.input_names, data.input_texts(example), strict=False))
    return beside(dict(items[:kept]), flattened(inputs | predicted))
