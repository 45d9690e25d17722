"""The settings of a benchmark run: the device, the data and the models."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from lit_bert.ops.backend import has_bf16

SAMPLES = Path(__file__).parents[1] / "samples"
PRECISIONS: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}
LEARNING_RATE = 3e-5
HEADS, DIM = 12, 64  # BERT-base's attention heads, and the size of each.
# A `BertConfig` for trying out the benchmarks themselves.
SMALL_CONFIG = {
    "vocab_size": 1500,
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
MINILM_CONFIG = {
    "vocab_size": 30522,
    "num_hidden_layers": 6,
    "hidden_size": 384,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}

# For each use, a file among the public data sets and the sample that can replace it.
_FILES = {
    "pretrain": ("pretrain_zh_news/CLUECorpusSmall_bert_sampled.txt", "corpus.txt"),
    "classify": ("chnsenticorp/train.tsv", "reviews_train.tsv"),
    "predict": ("chnsenticorp/dev.tsv", "reviews_val.tsv"),
    "short_texts": ("sst2/dev.tsv", "reviews_val.tsv"),
    "short_training": ("sst2/train.tsv", "reviews_train.tsv"),
    "encode": ("stsb/dev.tsv", "reviews_val.tsv"),
    "sentence_pairs": ("stsb/train.tsv", "pairs_train.tsv"),
    "passages": ("squad1/dev-v1.1.json", "questions_train.jsonl"),
    "generate": ("wikitext2/test.txt", "corpus.txt"),
    "tag": ("resume_ner/train.char.bmes", "entities_train.txt"),
}


def fast_dtypes(device: str) -> tuple[torch.dtype, ...]:
    """Return the dtypes that this machine's device trains well in, fastest first."""
    if device == "cuda":
        return (torch.bfloat16 if has_bf16("cuda") else torch.float16,)
    return (torch.bfloat16, torch.float32) if has_bf16("cpu") else (torch.float32,)


@dataclass(frozen=True)
class Settings:
    dtypes: tuple[torch.dtype, ...]  # The fastest on this hardware comes first.
    device: str = "cpu"
    data: Path | None = None
    rounds: int | None = None  # Overrides each part's own number of rounds.
    reuse_memory: bool = False  # Whether stock transformers gets our allocator settings too.
    compile: bool = False
    classifier: Path | None = None
    texts: Path | None = None  # Labelled texts for the classifier.
    bert: str = "google-bert/bert-base-chinese"
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    gpt2: str = "openai-community/gpt2"
    # How the trained model's `BertConfig` differs from BERT-base's.
    config: dict[str, Any] = field(default_factory=lambda: {"vocab_size": 21128})

    def file(self, use: str) -> Path:
        real, sample = _FILES[use]
        return self.data / real if self.data else SAMPLES / sample
