"""A whole BERT-base training step, in Lightning's loop, beside transformers on the same batch."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.kernels import NAMES, VOCABULARY, autocast_to
from benchmarks.timing import now, report, seconds
from lit_bert.data.batch import Batch
from lit_bert.packed import IGNORE
from lit_bert.tasks import Classify, ClassifyData, Pretrain, PretrainData

# Rows in a batch, steps of warming up, and timed steps.
SIZES = {"cpu": (16, 1, 7), "cuda": (64, 5, 31)}
PRECISIONS: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}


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

    def __init__(self, peer_step: Callable[[dict[str, Tensor]], None], warm_up: int) -> None:
        self.peer_step, self.warm_up = peer_step, warm_up
        self.ours: list[float] = []
        self.theirs: list[float] = []
        self.real_tokens = self.padded_tokens = 0
        self.began = now()

    def on_train_batch_end(
        self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        ours, inputs = now() - self.began, padded(batch)
        theirs = seconds(lambda: self.peer_step(inputs))
        if trainer.global_step > self.warm_up:
            self.ours.append(ours)
            self.theirs.append(theirs)
            self.real_tokens += len(batch.packed.ids)
            self.padded_tokens += inputs["input_ids"].numel()
        self.began = now()


def training_step(task_name: str, file: Path, dtype: torch.dtype, device: str) -> None:
    """Both start from the same random weights, and use dropout, clipping and fused AdamW."""
    task_class, data_class, peer_class = {
        "pretrain": (Pretrain, PretrainData, transformers.BertForPreTraining),
        "classify": (Classify, ClassifyData, transformers.BertForSequenceClassification),
    }[task_name]
    peer = peer_class(transformers.BertConfig(vocab_size=VOCABULARY)).to(device)
    peer.set_attn_implementation("sdpa")
    optimizer = torch.optim.AdamW(peer.train().parameters(), lr=3e-5, fused=True)
    scaler = torch.GradScaler(device, enabled=dtype == torch.float16)

    def peer_step(inputs: dict[str, Tensor]) -> None:
        with autocast_to(dtype, device):
            loss = peer(**inputs).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    rows, warm_up, rounds = SIZES[device]
    race = Race(peer_step, warm_up)
    data = data_class(train=file, batch_size=rows, vocab_size=VOCABULARY)
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        data.choose_tokenizer(None).save(Path(folder), peer.config.max_position_embeddings)
        Trainer(
            accelerator=device,
            devices=1,
            precision=PRECISIONS[dtype],
            max_steps=warm_up + rounds,
            limit_val_batches=0,
            callbacks=[race],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(task_class(pretrained=folder, lr=3e-5), data)
    padding = 1 - race.real_tokens / race.padded_tokens
    work = f"Step of `{task_name}`, {NAMES[dtype]}, {race.real_tokens / rounds:,.0f} tokens"
    report(work, f"transformers, {padding:.0%} padding", race.ours, race.theirs)
