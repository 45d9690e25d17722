"""Renders the page. Jinja escapes every value, so Python code must not build HTML."""

import heapq
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from lit_bert import __version__
from lit_bert.metrics.scores import ScoreTable, is_confusion
from lit_bert.model.architecture import Architecture
from lit_bert.report.cards import cards_of
from lit_bert.report.charts import charts_of, scatter_axis
from lit_bert.report.run import SPLITS, Run

SIGNATURE = '<meta name="generator" content="lit-bert'  # Marks a file as safe to overwrite.

_SECRET = re.compile(r"api_?(key|token)|(access|auth)_?token|secret|password", re.IGNORECASE)
_MAX_PAIRS = 25


def render(run: Run) -> str:
    environment = Environment(
        loader=PackageLoader("lit_bert.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=_figure, quote=shlex.quote, scatter_axis=scatter_axis)
    environment.filters.update(cards=cards_of, confusion=Confusion.of)
    environment.tests["confusion"] = is_confusion
    page = environment.get_template("page.html").render(
        run=run,
        name=run.path.resolve().name,
        splits=SPLITS,
        charts=charts_of(run.curves),
        settings=_settings(run),
        version=__version__,
    )
    return page.encode(errors="replace").decode()  # A text may hold half a surrogate pair.


def _figure(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if value and not 1e-3 <= abs(value) < 1000:
        return f"{value:.2e}"
    return f"{value:.4f}" if abs(value) < 10 else f"{value:.2f}"


def _settings(run: Run) -> dict[str, Any]:
    """The options that had an effect. Secrets are hidden, because people share these pages."""
    unused = ["format_version"]
    model = run.config.get("model", {})
    starts_as_teacher = model.get("teacher") and model.get("architecture") == asdict(Architecture())
    if model.get("pretrained") or starts_as_teacher:
        unused.append("model.architecture.")
    if not model.get("teacher"):
        unused.append("model.distillation.")
    if not run.is_pretraining:
        unused.append("pretraining.")
    return {
        name: "(hidden)" if _SECRET.search(name) else value
        for name, value in _flattened(run.config, "")
        if value is not None and not name.startswith(tuple(unused))
    }


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield name, value
        return
    for key, item in value.items():
        yield from _flattened(item, f"{name}.{key}" if name else str(key))


@dataclass(frozen=True)
class Confusion:
    counts: dict[str, dict[str, int]]  # counts[gold][predicted]. Zeros may be left out.

    @classmethod
    def of(cls, table: ScoreTable) -> Self:
        return cls({str(row["gold"]): row["predicted"] for row in table})

    def row(self, gold: str) -> list[tuple[str, int, float]]:
        """Each predicted label, with its count and its fraction of this gold label's examples."""
        counts = self.counts[gold]
        total = max(1, sum(counts.values()))
        return [(name, counts.get(name, 0), counts.get(name, 0) / total) for name in self.counts]

    def most_common(self) -> ScoreTable:
        errors = (
            {"gold": gold, "predicted": predicted, "examples": count}
            for gold, counts in self.counts.items()
            for predicted, count in counts.items()
            if count and predicted != gold
        )
        return heapq.nlargest(_MAX_PAIRS, errors, lambda error: error["examples"])
