"""Scores an embedder by a search, or by the cosines of scored pairs.

The batches of a validation hold only the queries, or the first text of each pair. The other texts
are embedded afterwards, a block at a time and a share on each rank. So the documents' vectors are
never all in memory, and `limit_val_batches` leaves out queries but no documents.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.loader import Loader, Shard
from lit_bert.data.search.examples import BareText, ScoredPair
from lit_bert.data.search.search_set import SearchSet
from lit_bert.errors import UserError
from lit_bert.metrics.nearest import Hits, nearest
from lit_bert.metrics.ranking import DEPTH, Ranking, pair_scores, ranking_scores
from lit_bert.metrics.scores import Scores
from lit_bert.progress import ProgressMeter
from lit_bert.tasks.embed.settings import EmbedSettings
from lit_bert.tasks.embed.text_rows import TextRows
from lit_bert.training.datamodule import data_of
from lit_bert.training.distributed import gather_from_ranks
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_BLOCK = 1024  # Texts that are tokenized, and then searched, at once.
_MANY_TRUNCATED = 0.1


class SearchRows(TextRows):
    """The queries of a search. Only `has_sides` gives queries and documents their own prompts."""

    def __init__(self, search: SearchSet, spec: Spec, has_sides: bool) -> None:
        settings = EmbedSettings.of(spec)
        self.search = search
        self.query_prompt = settings.query_prompt if has_sides else settings.prompt
        self.document_prompt = settings.document_prompt if has_sides else settings.prompt
        super().__init__([(text,) for text in search.queries], spec, self.query_prompt)


class PairRows(TextRows):
    """The first text of each scored pair."""

    def __init__(self, pairs: Sequence[ScoredPair], spec: Spec) -> None:
        super().__init__([(pair.text,) for pair in pairs], spec, EmbedSettings.of(spec).prompt)


def warn_of_other_similarity(spec: Spec, followed: Sequence[str] = ("cosine", "dot")) -> None:
    if (similarity := EmbedSettings.of(spec).similarity) not in followed:
        log.warning(
            "Warning: the model asks for %s similarity, but its vectors are compared here by "
            "their cosine, which may give another order.",
            similarity,
        )


def score_vectors(
    task: Task[Any], records: Sequence[Prediction], examples: Sequence[Any]
) -> Scores:
    """`records` are those of the first rows of the split, and usually of all."""
    rows = data_of(task.trainer).rows("test" if task.trainer.testing else "val")
    vectors = _stacked(records)
    if isinstance(rows, SearchRows):
        return _search(task, rows, vectors.to(task.device))
    return _compare(task, examples, vectors)


def _compare(task: Task[Any], pairs: Sequence[ScoredPair], firsts: Tensor) -> Scores:
    known = dict(zip((pair.text for pair in pairs), firsts, strict=True))
    new = list(dict.fromkeys(pair.other for pair in pairs if pair.other not in known))
    own = _own_share(task, new)
    blocks = embed_texts(task, own, EmbedSettings.of(task.spec).prompt)
    for texts, vectors in gather_from_ranks((own, torch.cat([firsts[:0], *blocks]))):
        known.update(zip(texts, vectors, strict=True))
    seconds = torch.stack([known[pair.other] for pair in pairs])
    cosines = check_finite(F.cosine_similarity(firsts.double(), seconds.double()))
    return pair_scores(cosines.tolist(), [pair.score for pair in pairs])


def _search(task: Task[Any], rows: SearchRows, queries: Tensor) -> Scores:
    search = rows.search
    asked = search.queries[: len(queries)]
    are_alike = rows.query_prompt == rows.document_prompt
    known = {text: index for index, text in enumerate(asked) if are_alike}
    documents = sorted(search.documents, key=lambda text: text not in known)
    numbers = _own_share(task, range(len(documents)))
    texts = [documents[number] for number in numbers]
    reused = [known[text] for text in texts if text in known]
    new = embed_texts(task, texts[len(reused) :], rows.document_prompt)
    blocks: Iterator[Tensor] = chain([queries[reused]], new)

    if EmbedSettings.of(task.spec).similarity != "dot":
        queries, blocks = F.normalize(queries), map(F.normalize, blocks)
    depth = DEPTH + search.skips_itself
    own = nearest(queries, blocks, depth)
    own = Hits(own.scores.cpu(), torch.tensor(numbers, dtype=torch.int64)[own.documents.cpu()])
    hits = Hits.best_of(gather_from_ranks(own), depth)
    check_finite(hits.scores)

    rankings = []
    for query, relevant, best in zip(asked, search.relevant, hits.documents.tolist(), strict=False):
        found = [documents[number] for number in best]
        others = [text for text in found if text != query] if search.skips_itself else found
        rankings.append(Ranking(query, others, relevant))
    return ranking_scores(rankings)


def _own_share(task: Task[Any], items: Sequence[Item]) -> Sequence[Item]:
    return items[task.trainer.global_rank :: task.trainer.world_size]


def embed_texts(
    task: Task[Any], texts: Sequence[str], prompt: str, title: str = "documents"
) -> Iterator[Tensor]:
    """Yields the texts' vectors in blocks. They take the same way as the queries' did."""
    trainer, data = task.trainer, data_of(task.trainer)
    shows_progress = getattr(trainer.progress_bar_callback, "enabled", False)
    meter = ProgressMeter(title, len(texts)) if shows_progress else None
    truncated = 0
    with closing(meter) if meter else nullcontext():
        for start in range(0, len(texts), _BLOCK):
            block = texts[start : start + _BLOCK]
            rows = TextRows([(text,) for text in block], task.spec, prompt)
            truncated += rows.truncated
            records: list[Prediction] = []
            for batch in Loader(rows, Shard(data.batch_size), examples=[*map(BareText, block)]):
                moved = data.transfer_batch_to_device(batch, task.device, 0)
                with trainer.precision_plugin.val_step_context():
                    records += task.decode_batch(task(moved), moved)
                if meter:
                    meter.update(start + len(records))
            yield _stacked(records)
    is_first_time = trainer.state.fn != "fit" or trainer.sanity_checking
    if is_first_time and trainer.is_global_zero and truncated > _MANY_TRUNCATED * len(texts):
        share, advice = f"{truncated / len(texts):.1%}", data.truncation_advice()
        log.warning("Warning: %s of the %s are truncated; %s.", share, title, advice)


def _stacked(records: Sequence[Prediction]) -> Tensor:
    return torch.from_numpy(np.stack([record["vector"] for record in records]))


def check_finite(scores: Tensor) -> Tensor:
    """A ranking by NaN would look like any other."""
    if not scores.isfinite().all():
        raise UserError(
            "the model's vectors are not finite; lower --model.lr, or set --trainer.precision "
            "32-true"
        )
    return scores
