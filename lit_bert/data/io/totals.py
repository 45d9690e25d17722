"""Finds the rows of totals that a spreadsheet has below its scores."""

import math
import re

from lit_bert.data.io.source import BadRow, Source

_WORD = re.compile(
    r"(?i)\s*(?:(?:grand |sub-?)?totals?|sum|average|avg\.?|mean|overall|summe|gesamt"
    r"|[合总總小共累]\s*[计計]|[总總][和分]|求和|[汇匯][总總]|平均[值分数數]?|均值|합계|평균)"
    r"\s*(?:[(（][^()（）]*[)）])?[\s:：]*"
)
_LONGEST_WORD = 30
_FEWEST_ROWS = 5  # With fewer rows, a sum may match by chance.


class TotalRows:
    """Follows the labels of a table. A label that is not a number ends the search."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.are_numbers = True
        self.rows = 0
        self.sum = 0.0
        self.largest = -math.inf
        self.doubts: list[str] = []  # The rows that may be totals, unless ordinary rows follow.

    def check(self, cells: list[str], label: str, line: int) -> None:
        """Raise `BadRow` if the row is named as a total, and has the sum of the rows above."""
        if not self.are_numbers:
            return
        try:
            value = float(label)
        except ValueError:
            self.are_numbers = False
            return
        word = next((c for c in cells if len(c) <= _LONGEST_WORD and _WORD.fullmatch(c)), None)
        is_large = self.rows >= _FEWEST_ROWS and value > self.largest
        is_sum = is_large and math.isclose(value, self.sum, rel_tol=1e-3)
        if word and is_sum:
            raise BadRow(f"this row ({word.strip()!r}) is the total of the rows above; remove it")
        if not (word or is_sum):
            self.doubts.clear()
        elif word and is_large:
            self.source.warn(self._doubt(line, label))
        elif self.rows >= _FEWEST_ROWS:
            self.doubts.append(self._doubt(line, label))
        if not word:
            self.rows += 1
            self.sum += value
            self.largest = max(self.largest, value)

    def warn_of_last_rows(self) -> None:
        for doubt in self.doubts if self.are_numbers else ():
            self.source.warn(doubt)

    def _doubt(self, line: int, label: str) -> str:
        return (
            f"{self.source.where(line)} looks like a total or an average ({label}), but is read "
            "as an example. Remove it if it is not one."
        )
