"""Reads records with named fields from JSON, Parquet, or objects in memory."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from lit_bert.data.io.cells import DecimalText, repair_text
from lit_bert.data.io.frames import is_missing
from lit_bert.data.io.source import NESTING, RECORD_SIZE, TOO_DEEP, TOO_LARGE, BadRow, Source
from lit_bert.errors import UserError

Record = dict[str, Any]

_PARQUET_BATCH = 256

_BLOCK = 1 << 16
DECODER = json.JSONDecoder(parse_float=DecimalText, parse_constant=lambda _: None)
_OBJECT_ON_A_LINE = re.compile(r"\s*+(?:[^\r\n]*+[\r\n]++){0,2}?\{[^\r\n]*\}[ \t,]*+(?:[\r\n]|$)")
_WRAPPER = r'\{\s*(?:"version"\s*:\s*[^,{\[]*,\s*)?"data"\s*:\s*\[(?=\s*\{)'
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_METADATA_KEY = re.compile(
    r"(?i)version|meta(data)?|info|schema|features|fields|columns|licen[cs]es?|authors?|languages?"
    r"|tags|labels|classes|categories|(label|class|column)_?(names|list)"
)
_SPACE = re.compile(r"\s*")


def read_records(source: Source) -> Iterator[tuple[int, Record]]:
    """Yield each record with its line number, or with its row number if there are no lines."""
    for number, record in _records(source):
        source.set_row(record)
        yield number, record


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    if source.kind in ("json", "text"):
        return source.parsed(json_values(source), lambda value, n: (n, _as_record(value)))
    rows = _parquet_rows(source) if source.kind == "parquet" else _rows_in_memory(source)
    return source.parsed(enumerate(rows, 1), lambda row, n: (n, _with_class_names(*row)))


def first_record(source: Source) -> Record:
    """Return the first record, to tell the layout from. It is empty if there is none."""
    return next((record for _, record in _records(source)), {})


def _as_record(value: Any) -> Record:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise BadRow("expected an object with named fields")
    return value


def _rows_in_memory(source: Source) -> Iterator[tuple[Any, Record]]:
    features = getattr(source.records, "features", None)
    names = _class_names(features.to_dict() if features else {})
    return ((dict(row) if isinstance(row, Mapping) else row, names) for row in source.records)


def _parquet_rows(source: Source) -> Iterator[tuple[Any, Record]]:
    with source.reading_with("pyarrow", "Parquet") as stream:
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = _class_names(metadata.get("info", {}).get("features", {}))
        for batch in file.iter_batches(_PARQUET_BATCH, use_threads=False):
            yield from ((row, names) for row in batch.to_pylist())


def _class_names(features: Record) -> dict[str, dict[int, str]]:
    """Return the class names of each field. Hugging Face stores labels and tags as numbers."""
    names = {}
    for key, feature in features.items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if item.get("_type") == "ClassLabel":
            names[key] = dict(enumerate(item["names"]))
    return names


def _with_class_names(row: Any, names: Record) -> Record:
    record = _as_record(plain_value(row))
    if _characters(record) > RECORD_SIZE:
        raise BadRow(TOO_LARGE)
    for key in names.keys() & record.keys():  # -1 means "not labelled", and becomes None.
        name_of = names[key].get
        value = record[key]
        record[key] = list(map(name_of, value)) if isinstance(value, list) else name_of(value)
    return record


def _characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def first_field(record: Record, *keys: str) -> Any:
    """Return the first of these fields that is not null. Letter case is ignored."""
    fields = {key.strip().lower(): value for key, value in record.items() if value is not None}
    return next((fields[key] for key in keys if key in fields), None)


def as_offset(value: Any) -> Any:
    """Convert 6.0 or "6", as spreadsheets and pandas write them, to 6. Keep other values."""
    match = re.fullmatch(r"(-?[0-9]{1,18})(?:\.0)?", str(value))
    return int(match[1]) if match else value


def check_mention(item: Record, text: str, start: int, end: int) -> None:
    """If a span has a `text` field, check that its offsets select that text."""
    if item.get("text") not in (None, text[start:end]):
        raise BadRow(
            f"the span {start}-{end} holds {text[start:end]!r}, not {item['text']!r}; "
            "offsets count characters, and the end is exclusive"
        )


def json_values(source: Source) -> Iterator[tuple[int, Any]]:
    """Yield each value with the number of the line that it starts on."""
    head = source.head().lstrip()
    if _OBJECT_ON_A_LINE.match(head) and not re.match(rf"\[|{_WRAPPER}", head):
        lines = ((number, line) for number, line in source.lines() if line.strip())
        yield from source.parsed(lines, lambda line, n: (n, _parse(source, line)))
        return
    with source.text() as text:
        scanned = _Scanner(source, text).values()
        yield from source.parsed(scanned, lambda each, n: (n, _checked(source, *each)))


def _parse(source: Source, line: str) -> Any:
    try:
        value = DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise BadRow(_reason(error)) from None
    return _checked(source, value, line)


def _reason(error: ValueError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return f"not valid JSON ({getattr(error, 'msg', 'a number is too long')})"


def _checked(source: Source, value: Any, written: str) -> Any:
    source.check_text(written)
    may_be_deep = written.count("[") + written.count("{") > NESTING
    return plain_value(value) if may_be_deep or _ESCAPED_SURROGATE.search(written) else value


def plain_value(value: Any, depth: int = 1) -> Any:
    """Convert a value to JSON's types, repair its strings, and check the limit on nesting."""
    if isinstance(value, str):
        return value if isinstance(value, DecimalText) else repair_text(value)
    if hasattr(value, "tolist"):  # A NumPy or PyTorch value.
        value = value.tolist()
    if not isinstance(value, dict | list | tuple | set):
        return None if is_missing(value) else value
    if depth > NESTING:
        raise BadRow(TOO_DEEP)
    if isinstance(value, dict):
        return {repair_text(str(key)): plain_value(item, depth + 1) for key, item in value.items()}
    items = sorted(value, key=str) if isinstance(value, set) else value
    return [plain_value(item, depth + 1) for item in items]


