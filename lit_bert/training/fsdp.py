"""The Lightning strategy of `-c trainer/fsdp`: when a task is sharded, and its checkpoints."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelPruning, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.optim import LBFGS, Adafactor, Optimizer

from lit_bert.errors import UserError
from lit_bert.runs.checkpoint import CheckedIO, read_checkpoint
from lit_bert.training.sharding import Sharding, WholeNumbers, sharded_like, whole

_NEED_WHOLE_WEIGHTS = (WeightAveraging, StochasticWeightAveraging, ModelPruning, Adafactor, LBFGS)


class Gatherer(Callback):
    """A strategy's hooks come after the callbacks', which should already see the whole model."""

    def __init__(self, sharding: Sharding) -> None:
        self.sharding = sharding

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.sharding.gather()

    on_train_end = on_validation_start


class FSDP2Strategy(DDPStrategy):
    """Trains with each device holding a shard of the weights, gradients and optimizer state.

    Everything but the training steps is as under DDP. Evaluation has the whole weights, because the
    ranks run different numbers of forward passes, and a checkpoint is the usual single file.
    Lightning's `ModelParallelStrategy` would shard the task before a checkpoint has built it.
    """

    def __init__(
        self,
        timeout: timedelta = timedelta(minutes=30),
        start_method: Literal["popen", "spawn", "fork", "forkserver"] = "popen",
    ) -> None:
        """The processes.

        Args:
            timeout: How long a rank waits for the others, such as while the first one saves.
            start_method: How Lightning starts the ranks. In a notebook, choose `fork`.
        """
        super().__init__(timeout=timeout, start_method=start_method)
        self.sharding: Sharding | None = None

    @property
    def trainer(self) -> Any:
        assert self.lightning_module is not None
        return self.lightning_module.trainer

    # Training

    def configure_ddp(self) -> None:
        if self.world_size > 1:
            self.shard_task()

    def shard_task(self) -> None:
        task = self.trainer.lightning_module
        _check_can_shard(task)
        for callback in self.trainer.callbacks:
            _check_works_on_shards(callback)
        self.sharding = Sharding(task, self.root_device)
        self.trainer.callbacks.insert(0, Gatherer(self.sharding))

    def on_train_start(self) -> None:
        self._check_optimizers()

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        step = partial(super().training_step, *args, **kwargs)
        return self.sharding.run(step) if self.sharding else step()

    def backward(self, *args: Any, **kwargs: Any) -> Tensor:
        with self.sharding.backward_pass() if self.sharding else nullcontext():
            return super().backward(*args, **kwargs)

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        """The closure computes the gradients. What follows it clips them, and steps the shards."""

        def compute_gradients() -> Any:
            loss = closure()
            if self.sharding:
                self.sharding.drop_unused_gradients()
                rest_of_step.enter_context(WholeNumbers())  # type: ignore[no-untyped-call]
            return loss

        with ExitStack() as rest_of_step:
            return super().optimizer_step(optimizer, compute_gradients, *args, **kwargs)

    def on_validation_end(self) -> None:
        if self.sharding:
            self.sharding.scatter()
            self._check_optimizers()

    def teardown(self) -> None:
        if self.sharding:
            sharding, self.sharding = self.sharding, None
            callbacks = self.trainer.callbacks
            callbacks[:] = [each for each in callbacks if not isinstance(each, Gatherer)]
            if self.trainer.interrupted:  # The other ranks may be gone, and their shards with them.
                return
            sharding.gather()
        super().teardown()

    def _check_optimizers(self) -> None:
        for optimizer in self.optimizers if self.sharding else ():
            _check_works_on_shards(optimizer)
            if not all(isinstance(weight, DTensor) for weight in _weights_of(optimizer)):
                raise UserError(
                    "under trainer/fsdp the optimizer has a weight that is not one of the shards, "
                    "and would never train it; take the weights from the task's layers, in "
                    "configure_optimizers or in a hook of training"
                )

    # Checkpoints

    def lightning_module_state_dict(self) -> dict[str, Any]:
        weights = super().lightning_module_state_dict()
        weights.update(self._on_first_rank(dict(weights)))
        return weights

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return self._on_first_rank(super().optimizer_state(optimizer))

    def _on_first_rank(self, state: dict[str, Any]) -> dict[str, Any]:
        """Gathers one tensor at a time, into the main memory of the rank that writes."""

        def collect(shard: DTensor) -> Tensor:
            tensor = whole(shard)
            return tensor.to("cpu", copy=True) if self.is_global_zero else shard

        collected: dict[str, Any] = apply_to_collection(state, DTensor, collect)
        return collected

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> Any:
        """Maps the file into memory, so that the ranks of a node do not each hold a copy of it."""
        is_plain = isinstance(self.checkpoint_io, CheckedIO) and weights_only is not False
        if is_plain and self.world_size > 1 and Path(checkpoint_path).is_file():
            return read_checkpoint(Path(checkpoint_path))
        return super().load_checkpoint(checkpoint_path, weights_only)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        if not self.sharding:
            return super().load_model_state_dict(checkpoint, strict)
        self.sharding.gather()  # Lightning's learning rate finder loads in the middle of `fit`.
        super().load_model_state_dict(checkpoint, strict)
        self.sharding.scatter()

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        if not self.sharding:
            return super().load_optimizer_state_dict(checkpoint)
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            weights = _weights_of(optimizer)
            state = {
                index: apply_to_collection(values, Tensor, _own_state, weights[index])
                for index, values in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": state})


def _weights_of(optimizer: Optimizer) -> list[Any]:
    """In the order by which the optimizer's saved state numbers them."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _own_state(saved: Tensor, weight: DTensor) -> Tensor:
    return sharded_like(saved, weight) if saved.dim() else saved.clone()


def _check_works_on_shards(part: Callback | Optimizer) -> None:
    if isinstance(part, _NEED_WHOLE_WEIGHTS):
        raise UserError(
            f"{type(part).__name__} needs whole weights, and trainer/fsdp shards them; leave it "
            "out, or use -c trainer/ddp"
        )


def _check_can_shard(task: LightningModule) -> None:
    if not task.automatic_optimization:
        raise UserError("trainer/fsdp does not support manual optimization; use -c trainer/ddp")
    for name, weight in task.named_parameters():
        if weight.dim() == 0:
            raise UserError(f"trainer/fsdp cannot shard the scalar {name}; give it the shape [1]")
