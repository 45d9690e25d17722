"""An embedder's negatives come from all ranks, so it learns the same on any number of them."""

import lightning
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from tests.helpers import SMALL
from tests.long_runs.processes import run
from tests.tasks.test_embed_training import write


class Gradients(lightning.Callback):
    """Saves each step's loss and gradients, and the number of times that DDP reduced them."""

    def on_train_start(self, trainer, task):
        self.steps, self.reductions = [], 0
        if isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel):
            trainer.model.register_comm_hook(None, self.reduce)

    def reduce(self, group, bucket):
        self.reductions += bucket.is_last()
        return allreduce_hook(group, bucket)

    def on_before_optimizer_step(self, trainer, task, optimizer):
        grads = {name: x.grad for name, x in task.named_parameters()}
        self.steps.append({k: getattr(x, "full_tensor", x.clone)() for k, x in grads.items()})

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        if batch.rows_done:
            self.steps[-1]["loss"] = trainer.callback_metrics["train/loss"].clone()

    def on_train_end(self, trainer, task):
        if trainer.is_global_zero:
            torch.save((self.steps, self.reductions), f"{trainer.default_root_dir}/steps.pt")


def command(folder, kind, name, batch_size, *options):
    return (
        *("fit", "--task", "tests.tasks.test_embed_training:Tuned", *SMALL, "--model.dropout", 0),
        *("--model.architecture.init_std", 0.1, "--model.lr", 0, "--trainer.max_epochs", 1),
        *("--data.train", folder / kind / "train.jsonl", "--data.val_share", 0),
        *("--data.batch_size", batch_size, f"--trainer.callbacks+={__name__}.Gradients"),
        *("--trainer.default_root_dir", folder / kind / name, *options),
    )


def test_two_ranks_have_the_gradients_of_one(tmp_path, capsys):
    """Nine examples in steps of 8 leave a rank with none, and in steps of 6 with one of three."""
    chunks = ("--model.chunk_size", 3, "--trainer.accumulate_grad_batches", 2)
    fsdp = ("-c", "trainer/fsdp")
    sizes = {"lists": 8, "scored": 6}
    splits = [("lists", "plain", 4), ("lists", "chunks", 2, *chunks), ("lists", "fsdp", 4, *fsdp)]
    splits += [("scored", "plain", 3)]
    for kind in sizes:
        write(tmp_path / kind, kind)
    assert run(*(command(tmp_path, kind, "one", size) for kind, size in sizes.items())) == [0]
    refused = command(tmp_path, "lists", "refused", 2, *chunks, *fsdp)
    assert run(*(command(tmp_path, *split) for split in splits), refused, ranks=2) == [2, 2]
    assert "under trainer/fsdp an embedder takes neither" in capsys.readouterr().err
    for kind, name, *_ in splits:
        expected, _ = torch.load(tmp_path / kind / "one/steps.pt")
        steps, reductions = torch.load(tmp_path / kind / name / "steps.pt")
        torch.testing.assert_close(steps, expected, rtol=0, atol=1e-5)
        assert (len(steps), reductions) == (2, 0 if name == "fsdp" else 2)
        assert steps[0]["shift"].abs().max() > 1e-2
