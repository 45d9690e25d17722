"""Opens `--output`, and writes JSON Lines or NumPy. A file appears only when it is complete."""

import json
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from lit_bert.data.io.source import STANDARD_INPUT
from lit_bert.data.kept_columns import beside, json_value
from lit_bert.errors import UserError
from lit_bert.storage import replacing
from lit_bert.terminal import printable_json
from lit_bert.write_errors import explain_write_errors

Write = Callable[[dict[str, Any]], None]

# JSON Lines in a file of one of these kinds would not open in the program that the name promises.
_OTHER_FORMATS = (
    *(".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".feather", ".npy", ".npz", ".pkl"),
    *(".gz", ".bz2", ".xz", ".zip"),
)


def check_output(output: str, inputs: Sequence[Path]) -> Path | None:
    """Return the output path, or None for standard output. Refuse to overwrite an input."""
    path = None if output == "-" else Path(output).expanduser()
    if path and path.is_dir():
        raise UserError(f"--output: {output} is a folder")
    target = _identity(path or sys.stdout)
    if target and target in (_identity(sys.stdin if p == STANDARD_INPUT else p) for p in inputs):
        raise UserError(f"--output: {output} is also an input, and would be overwritten")
    return path


def check_suffix(path: Path | None, advice: str) -> None:
    """Refuse to write JSON Lines under the name of another format."""
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"--output: {advice}, not to {path}")


def _identity(file: Path | IO[Any]) -> tuple[int, int] | None:
    """Identify a regular file, whatever its name is, and also behind a shell's `<` or `>>`."""
    try:
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def opened(path: Path | None, mode: str) -> Iterator[IO[Any]]:
    """Open the output for writing. If `path` is None, yield standard output."""
    with ExitStack() as stack:
        if path and (path.is_file() or not path.exists()):  # Never replace a pipe or a device.
            path = stack.enter_context(replacing(path.resolve()))
        elif path:
            stack.enter_context(explain_write_errors(path))
        # The csv module writes its own line endings, which Windows must not translate again.
        options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
        yield stack.enter_context(path.open(mode, **options)) if path else sys.stdout


@contextmanager
def json_lines(path: Path | None) -> Iterator[Write]:
    with opened(path, "w") as stream:

        def write(record: dict[str, Any]) -> None:
            line = json.dumps(record, ensure_ascii=False, default=json_value)
            print(printable_json(line), file=stream)

        yield write


def rows_file(array: Path, has_tokens: bool) -> Path:
    return array.with_suffix(".tokens.jsonl" if has_tokens else ".rows.jsonl")


@contextmanager
def npy_array(path: Path) -> Iterator[Write]:
    """Write one `.npy` array. A second file has any tokens and kept columns."""
    with ExitStack() as stack:
        stream = stack.enter_context(opened(path, "wb"))
        rows, width, write_rest = 0, 0, None
        second: Path | None = None

        def write_header() -> None:
            # NumPy pads the header, so that its length does not depend on the number of rows.
            stream.seek(0)
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            np.lib.format.write_array_header_1_0(stream, header)

        def write(record: dict[str, Any]) -> None:
            nonlocal rows, width, write_rest, second
            has_tokens = isinstance(record.get("vectors"), np.ndarray)
            rest = dict(record)
            block = rest.pop("vectors") if has_tokens else rest.pop("vector")[None]
            if not width:
                width = block.shape[1]
                write_header()
            if has_tokens:
                rest = beside(rest, {"start": rows, "end": rows + len(block)})
            if rest:
                second = rows_file(path, has_tokens)
                write_rest = write_rest or stack.enter_context(json_lines(second))
                write_rest(rest)
            stream.write(block.astype("<f4").tobytes())
            rows += len(block)

        yield write
        write_header()
        for earlier in {rows_file(path, has_tokens) for has_tokens in (True, False)} - {second}:
            earlier.unlink(missing_ok=True)  # It describes the array that this one replaces.
