"""One input, which can be read many times. It also reports or skips its bad rows."""

import bz2
import codecs
import copy
import gzip
import io
import logging
import lzma
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar

from lit_bert.data.io import decoding
from lit_bert.data.io.cells import with_numbers
from lit_bert.data.io.frames import ColumnRecords, has_columns
from lit_bert.data.io.notes import NoteLimit
from lit_bert.data.io.options import ReadOptions
from lit_bert.errors import UserError
from lit_bert.write_errors import explain_write_errors

# The limits on one record stop a bad input before it uses up time or memory.
RECORD_SIZE = 10_000_000  # In characters. A long novel has three million.
NESTING = 100  # SQuAD's JSON has nine levels.
COLUMNS = 16_384  # The same limit as Excel's.

TOO_LARGE = f"a record of over {RECORD_SIZE:,} characters, which is the limit"
TOO_DEEP = f"JSON nested over {NESTING} levels deep, which is the limit"
TOO_WIDE = f"over {COLUMNS:,} columns, which is the limit"

log = logging.getLogger(__name__)

Raw = TypeVar("Raw")
Parsed = TypeVar("Parsed")
SourceKind = Literal["text", "json", "xlsx", "parquet", "memory"]
NumberedLine = tuple[int, str]
Records = Iterable[Mapping[str, Any]]

STANDARD_INPUT = Path("-")

_HEAD_CHARACTERS = 100_000
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh.1AY&SY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_BINARY: dict[bytes, SourceKind] = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# This also matches below one or two other lines. Such a file is reported as bad JSON, not as text.
_JSON_OBJECTS = re.compile(r'(?:[^\r\n]*+\r?\n){0,2}?\s*+(\[\s*+)?\{\s*+"[^"\n]*+"\s*+:')
_JSON_TEXTS = re.compile(r'\s*+\[\s*+"(?:[^"\\\n]|\\.)*+"\s*+(,\s*+"[^\t\n]*+(\n|$)|\]\s*+$)')


class BadRow(UserError):
    """An error in one row, which can be skipped. The message gets the row's file and line."""


class NoGoodRow(UserError):
    """Every row of an input is bad, so skipping rows would not help."""


def every_row_is_bad(first: object) -> NoGoodRow:
    return NoGoodRow(
        f"{first}. Every row is bad, so the layout is probably not the one expected; --help lists "
        "the --data options that choose the layout and the columns"
    )


def cells_by_name(cells: Sequence[str], header: Sequence[str] | None) -> dict[str, Any]:
    """A column that has no name of its own is named by its number from 1."""
    row: dict[str, Any] = {}
    for index, cell in enumerate(cells):
        name = header[index] if header else ""
        row[name if name.strip() and name not in row else str(index + 1)] = cell
    return row


