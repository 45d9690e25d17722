"""Finds hard negatives: the documents nearest to a query that are unlikely to answer it.

The documents' vectors go to a temporary file. Each block of queries is then compared with each
block of that file, so the search is exact, and no more than a block of vectors is in memory.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import IO

import torch
from torch import Tensor

from lit_bert.data.search.copies import essence
from lit_bert.data.search.examples import Query
from lit_bert.metrics.nearest import Hits
from lit_bert.write_errors import explain_write_errors

_BLOCK = 4096  # Documents that are compared with a block of queries at once.

Encode = Callable[[Sequence[str]], Iterable[Tensor]]  # Gives the texts' vectors in blocks.


@dataclass
class Mined:
    negatives: dict[str, list[str]] = field(default_factory=dict)  # By query, the hardest first.
    documents: int = 0
    # How often a document was left out for a query, and why:
    other_positives: int = 0
    copies: int = 0
    too_near: int = 0


class KnownDocuments:
    """The documents to search, and what the rows say about them. Copies count as one."""

    def __init__(self, rows: Sequence[Query], corpus: Iterable[str]) -> None:
        spellings: dict[str, dict[str, None]] = defaultdict(dict)
        for text in (*(document for row in rows for document in row.documents), *corpus):
            spellings[essence(text)][text] = None
        self.documents = [next(iter(each)) for each in spellings.values()]
        self.spellings = list(map(len, spellings.values()))
        self._numbers = {key: number for number, key in enumerate(spellings)}
        self._positives: dict[str, set[str]] = defaultdict(set)
        self._negatives: dict[str, set[str]] = defaultdict(set)
        for row in rows:
            self._positives[essence(row.text)].update(row.positives)
            self._negatives[essence(row.text)].update(row.negatives)

    def positives(self, query: str) -> set[str]:
        """Those of all the query's rows."""
        return self._positives[essence(query)]

    def numbers(self, texts: Iterable[str]) -> set[int]:
        return {self._numbers[key] for key in map(essence, texts) if key in self._numbers}

    def barred(self, query: str) -> set[int]:
        """The documents that are no new negatives, whatever their scores."""
        return self.numbers([query, *self.positives(query), *self._negatives[essence(query)]])


class VectorFile:
    def __init__(self, file: IO[bytes], blocks: Iterable[Tensor]) -> None:
        self.file = file
        self.count = self.width = 0
        place = f"the documents' vectors in {tempfile.gettempdir()}"
        for block in blocks:
            self.count, self.width = self.count + len(block), block.shape[1]
            with explain_write_errors(place, "set TMPDIR to a folder with free space"):
                file.write(block.float().cpu().numpy().tobytes())
                file.flush()

    def read(self, first: int, count: int) -> Tensor:
        size = self.width * torch.float32.itemsize
        self.file.seek(first * size)
        values = bytearray(self.file.read(count * size))
        return torch.frombuffer(values, dtype=torch.float32).view(-1, self.width)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """Each block, with the number of its first document."""
        return ((first, self.read(first, _BLOCK)) for first in range(0, self.count, _BLOCK))


def mine_negatives(
    rows: Sequence[Query],
    corpus: Iterable[str],
    encode_queries: Encode,
    encode_documents: Encode,
    count: int,
    margin: float | None,
) -> Mined:
    """Up to `count` for each query, by the dot product.

    A negative must score below each of the query's positives, by `margin` times the size of that
    positive's score. Without a margin, it may score anything.
    """
    known = KnownDocuments(rows, corpus)
    queries = list(dict.fromkeys(row.text for row in rows))
    mined = Mined(documents=len(known.documents))
    remaining = iter(queries)
    with tempfile.TemporaryFile() as file:
        documents = VectorFile(file, encode_documents(known.documents))
        for vectors in encode_queries(queries):
            texts = list(islice(remaining, len(vectors)))
            positives = [known.numbers(known.positives(text)) for text in texts]
            ceilings = _ceilings(vectors, positives, documents, margin)
            barred = list(map(known.barred, texts))
            found, too_near = _search(vectors, documents, barred, ceilings, count)
            mined.too_near += too_near
            for text, own, numbers in zip(texts, positives, found, strict=True):
                mined.negatives[text] = [known.documents[number] for number in numbers]
                given = len(known.positives(text))
                mined.other_positives += given - 1
                mined.copies += sum(known.spellings[number] for number in own) - given
    return mined


def _ceilings(
    queries: Tensor, positives: Sequence[set[int]], documents: VectorFile, margin: float | None
) -> Tensor:
    """For each query, the score from which a document is likely to answer it."""
    if margin is None:
        return queries.new_full([len(queries)], torch.inf)
    each = zip(queries.cpu(), positives, strict=True)
    scores = ([documents.read(at, 1)[0] @ query for at in own] for query, own in each)
    lowest = torch.tensor(list(map(min, scores))).to(queries)
    return lowest - margin * lowest.abs()


def _search(
    queries: Tensor, documents: VectorFile, barred: Sequence[set[int]], ceilings: Tensor, count: int
) -> tuple[list[list[int]], int]:
    """Each query's best documents below its ceiling, and how many in all were not below it."""
    pairs = [(query, number) for query, numbers in enumerate(barred) for number in numbers]
    barred_for, numbers = torch.tensor(pairs, device=queries.device).T
    nothing = queries.new_empty(len(queries), 0)
    hits, too_near = Hits(nothing, nothing.long()), 0
    for first, block in documents.blocks():
        scores = queries @ block.to(queries).T
        is_here = (first <= numbers) & (numbers < first + len(block))
        scores[barred_for[is_here], numbers[is_here] - first] = -torch.inf
        is_too_near = scores >= ceilings[:, None]
        too_near += int(is_too_near.sum())
        best, places = scores.masked_fill_(is_too_near, -torch.inf).topk(min(count, len(block)))
        hits = Hits.best_of([hits, Hits(best, places + first)], count)
    each = zip(hits.documents.cpu(), hits.scores.isfinite().cpu(), strict=True)
    return [found[is_allowed].tolist() for found, is_allowed in each], too_near