def warn_of_unread_rows(source: Source, line: int, key: str, value: Any) -> None:
    """Warn if a field outside the records seems to hold rows. Metadata gets no warning."""
    if rows := _count_rows(key, value):
        source.warn(
            f"{source.where(line)}: {repair_text(key)!r} holds {rows:,} items that are not read. "
            'If they are rows, move them into "data" or to a file of their own.'
        )


def _count_rows(key: str, value: Any, depth: int = 1) -> int:
    if _METADATA_KEY.fullmatch(key) or depth > NESTING:
        return 0
    if isinstance(value, dict):
        return sum(_count_rows(name, item, depth + 1) for name, item in value.items())
    if isinstance(value, list):
        return sum(isinstance(item, dict | list | str) for item in value)
    return 0


class _Scanner:
    """Steps through the outer brackets, and lets `json` parse each value inside them.

    Streaming parsers such as ijson give no line numbers, and reject the NaN that Python writes.
    """

    def __init__(self, source: Source, text: IO[str]) -> None:
        self.source = source
        self.text = text
        self.buffer = ""
        self.at = 0  # The position in the buffer.
        self.line = 1

    def values(self) -> Iterator[tuple[int, tuple[Any, str]]]:
        """Yield each value's line number, with the value and its JSON text."""
        if self._take(r"\["):
            yield from self._items()
            if self._skip_space():
                raise self._error("not valid JSON (there is more text after the array)")
        while self._skip_space():
            if not self._take(_WRAPPER):
                yield self._value()
                continue
            yield from self._items()
            while self._take(","):
                _, (key, _) = self._value()
                self._expect(":")
                line, (value, _) = self._value()
                warn_of_unread_rows(self.source, line, str(key), value)
            self._expect("}")

    def _items(self) -> Iterator[tuple[int, tuple[Any, str]]]:
        if self._take("]"):
            return
        yield self._value()
        while self._take(","):
            yield self._value()
        self._expect("]")

    def _value(self) -> tuple[int, tuple[Any, str]]:
        self._skip_space()
        while True:
            try:
                value, end = DECODER.raw_decode(self.buffer, self.at)
                break
            except (ValueError, RecursionError) as error:
                stopped = getattr(error, "pos", self.at)
                held = len(self.buffer) - self.at
                # An error at the end of the buffer may only mean that the value continues.
                is_cut = len(self.buffer) - stopped < 16 or "Unterminated" in str(error)
                if is_cut and held > RECORD_SIZE:
                    raise self._error(TOO_LARGE) from None
                if not (is_cut and self._read(held)):
                    self._advance(stopped)
                    raise self._error(_reason(error)) from None
        if end - self.at > RECORD_SIZE:
            raise self._error(TOO_LARGE)
        found = self.line, (value, self.buffer[self.at : end])
        self._advance(end)
        return found

    def _take(self, pattern: str) -> bool:
        self._skip_space()
        if match := re.compile(pattern).match(self.buffer, self.at):
            self._advance(match.end())
        return match is not None

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise self._error(f"not valid JSON (Expecting {mark!r})")

    def _skip_space(self) -> bool:
        """Skip whitespace and refill the buffer. Return False at the end of the file."""
        while True:
            space = _SPACE.match(self.buffer, self.at)
            self._advance(space.end() if space else self.at)
            if len(self.buffer) - self.at >= 1000 or not self._read(_BLOCK):
                return self.at < len(self.buffer)

    def _read(self, size: int) -> bool:
        if more := self.text.read(max(size, _BLOCK)):
            self.buffer, self.at = self.buffer[self.at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self.buffer.count("\n", self.at, to)
        self.at = to

    def _error(self, reason: str) -> UserError:
        """Make an error that cannot be skipped, because the next record's start is unknown."""
        return UserError(f"{self.source.where(self.line)}: {reason}")
