"""What the tests of FSDP train with: a recorder, and a user's code that is awkward to shard."""

import lightning
import torch
from torch import nn

from lit_bert.custom import Term
from lit_bert.tasks import Classify
from lit_bert.training.distributed import is_sharded, own_shard


def gradients(task):
    found = {name: x.grad for name, x in task.named_parameters() if x.grad is not None}
    return {name: (x.full_tensor() if is_sharded(x) else x).clone() for name, x in found.items()}


class Gradients(lightning.Callback):
    """Saves each step's whole gradients, before and after clipping."""

    def on_train_start(self, trainer, task):
        self.steps = []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        assert all(is_sharded(x) == (trainer.world_size > 1) for x in task.parameters())
        self.steps.append({"raw": gradients(task)})

    def on_train_batch_end(self, trainer, task, outputs, batch, batch_idx):
        if batch.rows_done is not None:
            self.steps[-1]["clipped"] = gradients(task)

    def on_train_end(self, trainer, task):
        if trainer.is_global_zero:
            torch.save(self.steps, f"{trainer.default_root_dir}/gradients.pt")


def held_bytes(trainer):
    """The memory behind this rank's weights, gradients and optimizer state."""
    weights, (optimizer,) = list(trainer.lightning_module.parameters()), trainer.optimizers
    states = (x for state in optimizer.state.values() for x in state.values())
    tensors = [*weights, *(x.grad for x in weights), *states]
    storages = (own_shard(x).untyped_storage() for x in tensors if torch.is_tensor(x))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


class Awkward(Classify):
    """It has two passes, tied weights, an LSTM, and layers that only some ranks or steps use."""

    def build(self):
        super().build()
        self.lstm = nn.LSTM(self.width, len(self.labels))
        self.experts = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
        self.encoder.blocks[1].ffn_in.weight = self.encoder.blocks[0].ffn_in.weight

    def forward(self, batch):
        logits = super().forward(batch)
        rows = self.token_vectors(batch).split(batch.packed.lengths.tolist())
        read = [self.lstm(row)[0][-1] for row in rows]
        for place, index in enumerate(batch.indices):
            read[place] = self.experts[index % 2](read[place])
        return logits + torch.stack(read)


class Normalized(torch.optim.Optimizer):
    """It knows nothing of shards, takes norms, and keeps a state that is not shaped as a weight."""

    def __init__(self, params, lr: float = 1e-3):
        super().__init__(params, {"lr": lr})

    def step(self, closure):
        loss = closure()
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                squares = weight.grad.square().sum(0, keepdim=True)
                state["squares"] = state.get("squares", 1e-4) + squares
                update = weight.grad / state["squares"].sqrt()
                weight.data.sub_(update, alpha=group["lr"] / (1 + update.norm().item()))
        return loss


class OverflowingOnce(Classify):
    """In the first step one element of one gradient is infinite, so only one shard holds it."""

    def losses(self, logits, batch):
        terms = super().losses(logits, batch)
        if self.training and self.global_step == 0:
            element = self.head.classifier.bias[-1]
            terms["overflow"] = Term((element - element.detach()) * 1e38, per="rows")
        return terms
