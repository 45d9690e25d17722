"""Tunes an embedder with lit_bert, and in sentence-transformers with the same settings."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
import sentence_transformers as peer
from sentence_transformers.sentence_transformer import evaluation, losses

from lit_bert.cli.tables import print_table
from lit_bert.data.search.search_set import SearchSet, search_set
from lit_bert.tasks import Embed, EmbedData
from lit_bert.training.optim import peak_lr

PEER_NAMES = {
    "ndcg_at_10": "cosine_ndcg@10",
    "mrr_at_10": "cosine_mrr@10",
    "recall_at_1": "cosine_recall@1",
    "recall_at_10": "cosine_recall@10",
}


def _trainer(epochs: int | None = None) -> lightning.Trainer:
    return lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )


def our_scores(task: Embed, test: Path) -> dict[str, float]:
    [found] = _trainer().test(task, EmbedData(test=test), verbose=False)
    return {name: 100 * found[f"test/{name}"] for name in PEER_NAMES}


def peer_scores(model: peer.SentenceTransformer, search: SearchSet) -> dict[str, float]:
    relevant = dict(zip(search.queries, map(set, search.relevant), strict=True))
    queries: dict[str, Any] = {text: text for text in relevant}
    corpus: dict[str, Any] = {text: text for text in search.documents}
    found = evaluation.InformationRetrievalEvaluator(queries, corpus, relevant)(model)
    return {ours: 100 * found[theirs] for ours, theirs in PEER_NAMES.items()}


def tune_peer(
    model: peer.SentenceTransformer, ours: Embed, data: EmbedData, epochs: int, seed: int
) -> None:
    """No text recurs in a batch, which is that library's way to avoid false negatives."""
    from datasets import Dataset  # type: ignore[import-untyped]

    queries = data.examples("train")
    pairs = [{"query": x.text, "positive": text} for x in queries for text in x.positives]
    with tempfile.TemporaryDirectory() as folder:
        settings = peer.SentenceTransformerTrainingArguments(
            folder,
            per_device_train_batch_size=data.batch_size,
            num_train_epochs=epochs,
            learning_rate=peak_lr(ours),
            warmup_steps=ours.spec.optimizer.warmup,
            weight_decay=ours.spec.optimizer.weight_decay,
            batch_sampler="no_duplicates",
            seed=seed,
            save_strategy="no",
            use_cpu=True,
        )
        loss = losses.MultipleNegativesRankingLoss(model, scale=1 / ours.temperature)
        peer.SentenceTransformerTrainer(
            model, settings, Dataset.from_list(pairs), loss=loss
        ).train()


def compare(
    pretrained: str, train: Path, test: Path, epochs: int, seed: int
) -> Iterator[dict[str, Any]]:
    lightning.seed_everything(seed)
    yield {"model": "lit_bert, at the start"} | our_scores(Embed(pretrained=pretrained), test)
    task, data = Embed(pretrained=pretrained), EmbedData(train=train, val_share=0)
    _trainer(epochs).fit(task, data)
    yield {"model": "lit_bert, tuned"} | our_scores(task, test)

    search = search_set(EmbedData(test=test).examples("test"), [])
    model = peer.SentenceTransformer(pretrained, device="cpu")
    yield {"model": "sentence-transformers, at the start"} | peer_scores(model, search)
    tune_peer(model, task, data, epochs, seed)
    yield {"model": "sentence-transformers, tuned"} | peer_scores(model, search)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="Queries with their documents.")
    parser.add_argument("test", type=Path)
    parser.add_argument(
        "--pretrained", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=42)
    rows = []
    for row in compare(**vars(parser.parse_args(arguments))):
        print(row, file=sys.stderr)  # Each takes minutes.
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
