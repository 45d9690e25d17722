"""Draws the speed-ups as a chart.

`python -m benchmarks.chart CHART TABLE...` reads them from saved output or from a manual page.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.table import Speedup, read_speedups

_BLUE, _GREY = "#7aa6d6", "#333333"


@contextmanager
def chart_axes(path: Path, height: float) -> Iterator[Axes]:
    """Yield axes to draw on, and then save the figure to `path`."""
    # Text stays text, and ids and metadata are fixed, so the same rows give the same small file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(8.5, height), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        yield axes
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(speedups: Iterable[Speedup], path: Path) -> None:
    """If a row appears twice, the later one is drawn."""
    rows = list({(row.work, row.baseline): row for row in speedups}.values())
    if not rows:
        raise SystemExit(f"there are no speed-ups to draw in {path}")
    places = range(len(rows))
    ends = [max(row.ratio) for row in rows]
    with chart_axes(path, height=0.9 + 0.27 * len(rows)) as axes:
        axes.barh(places, [row.ratio.middle - 1 for row in rows], 0.62, left=1, color=_BLUE)
        lows, highs = [row.ratio.low for row in rows], [row.ratio.high for row in rows]
        axes.hlines(places, lows, highs, _GREY, linewidth=1.2, label="quartiles")
        for place, row, end in zip(places, rows, ends, strict=True):
            axes.text(max(end, 1) * 1.04, place, f"{row.ratio.middle:.2f}x", va="center")
        axes.axvline(1, color=_GREY, linewidth=0.6, linestyle=":")
        axes.set_yticks(places, [f"{row.work} / {row.baseline}".replace("`", "") for row in rows])
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set(xlim=(min(*lows, 1) / 1.1, max(*ends, 1) * 1.6), ylim=(len(rows) - 0.4, -0.6))
        axes.set_xlabel("Speed-up over the baseline")
        axes.tick_params(left=False)
        axes.figure.legend(loc="outside upper right", frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path, help="The SVG or PNG file to write.")
    parser.add_argument("tables", type=Path, nargs="+", help="Markdown files with the tables.")
    options = parser.parse_args()
    text = "\n".join(table.read_text("utf-8") for table in options.tables)
    draw(read_speedups(text), options.chart)


if __name__ == "__main__":
    main()
