"""The baselines' side of the training benchmark: a step of transformers, stock or tuned."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.settings import LEARNING_RATE
from benchmarks.timing import seconds
from benchmarks.workers import Pipe, forget_peak_memory, peak_memory
from lit_bert.config.lora import DEFAULT_ALPHA
from lit_bert.data.batch import Batch
from lit_bert.packed import IGNORE

Inputs = dict[str, Tensor]

_CLASSES = {"pretrain": "AutoModelForPreTraining", "classify": "AutoModelForSequenceClassification"}


@dataclass(frozen=True)
class Baseline:
    name: str
    tuned: bool = False  # Group sequences by length, and project only the masked tokens.
    reuse_memory: bool = False
    compiled: bool = False
    lora: int | None = None  # The rank of peft's adapters.


def padded(batch: Batch) -> Inputs:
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


def stock_loss(model: Any, inputs: Inputs) -> Tensor:
    loss: Tensor = model(**inputs).loss
    return loss


def tuned_loss(model: Any, inputs: Inputs) -> Tensor:
    """The same loss, with the masked-LM head on the masked positions alone."""
    if "next_sentence_label" not in inputs:
        return stock_loss(model, inputs)
    labels, rest = inputs["labels"], {k: v for k, v in inputs.items() if "label" not in k}
    masked = (labels != IGNORE).nonzero(as_tuple=True)  # It waits for a GPU, which is still idle.
    hidden, pooled = model.bert(**rest)[:2]
    tokens, pairs = model.cls(hidden[masked], pooled)
    pair_loss = F.cross_entropy(pairs, inputs["next_sentence_label"])
    return F.cross_entropy(tokens, labels[masked]) + pair_loss


def adapted(model: Any, rank: int | None) -> Any:
    """BERT with peft's adapters on the layers that `--model.lora` adapts, if there is a rank."""
    if not rank:
        return model
    import peft  # The GPU report runs without it.

    config = peft.LoraConfig(
        r=rank,
        lora_alpha=int(DEFAULT_ALPHA),
        target_modules=["query", "key", "value", "dense"],
        modules_to_save=["pooler", "classifier"],
    )
    return peft.inject_adapter_in_model(config, model)


class Stepper:
    """What transformers' `Trainer` does in a step, without its collating and its bookkeeping."""

    def __init__(self, baseline: Baseline, model: Any, dtype: torch.dtype) -> None:
        self.baseline, self.model, device = baseline, model.train(), model.device.type
        self.loss: Callable[[Any, Inputs], Tensor] = tuned_loss if baseline.tuned else stock_loss
        mixed = dtype != torch.float32
        self.autocast = partial(torch.autocast, device, dtype if mixed else None, enabled=mixed)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
        self.scaler = torch.GradScaler(device, enabled=dtype == torch.float16)
        if baseline.compiled:
            model.base_model.compile(dynamic=True)

    def warm_up(self, batches: Sequence[Inputs]) -> None:
        """Generate the kernels for these shapes now, as happens early in a long run."""
        model = self.model
        if not self.baseline.compiled:  # One block has all the shapes.
            config = copy.deepcopy(model.config)
            config.num_hidden_layers = 1
            model = adapted(type(model)(config), self.baseline.lora).to(model.device)
        for inputs in batches:
            self._backward(model, inputs)
        model.zero_grad()

    def step(self, inputs: Inputs) -> None:
        self._backward(self.model, inputs)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def _backward(self, model: Any, inputs: Inputs) -> None:
        with self.autocast():
            loss = self.loss(model, {k: v.to(model.device) for k, v in inputs.items()})
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]


def serve(
    pipe: Pipe, baseline: Baseline, task: str, folder: Path, dtype: torch.dtype, device: str
) -> None:
    """Warm up on the first batches received. Then send each step's time and peak memory."""
    # By default transformers takes SDPA, for each model that can use it.
    model = getattr(transformers, _CLASSES[task]).from_pretrained(folder)
    stepper = Stepper(baseline, adapted(model, baseline.lora).to(device), dtype)
    if batches := pipe.receive():
        stepper.warm_up(batches)
    forget_peak_memory()
    pipe.send(None)
    while True:
        pipe.send((seconds(partial(stepper.step, pipe.receive())), peak_memory()))
