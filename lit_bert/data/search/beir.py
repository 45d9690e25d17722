"""Reads BEIR's folder: corpus.jsonl, queries.jsonl, and a table of judgements in qrels/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from lit_bert.data.io.cells import is_number, repair_text
from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.records import Record, read_records
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.io.table import read_table
from lit_bert.data.search.examples import Query
from lit_bert.errors import UserError

# The names that a split's judgements may have.
_QRELS = {"train": ("train",), "val": ("dev", "val", "valid", "validation"), "test": ("test",)}


def is_folder(path: Path) -> bool:
    return (path / "qrels").is_dir()


def is_qrels(source: Source) -> bool:
    return source.path is not None and source.path.absolute().parent.name == "qrels"


def file_for(folder: Path, split: str) -> Path:
    """The one file of the folder that `--data.SPLIT FOLDER` stands for."""
    if split not in _QRELS:
        return _part(folder, split)
    files = sorted(folder.glob("qrels/*.*"))
    if found := [file for file in files if file.name.partition(".")[0] in _QRELS[split]]:
        return found[0]
    raise UserError(
        f"--data.{split}: {folder} has no qrels/{_QRELS[split][0]}.tsv; give the file of "
        f"judgements itself (there are: {', '.join(map(str, files)) or 'none'})"
    )


def files_beside(files: Iterable[Path]) -> list[Path]:
    """The queries and the corpus that are read along with any judgements among these files."""
    folders = (file.absolute().parents[1] for file in files if is_qrels(Source(file)))
    return [_part(folder, name) for folder in folders for name in ("queries", "corpus")]


def documents_beside(qrels: Source) -> dict[str, str]:
    return _texts_by_id(qrels, "corpus")


def with_title(title: object, text: str) -> str:
    """A document as BEIR's own evaluation reads it."""
    return f"{title.strip() if isinstance(title, str) else ''} {text.strip()}".strip()


def read_queries(qrels: Source) -> Iterator[Query]:
    """A document with a score above 0 is a positive, and any other that was judged a negative."""
    queries, documents = _texts_by_id(qrels, "queries"), documents_beside(qrels)
    table = read_table(qrels, lambda cell: plain_name(cell) in ("queryid", "corpusid"))
    if table.width != 3:
        raise UserError(f"{qrels} needs the three columns query-id, corpus-id and score")

    def parse(cells: list[str], line: int) -> tuple[int, str, str, float]:
        query, document, score = map(str.strip, cells)
        for name, key, known in (("queries", query, queries), ("corpus", document, documents)):
            if key not in known:
                raise BadRow(f"{name}.jsonl has no _id {key!r}")
        if not queries[query]:
            raise BadRow(f"the query {query!r} is blank")
        if not is_number(score) or "," in score:
            raise BadRow(f"the score must be a number, not {score!r:.40}")
        return line, query, documents[document], float(score)

    judged: dict[str, list[tuple[int, str, float]]] = defaultdict(list)
    for line, query, document, score in qrels.parsed(table.rows(), parse):
        judged[query].append((line, document, score))
    count = 0
    for query, rows in judged.items():
        if positives := [document for _, document, score in rows if score > 0]:
            count += 1
            judged_ones = (document for _, document, _ in rows)
            yield Query.of(queries[query], positives, judged_ones, qrels.where(rows[0][0]))
    qrels.note(f"{qrels}: {count:,} queries in BEIR's layout, on {len(documents):,} documents.")
    if unanswered := len(judged) - count:
        qrels.warn(f"{qrels}: {unanswered:,} queries have no relevant document, and are left out.")
    if len({score for rows in judged.values() for *_, score in rows if score > 0}) > 1:
        qrels.warn(
            f"{qrels} has graded judgements, but every score above 0 counts as equally relevant. "
            "So nDCG is not the one that BEIR publishes."
        )


def _part(folder: Path, name: str) -> Path:
    if found := sorted(folder.glob(f"{name}.jsonl*")):
        return found[0]
    raise UserError(f"{folder} has qrels/, so it needs {name}.jsonl too, as in BEIR's layout")


def _texts_by_id(qrels: Source, name: str) -> dict[str, str]:
    assert qrels.path is not None
    source = Source(_part(qrels.path.absolute().parents[1], name), qrels.options)
    source.skipped = qrels.skipped  # So that the split counts them.
    texts: dict[str, str] = {}

    def parse(record: Record, line: int) -> tuple[str, str]:
        if record.get("_id") is None or not isinstance(record.get("text"), str):
            raise BadRow("expected the fields _id and text")
        key = str(record["_id"]).strip()
        text = repair_text(with_title(record.get("title"), record["text"]))
        if texts.get(key, text) != text:
            raise BadRow(f"an earlier line has the _id {key!r} too")
        return key, text

    for key, text in source.parsed(read_records(source), parse):
        texts[key] = text
    return texts
