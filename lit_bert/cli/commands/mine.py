"""`lit-bert mine`: writes the rows of `--data.train` again, each with hard negatives."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lightning import Trainer
from torch import Tensor

from lit_bert.cli.output import check_output
from lit_bert.cli.predictions import TABLE_FORMATS, choose_format, record_writer
from lit_bert.cli.spreadsheets import check_workbook, needs_apostrophe
from lit_bert.config.groups import check_range
from lit_bert.data.io.source import STANDARD_INPUT, Source
from lit_bert.data.kept_columns import Cells, beside, choose_columns
from lit_bert.data.search import beir
from lit_bert.data.search.columns import has_role_name
from lit_bert.data.search.examples import KIND_NAMES, Query, kind_of
from lit_bert.data.search.readers import columns_read
from lit_bert.errors import UserError
from lit_bert.tasks.embed import Embed, EmbedData
from lit_bert.tasks.embed.mining import Mined, mine_negatives
from lit_bert.tasks.embed.scoring import check_finite, embed_texts, warn_of_other_similarity
from lit_bert.tasks.embed.settings import EmbedSettings
from lit_bert.training import loading
from lit_bert.training.datamodule import TaskData
from lit_bert.training.module import Task
from lit_bert.training.quantizing import check_trainer, quantize_if_asked

log = logging.getLogger(__name__)

PairRow = tuple[Query, Cells]  # With the cells of the columns that were not read.


def mine(
    config: Any,
    checkpoint: Mapping[str, Any] | None,
    task: Task[Any],
    data: TaskData[Any],
    trainer: Trainer,
    inputs: list[Path],
) -> None:
    """`inputs` are the files that the output must not replace, apart from the corpus."""
    if not (isinstance(task, Embed) and isinstance(data, EmbedData)):
        raise UserError(f"mine searches with an embedder, so it cannot use task {task.name}")
    if trainer.world_size > 1:
        raise UserError("mine runs on one device; set --trainer.devices 1")
    if not data.splits["train"].is_given:
        raise UserError("mine needs the pairs as --data.train")
    files = [*data.files("train"), *data.corpus.paths]
    if files.count(STANDARD_INPUT) > 1:
        raise UserError("only one of the --data options can read standard input")
    mining = Mining.of(config, data, [*inputs, *files, *beir.files_beside(files)])
    _load(task, data, checkpoint)
    if task.head.keeps_tokens:
        raise UserError("mine needs one vector for each text; choose another --model.pooling")
    if task.quantize:
        check_trainer(trainer)
        quantize_if_asked(task)
    task.trainer, trainer.datamodule = trainer, data  # type: ignore[attr-defined]
    trainer.precision_plugin.convert_module(task).to(trainer.strategy.root_device).eval()
    mining.run(task, data)


def _load(task: Embed, data: EmbedData, checkpoint: Mapping[str, Any] | None) -> None:
    if checkpoint:
        loading.restore(task, checkpoint)
        task.load_state_dict(checkpoint["state_dict"])
    loading.prepare_model(task, data, training=False)
    data.adopt_spec(task.spec)


@dataclass(frozen=True)
class Mining:
    """The command's own options."""

    path: Path | None
    form: str
    count: int
    margin: float | None

    @classmethod
    def of(cls, config: Any, data: EmbedData, inputs: list[Path]) -> "Mining":
        path = check_output(config.output, inputs)
        count = data.negatives if config.negatives is None else config.negatives
        check_range("--negatives", count, at_least=1)
        check_range("--margin", config.margin, at_least=0, below=1)
        return cls(path, choose_format(path, config.output_format, "pairs"), count, config.margin)

    def run(self, task: Embed, data: EmbedData) -> None:
        """The task has its weights, and is attached to a Trainer."""
        rows, unmatched = _read(data)
        if self.form == "xlsx":
            check_workbook(self.path, len(rows))
        corpus = [*unmatched, *(each.text for each in data.corpus_documents("train"))]
        warn_of_other_similarity(task.spec)
        settings = EmbedSettings.of(task.spec)
        queries = partial(_vectors, task, settings.query_prompt, "queries")
        documents = partial(_vectors, task, settings.document_prompt, "documents")
        pairs = [query for query, _ in rows]
        with torch.inference_mode():
            mined = mine_negatives(pairs, corpus, queries, documents, self.count, self.margin)
        with record_writer(self.path, self.form, "pairs") as write:
            for record in _records(rows, mined, self.form in TABLE_FORMATS):
                write(record)
        self._report(mined)
        if self.path:
            log.info("Wrote %s rows to %s.", f"{len(rows):,}", self.path)

    def _report(self, mined: Mined) -> None:
        counts = list(map(len, mined.negatives.values()))
        log.info(
            "Found %s negatives for %s queries, among %s documents.",
            *(f"{sum(counts):,}", f"{len(counts):,}", f"{mined.documents:,}"),
        )
        reasons = [f"{mined.other_positives:,} other positives of the same query"]
        reasons.append(f"{mined.copies:,} copies of a positive")
        if self.margin is not None:
            near = f"score {100 * (1 - self.margin):g}% of the positive's score or more (--margin)"
            reasons.append(f"{mined.too_near:,} that {near}")
        log.info("Left out as likely false negatives: %s.", ", ".join(reasons))
        if not (short := sum(count < self.count for count in counts)):
            return log.info("Every query got %s.", self.count)
        advice = "add documents with --data.corpus"
        if mined.too_near:
            advice += ", lower --margin, or turn it off with --margin null"
        log.warning(
            "Warning: %s queries got fewer than %s negatives, and %s of them none; %s.",
            *(f"{short:,}", self.count, f"{counts.count(0):,}", advice),
        )


