"""A whole BERT-base training step, in Lightning's loop, beside transformers on the same batch."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.kernels import NAMES, VOCABULARY
from benchmarks.timing import report, seconds
from lit_bert.data.batch import Batch
from lit_bert.packed import IGNORE
from lit_bert.tasks import Classify, ClassifyData, Pretrain, PretrainData

WARM_UP, ROUNDS = 1, 7


def padded(batch: Batch) -> dict[str, Tensor]:
    """The batch as transformers' collators give it: padded to its longest row."""

    def pad(values: Tensor, filler: int = 0) -> Tensor:
        rows = values.split(batch.packed.cu_seqlens.diff().tolist())  # type: ignore[no-untyped-call]
        return pad_sequence(rows, batch_first=True, padding_value=filler)

    ids = batch.packed.ids
    inputs = {
        "input_ids": pad(ids),
        "token_type_ids": pad(batch.packed.segments),
        "attention_mask": pad(torch.ones_like(ids)),
    }
    if len(batch.targets) == 0:
        return {**inputs, "labels": batch.labels}
    labels = torch.full_like(ids, IGNORE).index_put((batch.target_positions,), batch.targets)
    return {**inputs, "labels": pad(labels, IGNORE), "next_sentence_label": batch.labels}


class Race(Callback):
    """Times each of our steps, its loading included, and then has the peer take the same one."""

    def __init__(self, peer_step: Callable[[dict[str, Tensor]], None]) -> None:
        self.peer_step = peer_step
        self.ours: list[float] = []
        self.theirs: list[float] = []
        self.real_tokens = self.padded_tokens = 0
        self.began = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        ours, inputs = time.perf_counter() - self.began, padded(batch)
        theirs = seconds(lambda: self.peer_step(inputs))
        if trainer.global_step > WARM_UP:
            self.ours.append(ours)
            self.theirs.append(theirs)
            self.real_tokens += len(batch.packed.ids)
            self.padded_tokens += inputs["input_ids"].numel()
        self.began = time.perf_counter()


def training_step(task_name: str, file: Path, dtype: torch.dtype) -> None:
    """Both start from the same random weights, and use dropout, clipping and fused AdamW."""
    task_class, data_class, peer_class = {
        "pretrain": (Pretrain, PretrainData, transformers.BertForPreTraining),
        "classify": (Classify, ClassifyData, transformers.BertForSequenceClassification),
    }[task_name]
    peer = peer_class(transformers.BertConfig(vocab_size=VOCABULARY))
    peer.set_attn_implementation("sdpa")
    optimizer = torch.optim.AdamW(peer.train().parameters(), lr=3e-5, fused=True)

    def peer_step(inputs: dict[str, Tensor]) -> None:
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            loss = peer(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    race, data = Race(peer_step), data_class(train=file, batch_size=16, vocab_size=VOCABULARY)
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        data.choose_tokenizer(None).save(Path(folder), peer.config.max_position_embeddings)
        Trainer(
            accelerator="cpu",
            precision="bf16-mixed" if dtype == torch.bfloat16 else "32-true",
            max_steps=WARM_UP + ROUNDS,
            limit_val_batches=0,
            callbacks=[race],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(task_class(pretrained=folder, lr=3e-5), data)
    padding = 1 - race.real_tokens / race.padded_tokens
    work = f"Step of `{task_name}`, {NAMES[dtype]}, {race.real_tokens / ROUNDS:,.0f} tokens"
    report(work, f"transformers, {padding:.0%} padding", race.ours, race.theirs)
