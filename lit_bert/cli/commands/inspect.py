"""`lit-bert inspect`: an epoch's rows as the model gets them, and the data's figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from lit_bert.cli.output import check_output, check_suffix, json_lines
from lit_bert.data.batch import Row
from lit_bert.data.loader import Loader, Shard
from lit_bert.data.objectives.masking import Unit
from lit_bert.data.overlaps import in_layers
from lit_bert.data.splits import SPLITS, Split
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE
from lit_bert.terminal import printable
from lit_bert.training.datamodule import TaskData

Names = Sequence[str]  # See `TaskData.label_names`.
Marked = list[tuple[int, int, str]] | None  # See `TaskData.marked_spans`.

_COLOURS = {Unit.TOKEN: "yellow", Unit.PHRASE: "cyan", Unit.ENTITY: "magenta"}


def inspect(
    data: TaskData[Any], tokenizer: Tokenizer, shown: int, output: str | None, inputs: list[Path]
) -> None:
    path = check_output(output, inputs) if output else None
    check_suffix(path, "the rows go to a .jsonl file")
    console = Console(stderr=output == "-", highlight=False, soft_wrap=True)
    trains, names = data.splits["train"].is_given, data.label_names()
    loader = data.train_dataloader() if trains else Loader(data.rows("predict"), Shard(1))
    steps = loader.steps()
    summary = RowStatistics(tokenizer, names)
    with json_lines(path) if output else nullcontext() as write:
        for number, index in enumerate(steps.order.tolist()):
            example = steps.row(index)
            for row, role in zip((example, *example.more), data.row_roles(example), strict=True):
                marked = data.marked_spans(row)
                summary.add(row, marked)
                if number < shown:
                    place = ", ".join(filter(None, [f"row {index + 1}", role]))
                    console.print(_display(row, place, tokenizer, names, marked), end="\n\n")
                if write:
                    write(_record(row, tokenizer, names, marked) | ({"role": role} if role else {}))
    _print_figures(console, "The rows of an epoch" if trains else "The rows", summary.lines())
    titles = {split: f"--data.{split}" for split in SPLITS if data.splits[split].is_given}
    if data.has_validation and "val" not in titles:
        titles |= {"train": "--data.train, less what is held out", "val": "Held out for validation"}
    for split in filter(titles.__contains__, SPLITS):
        console.print()
        _print_figures(console, titles[split], _figures(data, split))


def _figures(data: TaskData[Any], split: Split) -> Iterable[tuple[str, str]]:
    try:
        return data.statistics(split).lines()
    except UserError as error:  # Such as a test set with no labels, which `fit` never reads.
        return [("not read", str(error))]


def _print_figures(console: Console, title: str, lines: Iterable[tuple[str, str]]) -> None:
    console.print(title, style="bold", markup=False)
    for name, value in lines:
        console.print(f"{name:<12}{printable(value)}", markup=False, emoji=False)


def _unmasked(row: Row) -> Ids:
    return row.ids if row.unmasked is None else row.unmasked


def _units(row: Row) -> list[tuple[int, int, Unit]]:
    """The masked units, each from its first position to just past its last."""
    if row.marks is None:  # Then each run of targets counts as one.
        marks = (np.diff(row.target_positions, prepend=-2) > 1).astype(np.uint8)
    else:
        marks = row.marks
    opens, at = [*np.flatnonzero(marks), len(marks)], row.target_positions.tolist()
    return [(at[first], at[after - 1] + 1, Unit(marks[first])) for first, after in pairwise(opens)]


def _label(row: Row, names: Names) -> Any:
    """A label with no name, such as the number of the right choice, stays a number."""
    if row.values is not None:
        return row.values.tolist()
    return names[row.label] if row.label < len(names) else row.label


def _mask_name(row: Row) -> str | None:
    if row.prefix is None or row.prefix == len(row.ids):
        return None
    if row.right_to_left:
        return "right-to-left"
    return "seq2seq" if row.prefix else "left-to-right"


def _record(row: Row, tokenizer: Tokenizer, names: Names, marked: Marked) -> dict[str, Any]:
    record: dict[str, Any] = {
        "tokens": list(map(tokenizer.token, _unmasked(row).tolist())),
        "inputs": list(map(tokenizer.token, row.ids.tolist())),
        "targets": row.target_positions.tolist(),
        "segments": row.segments.tolist(),
    }
    if row.label != IGNORE:
        record["label"] = _label(row, names)
    if marked is not None:
        record["spans"] = marked
    if row.prefix is not None:
        record["prefix"] = row.prefix
    if row.right_to_left:
        record["right_to_left"] = True
    if row.marks is not None:
        record["units"] = [[start, end, kind.name.lower()] for start, end, kind in _units(row)]
    return record


def _display(row: Row, place: str, tokenizer: Tokenizer, names: Names, marked: Marked) -> Text:
    """A masked unit is `⟦what the model gets → what it must say⟧`, so a plain log shows it too."""

    def spell(ids: Ids) -> str:
        return printable(" ".join(map(tokenizer.readable, ids.tolist())))

    notes = [place, f"{len(row.ids)} tokens", _mask_name(row)]
    if row.label != IGNORE:
        notes.append(printable(str(_label(row, names))))
    spans = [(start, end, printable(name), Unit.ENTITY) for start, end, name in marked or ()]
    for start, end, kind in _units(row) if marked is None else ():
        answer = "" if row.marks is None else spell(_unmasked(row)[start:end])
        spans.append((start, end, answer, kind))
    lines = [Text(", ".join(filter(None, notes)), "bold")]
    for layer in in_layers(spans, lambda span: span[:2]):
        parts, done = [], 0
        for start, end, answer, kind in layer:
            unit = Text(f"⟦{spell(row.ids[start:end])}{answer and ' → '}{answer}⟧", _COLOURS[kind])
            parts += [Text(spell(row.ids[done:start])), unit]
            done = end
        parts.append(Text(spell(row.ids[done:])))
        lines.append(Text(" ").join(filter(None, parts)))
    return Text("\n").join(lines)


class RowStatistics:
    def __init__(self, tokenizer: Tokenizer, names: Names) -> None:
        self.names = names
        self.unknown_id = tokenizer.special_ids.get("unk_token", -1)
        self.mask_id = tokenizer.special_ids.get("mask_token", -1)
        self.control_ids = sorted(tokenizer.control_ids - {self.unknown_id})
        self.lengths: list[int] = []
        self.counts = Counter[str]()
        self.fates = Counter[str]()  # What the masked tokens were shown as.
        self.units = Counter[str]()
        self.labels = Counter[str]()
        self.masks = Counter[str]()

    def add(self, row: Row, marked: Marked) -> None:
        original = _unmasked(row)
        self.lengths.append(len(original))
        is_text = ~np.isin(original, self.control_ids)
        # What is generated from a source is measured against that source.
        source_end = row.prefix if row.shift and row.prefix else None
        self.counts["text"] += int(is_text[:source_end].sum())
        self.counts["all text"] += int(is_text.sum())
        self.counts["unknown"] += int((original == self.unknown_id).sum())
        self.counts["targets"] += int(is_text[row.target_positions].sum())
        self.masks[_mask_name(row) or "bidirectional"] += 1
        if row.label != IGNORE and row.values is None:
            self.labels[str(_label(row, self.names))] += 1
        elif not self.names:
            self.labels.update(name for _, _, name in marked or () if name)
        if row.marks is not None and len(row.targets) < len(row.ids):  # GloVe hides nothing.
            shown = row.ids[row.target_positions]
            masked, kept = int((shown == self.mask_id).sum()), int((shown == row.targets).sum())
            self.fates.update(masked=masked, random=len(shown) - masked - kept, kept=kept)
            self.units.update(kind.name.lower() for _, _, kind in _units(row))

    def lines(self) -> Iterator[tuple[str, str]]:
        counts, text = self.counts, max(1, self.counts["text"])
        low, middle, high, top = np.percentile(self.lengths, [0, 50, 95, 100]).round().astype(int)
        yield "rows", f"{len(self.lengths):,}, with {sum(self.lengths):,} tokens"
        yield "length", f"shortest {low}, median {middle}, 95% within {high}, longest {top}"
        yield "[UNK]", f"{counts['unknown'] / max(1, counts['all text']):.2%} of the text"
        if counts["targets"]:
            yield "targets", f"{counts['targets']:,}, or {counts['targets'] / text:.1%} of the text"
        if self.fates.total():
            yield "shown as", _percentages(self.fates)
            size = f"{counts['targets'] / self.units.total():.2f} tokens each"
            yield "units", f"{size}; {_percentages(self.units)}" if len(self.units) > 1 else size
        if self.labels:
            yield "labels", _percentages(Counter(dict(self.labels.most_common())))
        if len(self.masks) > 1:
            yield "attention", _percentages(self.masks)


def _percentages(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count / counts.total():.1%}" for name, count in counts.items())
