"""`Task.predict` in two steps, so that the inputs of several requests can share a batch."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np

from lit_bert.data.batch import Origin, Row, Rows
from lit_bert.data.kept_columns import Cells
from lit_bert.data.loader import collator
from lit_bert.errors import UserError
from lit_bert.serve.limits import Limits, RequestError
from lit_bert.training.module import Prediction, Task
from lit_bert.training.prediction import for_this_call, predict_batch
from lit_bert.training.prediction_inputs import batches_of


@dataclass(frozen=True)
class Order:
    """What a request asks for: the arguments of one call of `predict`."""

    inputs: Sequence[Any]
    options: Mapping[str, Any]
    may_truncate: bool = True


@dataclass(frozen=True)
class EncodedInput:
    index: int  # Its place in its own request, which seeds any sampling as it does in `predict`.
    example: Any
    row: Row
    kept: Cells
    tokens: int  # In all its windows.


@dataclass(frozen=True)
class EncodedOrder:
    task: Task[Any]  # With the order's options.
    rows: Rows
    inputs: list[EncodedInput]
    truncated: int
    warnings: list[str]


class Predictor:
    def __init__(self, task: Task[Any], options: Mapping[str, Any], limits: Limits) -> None:
        """`options` apply to every request."""
        self.task = task
        self.options = options
        self.limits = limits
        self._spec = task.complete_spec(task.spec)
        self._data = task.data_class()
        self._data.adopt_spec(task.spec)
        self._random = np.random.default_rng(0)  # Rows to predict draw nothing from it.
        # This readies the task, such as by quantizing it, and a wrong option stops the command.
        task.predict([], **options)

    def encode(self, order: Order) -> EncodedOrder:
        """Each order is read alone, or one request's records would decide another's columns."""
        task, spec, options = self.task, self._spec, {**self.options, **order.options}
        with _collected_warnings() as warnings:
            if options:
                task = for_this_call(task, options.pop("max_length", None), options)
                spec = task.complete_spec(task.spec)
            loader = batches_of(task.data_class, order.inputs, spec, 1, options)
        rows, examples = loader.rows, loader.examples or ()
        # In some layouts a record holds many examples, as a passage holds its questions.
        self.limits.check("max_inputs", len(examples), f"the request has {len(examples):,} inputs")
        if (truncated := self._data.truncated(rows)) and not order.may_truncate:
            message = f"{truncated} inputs exceed {spec.max_length} tokens, and truncate is false"
            raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        inputs = []
        for index, example in enumerate(examples):
            if not any(self._data.input_texts(example)):
                raise UserError(f"input {index} has no text")
            row = rows.draw(index, self._random)
            tokens = sum(len(window.ids) for window in (row, *row.more))
            self.limits.check("max_tokens", tokens, f"input {index} needs {tokens:,} tokens")
            kept = loader.kept[index] if loader.kept else {}
            inputs.append(EncodedInput(index, example, row, kept, tokens))
        return EncodedOrder(task, rows, inputs, truncated, warnings)

    def predict(self, first: EncodedOrder, inputs: Sequence[EncodedInput]) -> list[Prediction]:
        """The inputs may come from any orders that have the same options as the first."""
        rows, examples = [each.row for each in inputs], [each.example for each in inputs]
        kept = [each.kept for each in inputs]
        batch = collator(first.rows)(rows, [each.index for each in inputs])
        batch.origin = Origin(lambda: examples, lambda: rows, kept if any(kept) else ())
        records = predict_batch(first.task, batch)
        if len(records) != len(inputs):  # One client would get the answer of another.
            raise RuntimeError(f"predict_step gave {len(records)} records for {len(inputs)} inputs")
        return records


class _WarningList(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage().removeprefix("Warning: "))


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """What the readers say concerns the client, may quote its text, and would flood the log."""
    log, collector = logging.getLogger("lit_bert"), _WarningList()
    handlers, log.handlers = log.handlers, [collector]
    try:
        yield collector.messages
    finally:
        log.handlers = handlers
