"""The options that override what the readers would guess."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

from lit_bert.config.groups import check_choice
from lit_bert.errors import UserError

Format = Literal["lines", "csv", "tsv", "json"]
DecimalMark = Literal["point", "comma"]

# This excludes quotes, line breaks, and what is meant as a name: `tab`, or `\t` as two characters.
_DELIMITER = re.compile(r'(?![A-Za-z]{2,}$|\\[a-z])[^"\r\n]+')


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a `--data.*` option. docs/data.md describes them."""

    encoding: str | None = None
    format: Format | None = None
    delimiter: str | None = None
    quoted: bool | None = None
    header: bool | int | None = None
    sheet: str | int | None = None
    decimal: DecimalMark | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("format", Format), ("decimal", DecimalMark)):
            if (value := getattr(self, name)) is not None:
                check_choice(f"--data.{name}", value, get_args(choices))
        if self.delimiter is not None and not _DELIMITER.fullmatch(self.delimiter):
            raise UserError(
                f"--data.delimiter must be one character or a mark such as _!_, not "
                f"{self.delimiter!r}; for tabs, set --data.format tsv"
            )
        if self.quoted and len(self.delimiter or "") > 1:
            raise UserError("--data.quoted true needs a --data.delimiter of one character")
        if self.header is not None and self.header < 0:
            raise UserError(f"--data.header takes true, false or a line number, not {self.header}")

    @property
    def describe_a_table(self) -> bool:
        return self.format in ("csv", "tsv") or bool(self.delimiter or self.header)


def as_typed(items: Sequence[str | int]) -> str:
    """Write a list as it is typed in a shell. Without quotes, YAML would read `no` as false."""
    return shlex.quote(json.dumps(items, ensure_ascii=False, separators=(",", ":")))


READ_OPTIONS = tuple(field.name for field in fields(ReadOptions))