class Source:
    """A file, standard input, or records in memory."""

    def __init__(
        self,
        origin: Path | Records,
        options: ReadOptions | None = None,
        name: str = "the input",
        note_limit: NoteLimit | None = None,
    ) -> None:
        self.options = options or ReadOptions()
        self.path = origin if isinstance(origin, Path) else None
        self.records: Records = () if isinstance(origin, Path) else origin
        if has_columns(origin):
            self.records = ColumnRecords(origin, name)
        self.name = "standard input" if self.path == STANDARD_INPUT else str(self.path or name)
        self.kept_columns: Sequence[str] = ()  # A row with one of these names is a header.
        self.skipped: dict[str, str] = {}  # Maps each skipped row's location to the reason.
        self._logged: set[str] = set()
        self._note_limit = note_limit or NoteLimit()
        self._is_quiet = False
        self._row: Mapping[str, Any] | Sequence[str] | None = None
        self._header: Sequence[str] | None = None

    def __str__(self) -> str:
        return self.name

    # Format and encoding

    @property
    def suffix(self) -> str:
        return Path(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix

    @cached_property
    def kind(self) -> SourceKind:
        if self.path is None:
            return "memory"
        with self.open() as stream:
            start = stream.read(8)
        if start.startswith(_OLD_EXCEL):
            raise UserError(f"{self} is an old or a locked Office file; save it as .xlsx or CSV")
        for magic, kind in _BINARY.items():
            if start.startswith(magic):
                return kind
        if self.options.format:
            return "json" if self.options.format == "json" else "text"
        head = self.head()
        is_named = self.suffix in (".json", ".jsonl") and head.lstrip().startswith(("[", "{"))
        is_json = is_named or _JSON_OBJECTS.match(head) or _JSON_TEXTS.match(head)
        return "json" if is_json else "text"

    @property
    def has_records(self) -> bool:
        """Whether the input has records with named fields, rather than lines or rows of cells."""
        return self.kind in ("json", "parquet", "memory")

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        with self.open() as stream:
            found = decoding.find_encoding(stream)
        if found is None:
            raise UserError(f"{self} is not a text file, a workbook or Parquet")
        if found == "euc_jis_2004":  # GBK has the same codes for kana, and chardet confuses them.
            raise UserError(
                f"{self} looks like Japanese in EUC-JP or in GBK; set --data.encoding euc_jp or gbk"
            )
        if found not in decoding.BYTE_ORDER_MARKS.values():
            self._report_guess(found)
        return found

    def _report_guess(self, encoding: str) -> None:
        with self.open() as stream:
            is_wide = encoding.startswith("utf-16")
            readings = {} if is_wide else decoding.doubtful_readings(stream, encoding)
        if not readings:
            self.note(f"Reading {self} as {encoding} (--data.encoding overrides this).")
            return
        guess, *others = (f"{name} gives {' '.join(x)!r}" for name, x in readings.items())
        self.warn(
            f"{self} has too few words to be sure of its encoding. It is read as {encoding}: "
            f"{guess}, but {' and '.join(others)}. Set --data.encoding to choose."
        )

    # Reading

    @cached_property
    def _file(self) -> Path:
        """The file to open. A pipe can be read only once, so it is first copied to disk."""
        assert self.path is not None
        if self.path != STANDARD_INPUT and self.path.is_file():
            return self.path
        is_named = self.path != STANDARD_INPUT
        place = f"a temporary copy of {self} in {tempfile.gettempdir()}"
        with (
            self.path.open("rb") if is_named else nullcontext(sys.stdin.buffer) as pipe,
            explain_write_errors(place, "set TMPDIR to a folder with free space"),
            tempfile.NamedTemporaryFile(prefix="lit_bert-", delete=False) as kept,
        ):
            weakref.finalize(self, Path(kept.name).unlink, missing_ok=True)
            shutil.copyfileobj(pipe, kept)
        return Path(kept.name)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the input as bytes, and decompress it if needed."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self._file.open("rb"))
                start = stream.peek()
                for magic, decompress in _COMPRESSED.items():
                    if re.match(magic, start):
                        stream = stack.enter_context(decompress(stream))
                yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"cannot read {self}: {reason}") from None

    @contextmanager
    def reading_with(self, library: str, format_name: str) -> Iterator[IO[bytes]]:
        """Open the input for an optional library, and turn that library's errors into ours."""
        with self.open() as stream:
            try:
                yield stream
            except ImportError:
                raise UserError(
                    f"reading {self} needs {library}: pip install 'lit-bert[{self.kind}]'"
                ) from None
            except UserError:
                raise
            except Exception as error:  # A damaged file can raise almost any type of error.
                reason = " ".join(str(error).split())[:200]
                raise UserError(
                    f"{self} is not a text file, nor {format_name} that can be read ({reason})"
                ) from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Open the input as text, without its byte-order mark and with its own line endings."""
        encoding = self.encoding
        with self.open() as stream:
            try:
                codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
                text = io.TextIOWrapper(stream, codec, decoding.MARK_INVALID, newline="")
            except LookupError:
                raise UserError(f"--data.encoding: there is no encoding named {encoding}") from None
            try:
                yield text
            except UnicodeError:  # For example, UTF-16 without a byte-order mark.
                raise UserError(f"{self} is not valid {encoding}; set --data.encoding") from None
            finally:
                text.close()

    def head(self) -> str:
        """Return the start of the text, for guessing. It ends with a whole line if possible."""
        with self.text() as text:
            head = text.read(_HEAD_CHARACTERS)
        end = max(map(head.rfind, "\r\n")) + 1
        return head[:end] if len(head) == _HEAD_CHARACTERS and end > len(head) // 2 else head

    def raw_lines(self) -> Iterator[NumberedLine]:
        """Yield unchecked lines with their endings, for formats whose records span lines."""
        with self.text() as text:
            for number, line in enumerate(decoding.split_lines(text, RECORD_SIZE), 1):
                if len(line) > RECORD_SIZE and len(line.rstrip("\r\n")) > RECORD_SIZE:
                    raise UserError(f"{self.where(number)}: {TOO_LARGE}")
                yield number, line

    def lines(self) -> Iterator[NumberedLine]:
        lines = self.raw_lines()
        return self.parsed(lines, lambda line, n: (n, self.check_text(line).rstrip("\r\n")))

    # The current row

    def set_row(
        self, row: Mapping[str, Any] | Sequence[str] | None, header: Sequence[str] | None = None
    ) -> None:
        """A reader calls this with each record, or each row of cells, before it yields it."""
        self._row = row
        self._header = header

    @property
    def current_row(self) -> dict[str, Any] | None:
        """The row that was read last, or None if the input has no columns."""
        if self._row is None:
            return None
        if isinstance(self._row, Mapping):
            return {name: with_numbers(value) for name, value in self._row.items()}
        return cells_by_name(self._row, self._header)

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """Keep the current row while a reader looks at other rows."""
        row, header = self._row, self._header
        try:
            yield
        finally:
            self.set_row(row, header)

    # Bad rows

    @cached_property
    def place(self) -> str:
        """The part of a row's location that comes before its number, such as `a.csv, line`."""
        return f"{self}, {'line' if self.kind in ('text', 'json') else 'row'}"

    def where(self, number: int) -> str:
        return f"{self.place} {number}"

    def check_text(self, text: str) -> str:
        """Return the text, or raise `BadRow` if it had invalid bytes."""
        if decoding.INVALID in text:
            raise BadRow(f"not valid {self.encoding}; repair the file or set --data.encoding")
        if "\0" in text:
            raise BadRow("found a NUL byte, which is not valid in a text file")
        return text

    def parsed(
        self, items: Iterable[tuple[int, Raw]], parse: Callable[[Raw, int], Parsed]
    ) -> Iterator[Parsed]:
        """Yield `parse(item, line)` for each item. Any `BadRow` that it raises goes to `reject`."""
        for number, item in items:
            try:
                result = parse(item, number)
            except BadRow as error:
                self.reject(self.where(number), str(error))
            else:
                yield result

    def reject(self, where: str, reason: str) -> None:
        """Raise an error for a bad row, or only record it if bad rows are to be skipped."""
        if not self.options.skip_bad_rows:
            raise BadRow(f"{where}: {reason}") from None
        self.skipped.setdefault(where, reason)

    def for_trial(self) -> Self:
        """Return a copy that skips bad rows and logs nothing, to see if any row can be read."""
        trial = copy.copy(self)
        trial.options = replace(self.options, skip_bad_rows=True)
        trial.skipped = {}
        trial._is_quiet = True
        return trial

    # Messages

    def note(self, message: str, level: int = logging.INFO) -> None:
        """Log the message once, even if the input is read many times."""
        if self._is_quiet or message in self._logged:
            return
        self._logged.add(message)
        if self._note_limit.admits(message, level, self.name):
            log.log(level, "%s", message)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}", logging.WARNING)
