"""Prints scores and tables as plain text."""

from typing import Any

from rich.cells import cell_len, set_cell_size

from lit_bert.metrics.scores import ScoreTable, is_confusion
from lit_bert.terminal import printable

_MAX_COLUMNS = 21  # A wider confusion matrix is only written to the run folder.
_MAX_ROWS = 200  # More would push the scores out of sight.


def format_score(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def print_scores(scores: dict[str, float], tables: dict[str, ScoreTable]) -> None:
    width = max([22, *(len(printable(name)) + 1 for name in scores)])
    for name, value in scores.items():
        print(f"{printable(name):<{width}}{format_score(value)}")
    for name, table in tables.items():
        if name == "confusion" and is_confusion(table):
            if len(table) >= _MAX_COLUMNS:
                continue
            table = [{"gold \\ predicted": row["gold"], **row["predicted"]} for row in table]
        if table and len(table[0]) <= _MAX_COLUMNS:
            print()
            print_table(table[:_MAX_ROWS])
            if more := len(table[_MAX_ROWS:]):
                print(f"and {more:,} more; a run folder has them all in test_tables.json")


def print_table(table: ScoreTable) -> None:
    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3g}" if 0 < abs(value) < 0.01 else format_score(value)
        return "failed" if value is None else printable(str(value))

    lines = [list(map(text, table[0])), *([text(value) for value in row.values()] for row in table)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())