def _vectors(task: Embed, prompt: str, title: str, texts: Sequence[str]) -> Iterator[Tensor]:
    is_dot = EmbedSettings.of(task.spec).similarity == "dot"
    for block in map(check_finite, embed_texts(task, texts, prompt, title)):
        yield (block if is_dot else F.normalize(block)).to(task.device)


def _read(data: EmbedData) -> tuple[list[PairRow], list[str]]:
    """The rows that have a positive, and the documents of the others."""

    present: dict[str, Any] = {}  # Its keys are all the columns, in order.

    def with_cells(source: Source) -> Iterator[tuple[Any, Cells]]:
        examples = data.read(source, "train")
        read = columns_read(source, data.columns)
        for example in examples:
            cells = (source.current_row or {}) if read else {}
            present.update(cells)
            yield example, {name: cell for name, cell in cells.items() if name not in read}

    rows = list(data.splits["train"].stream(with_cells))
    rows = list(compress(rows, data.kept([example for example, _ in rows], "train")))
    unread = {name for _, cells in rows for name in cells}
    chosen = choose_columns(data.keep_columns or "all", list(present))
    kept = [name for name in chosen if name in unread]
    rows = [(example, {name: cells.get(name) for name in kept}) for example, cells in rows]
    if (kind := kind_of([example for example, _ in rows])) == "queries":
        return rows, []
    if kind != "scored" or {pair.score for pair, _ in rows} not in ({0, 1}, {1}):
        found = "pairs with other scores" if kind == "scored" else KIND_NAMES[kind]
        raise UserError(
            "mine needs queries with their documents, or pairs that match (1) or do not (0), but "
            f"--data.train has {found}; see --data.kind and --data.query_column"
        )
    return _matches(rows)


def _matches(pairs: Sequence[tuple[Any, Cells]]) -> tuple[list[PairRow], list[str]]:
    """Each pair that matches becomes a row, and the others of its query become its negatives."""
    negatives = defaultdict(list)
    for pair, _ in pairs:
        if not pair.score:
            negatives[pair.text].append(pair.other)
    rows = [
        (Query.of(pair.text, [pair.other], negatives[pair.text], pair.where), cells)
        for pair, cells in pairs
        if pair.score
    ]
    if alone := len(negatives.keys() - {query.text for query, _ in rows}):
        log.warning(
            "Warning: %s queries have no pair that matches, and are left out.", f"{alone:,}"
        )
    return rows, [text for texts in negatives.values() for text in texts]


def _records(rows: Sequence[PairRow], mined: Mined, as_table: bool) -> Iterator[dict[str, Any]]:
    """All records have the same keys, and one type for each."""
    negatives = [[*query.negatives, *mined.negatives[query.text]] for query, _ in rows]
    most_positives = max(len(query.positives) for query, _ in rows)
    most_negatives = max(map(len, negatives))
    confusable = list(filter(has_role_name, rows[0][1]))
    for (query, cells), own in zip(rows, negatives, strict=True):
        record: dict[str, Any]
        if as_table:
            record = _columns("query", [query.text], 1)
            record |= _columns("positive", query.positives, most_positives)
            record |= _columns("negative", own, most_negatives)
        else:
            positive = list(query.positives) if most_positives > 1 else query.positives[0]
            record = {"query": query.text, "positive": positive, "negative": own}
        yield beside(cells, record, confusable)


def _columns(name: str, texts: Sequence[str], width: int) -> dict[str, str | None]:
    """A text that needs an apostrophe goes in a list instead, which is read back unchanged."""
    names = [f"{name}_{number}" for number in range(1, width + 1)] if width > 1 else [name]
    cells = (json.dumps([x], ensure_ascii=False) if needs_apostrophe(x) else x for x in texts)
    return {each: next(cells, None) for each in names}
