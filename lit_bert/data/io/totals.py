"""Finds the rows of totals that a spreadsheet has below its scores."""

import math
import re
from collections.abc import Sequence

from lit_bert.data.io.source import BadRow, Source

_WORDS = (
    r"(?i)\s*(?:(?:grand |sub-?)?totals?|sum|average|avg\.?|mean|overall|summe|gesamt"
    r"|[合总總小共累]\s*[计計]|[总總][和分]|求和|[汇匯][总總]|平均[值分数數]?|均值|합계|평균)"
)
_NAME = re.compile(rf"{_WORDS}\s*(?:[(（][^()（）]*[)）])?[\s:：]*")
_NAME_START = re.compile(rf"{_WORDS}(?![a-z])")  # Such as "Average score".
_LONGEST_NAME = 30
_FEWEST_ROWS = 5  # With fewer rows, a sum may match by chance.


class TotalRows:
    """Follows the labels of a table. A label that is not a number ends the search."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.are_numbers = True
        self.rows = 0
        self.sum = 0.0
        self.largest = (0.0, 0)  # The value that is furthest from zero, and its line.
        self.doubts: dict[int, float] = {}  # The lines that may be totals, and their values.
        self.last_doubts: dict[int, float] = {}  # These are dropped if an ordinary row follows.

    def check(self, cells: Sequence[str], texts: Sequence[str], label: str, line: int) -> None:
        """Raise `BadRow` if the row is named as a total, and has the sum of the rows above."""
        if not self.are_numbers:
            return
        try:
            value = float(label)
        except ValueError:
            self.are_numbers = False
            return
        is_large = abs(value) > abs(self.largest[0])
        name = ""
        if len(texts[0]) <= _LONGEST_NAME:
            name = _name_in(texts if texts[0].strip() else cells)
        if self.rows >= _FEWEST_ROWS and (name or is_large) and self._set_aside(name, value, line):
            return
        self.last_doubts.clear()
        self.rows += 1
        self.sum += value
        if is_large:
            self.largest = value, line

    def _set_aside(self, name: str, value: float, line: int) -> bool:
        """Note a row that may be a total or an average. Return whether the sum should omit it."""
        is_large = abs(value) > 1.5 * abs(self.largest[0])
        is_named = bool(_NAME.fullmatch(name))
        is_sum = is_large and math.isclose(value, self.sum, rel_tol=1e-3)
        if is_named and is_sum:
            raise BadRow(f"this row ({name.strip()!r}) is the total of the rows above; remove it")
        if is_named and is_large:
            self.doubts[line] = value
        elif name and (is_sum or math.isclose(value, self.sum / self.rows, rel_tol=0.02)):
            self.last_doubts[line] = value
        return is_named or line in self.last_doubts

    def warn(self) -> None:
        """Call this after the last row. A total without a name may be anywhere in the table."""
        if not self.are_numbers:
            return
        value, line = self.largest
        is_far_out = self.rows > _FEWEST_ROWS and abs(value) > _FEWEST_ROWS
        if is_far_out and math.isclose(value, self.sum - value, rel_tol=0.02):
            self.doubts[line] = value
        for line, value in sorted((self.doubts | self.last_doubts).items()):
            self.source.warn(
                f"{self.source.where(line)} looks like a total or an average ({value:.10g}), but "
                "is read as an example. Remove it if it is not one."
            )


def _name_in(cells: Sequence[str]) -> str:
    for cell in cells:
        if len(cell) <= _LONGEST_NAME and _NAME_START.match(cell):
            return cell
    return ""
