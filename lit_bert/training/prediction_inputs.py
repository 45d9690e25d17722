"""Turns the inputs of a prediction into batches: a stream of files, or a list in memory."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lit_bert.classes import is_users_class, users_options
from lit_bert.data.io.files import in_memory
from lit_bert.data.io.frames import has_columns
from lit_bert.data.io.source import Source
from lit_bert.data.kept_columns import Cells, choose_columns, names_in, with_cells
from lit_bert.data.loader import Loader, Stream, warn_of_truncation
from lit_bert.training.spec import Spec

if TYPE_CHECKING:
    from lit_bert.training.datamodule import TaskData

Input = tuple[Any, Cells]  # An example, and its row of the input if any columns are kept.


def stream_of(data: "TaskData[Any]") -> Stream[Input]:
    """The input is read through once first, so that a bad row stops it before any output."""
    read = partial(data.splits["predict"].stream, partial(_read, data))
    count, columns = _survey(data, read())
    return Stream(read, count, partial(_loader, data, columns), data.truncation_advice())


def batches_of(
    data_class: "type[TaskData[Any]]",
    inputs: Iterable[Any],
    spec: Spec,
    batch_size: int,
    options: Mapping[str, Any],
) -> Loader:
    """The batches for `Task.predict`. Records are read as they would be from a file."""
    items = list(Source(inputs).records) if has_columns(inputs) else inputs
    items = items if in_memory(items) else list(items)
    are_records = in_memory(items) and all(isinstance(item, Mapping) for item in items)
    first: Cells = next(iter(items), {}) if are_records else {}
    trained = spec.details.get("options", {})
    own = {name: trained[name] for name in trained.keys() & users_options(data_class)}
    arguments = {**own, **_trained_columns(spec, first), **options}
    # Readers remember what they have read, and a user's constructor may do anything.
    needs_own = arguments or first or is_users_class(data_class)
    data = data_class(**arguments) if needs_own else copy.copy(_with_defaults(data_class))
    data.batch_size = batch_size  # A subclass's `__init__` may not take it.
    data.adopt_spec(spec)
    if first:
        read = list(_read(data, Source(items, data.splits["predict"].options)))
    else:
        read = [(data.parse(item), {}) for item in items]
    _, columns = _survey(data, read)
    loader, truncated = _loader(data, columns, read)
    warn_of_truncation(truncated, data.truncation_advice())
    return loader


@cache
def _with_defaults(data_class: "type[TaskData[Any]]") -> "TaskData[Any]":
    """A DataModule to copy, as Lightning is slow to record a new one's hyperparameters.

    Only the copies get a spec, so this one knows nothing of any model.
    """
    return data_class()


def _trained_columns(spec: Spec, record: Cells) -> dict[str, Any]:
    """The column options of the training run, where the record has columns of those names."""
    return {
        option: names
        for option, names in spec.details.get("input_columns", {}).items()
        if all(name in record for name in (names if isinstance(names, list) else [names]))
    }


def _read(data: "TaskData[Any]", source: Source) -> Iterator[Input]:
    if not data.keep_columns:
        return ((example, {}) for example in data.read(source, "predict"))
    source.kept_columns = names_in(data.keep_columns)
    return with_cells(source, data.read(source, "predict"))


def _survey(data: "TaskData[Any]", inputs: Iterable[Input]) -> tuple[int, list[str]]:
    """Checks the inputs, and returns their number and the names of the columns to keep."""
    check = data.row_check(data.spec)
    count = 0
    present: dict[str, Any] = {}
    for example, cells in inputs:
        check(example)
        count += 1
        present |= cells
    keeps = data.keep_columns and count
    return count, choose_columns(data.keep_columns, list(present)) if keeps else []


def _loader(
    data: "TaskData[Any]", columns: list[str], inputs: Sequence[Input]
) -> tuple[Loader, int]:
    """Also returns the number of examples that were truncated."""
    examples = [example for example, _ in inputs]
    kept = [{name: cells.get(name) for name in columns} for _, cells in inputs if columns]
    rows = data.split_rows(examples, "predict")
    decoded = data.for_decoding(examples, "predict")
    loader = Loader(rows, data.batch_shard(training=False), examples=decoded, kept=kept)
    return loader, data.truncated(rows)
