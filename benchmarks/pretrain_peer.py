"""Has stock transformers repeat each step of a run of `variant/bert`, and times both sides.

Add `--trainer.callbacks+=benchmarks.pretrain_peer.Peer` to a short run on one thread. The peer has
a model of the same size, and gets the same rows and masks. Its time leaves out making them.
"""

import statistics
import time
from typing import Any

import torch
import transformers
from lightning import Callback, Trainer

from benchmarks.step import Baseline, Stepper, padded
from lit_bert.data.batch import Batch

_WARM_UP = 5  # Steps that are not counted.


class Peer(Callback):
    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        ours = task.spec.architecture
        config = transformers.BertConfig(
            vocab_size=task.spec.vocab_size,
            hidden_size=ours.hidden_size,
            num_hidden_layers=ours.layers,
            num_attention_heads=ours.heads,
            intermediate_size=ours.ffn_size,
        )
        model = transformers.AutoModelForPreTraining.from_config(config)  # type: ignore[no-untyped-call]
        self.stepper = Stepper(Baseline("stock"), model, torch.float32)
        self.laps: list[tuple[float, float]] = []
        self.began = time.process_time()

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        ours, inputs = time.process_time() - self.began, padded(batch)
        began = time.process_time()
        self.stepper.step(inputs)
        self.began = time.process_time()
        self.laps.append((ours, self.began - began))

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        ours, theirs = (1000 * statistics.mean(x) for x in zip(*self.laps[_WARM_UP:], strict=True))
        print(f"A step takes {ours:.1f} ms in lit_bert, and {theirs:.1f} ms in transformers.")
