"""What ONNX Runtime and OpenVINO share: the model that they convert, and its padded batches."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer
from torch import Tensor

Feed = dict[str, NDArray[np.int64]]  # One padded batch.
Engine = Callable[[list[Feed]], list[NDArray[np.float32]]]  # Gives the logits of each batch.


def model_to_convert(folder: Path, attention: str) -> tuple[Any, dict[str, Tensor]]:
    """Return the classifier, and a batch to trace it with."""
    model: Any = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, attn_implementation=attention, dtype=torch.float32
    )
    ids = torch.ones(2, 8, dtype=torch.int64)
    example = {"input_ids": ids, "attention_mask": ids.tril(5)}  # Only padding gets a mask traced.
    if getattr(model.config, "type_vocab_size", 0):
        example["token_type_ids"] = torch.zeros_like(ids)
    return model.eval(), example


def saturates() -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits, which overflows with 8-bit weights."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx2") and not (has.get("avx512_vnni") or has.get("avx_vnni")))


def padded(rows: list[Encoding]) -> Feed:
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for place, row in enumerate(rows):
        ids[place, : len(row)] = row.ids
        mask[place, : len(row)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@dataclass
class Peer:
    """Goes from texts to probabilities in batches sorted by length, with little Python."""

    engine: Engine
    tokenizer: Tokenizer
    batch_size: int

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        rows, size = self.tokenizer.encode_batch_fast(texts), self.batch_size
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        parts = (order[start : start + size] for start in range(0, len(order), size))
        logits = np.concatenate(self.engine([padded([rows[i] for i in part]) for part in parts]))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        found: NDArray[np.float32] = np.empty_like(odds)
        found[order] = odds / odds.sum(1, keepdims=True)
        return found
