"""Shards a task's weights with PyTorch's FSDP2, and makes them whole again.

Each block is gathered only while it runs. The other weights are gathered for a whole step, because
the token table and the heads are also read outside their own `forward`.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lit_bert.errors import UserError
from lit_bert.model.layers import Embeddings
from lit_bert.model.transformer import Block
from lit_bert.training.distributed import in_sharded_step, sum_over_ranks
from lit_bert.transfer import to_device

Slot = tuple[nn.Module, str]  # Where a parameter is registered. A tied one has several.


def whole(tensor: DTensor) -> Tensor:
    """Gathers a tensor from all ranks, also one that Lightning has moved off its device."""
    on_device: Any = tensor.detach().to(tensor.device_mesh.device_type)
    gathered: Tensor = on_device.full_tensor()
    return gathered


def sharded_like(tensor: Tensor, weight: DTensor) -> DTensor:
    """Copies this rank's shard of a tensor that all ranks have. Another shape is kept whole."""
    placements = weight.placements if tensor.shape == weight.shape else [Replicate()]
    shard: Any = distribute_tensor(tensor, weight.device_mesh, placements, src_data_rank=None)
    copied: DTensor = shard.clone()
    return copied


class WholeNumbers(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Makes `x.norm().item()` and `if x.any()` read the whole tensor, and not this rank's shard."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten._local_scalar_dense.default and isinstance(args[0], DTensor):
            return whole(args[0]).item()
        return op(*args, **(kwargs or {}))


class ShardedUnit(nn.Module):
    """Calls a function while its layers' weights are gathered.

    FSDP changes the class of what it shards, and that cannot be undone. So it is given these
    holders, and the task keeps its own classes and names.
    """

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


class Sharding:
    """A task that is either sharded, to train, or whole. All ranks must call each method."""

    def __init__(self, task: nn.Module, device: torch.device) -> None:
        self.task = task
        self.device = device
        _copy_from_first_rank([*task.parameters(), *task.buffers()])
        assert dist.group.WORLD is not None
        mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
        self.units = {block: _shard(ShardedUnit(block), mesh) for block in _separate_blocks(task)}
        self.forwards = {block: block.forward for block in self.units}
        in_blocks = {weight for block in self.units for weight in block.parameters()}
        root = ShardedUnit(*self.units.values(), task)
        self.root = _shard(root, mesh, reshard_after_forward=False, ignored_params=in_blocks)
        self.shards: dict[Slot, Any] = {
            (module, name): weight
            for module in task.modules()
            for name, weight in module.named_parameters(recurse=False, remove_duplicate=False)
        }
        self.outside_blocks = {x: slot for slot, x in self.shards.items() if x not in in_blocks}
        self.used: set[Tensor] = set()  # Those that this rank has used since the optimizer's step.
        self._connect()

    def run(self, step: Callable[[], Any]) -> Any:
        """Runs the forward pass of a training step."""
        token = in_sharded_step.set(True)
        try:
            return self.root(step)
        finally:
            in_sharded_step.reset(token)

    @contextmanager
    def backward_pass(self) -> Iterator[None]:
        """Gives every weight outside the blocks a gradient, and notes which are really used.

        FSDP leaves out a weight with no gradient. If only some ranks had used a head, they would
        hang, or add up the gradients of different weights.
        """
        with ExitStack() as hooks:
            for shard, slot in self.outside_blocks.items():
                if (weight := getattr(*slot)).requires_grad:
                    weight.grad = torch.zeros_like(weight)
                    hooks.enter_context(weight.register_hook(partial(self._note_use, shard)))
            yield

    def _note_use(self, shard: Tensor, _: Tensor) -> None:
        self.used.add(shard)

    def drop_unused_gradients(self) -> None:
        """As in one process, the optimizer then skips a weight that no rank has used."""
        shards = [shard for shard in self.outside_blocks if shard.requires_grad]
        are_used = [shard in self.used for shard in shards]
        self.used.clear()
        users = sum_over_ranks(to_device(torch.tensor(are_used, dtype=torch.int32), self.device))
        if not all(are_used):  # Only then does this rank wait for its GPU.
            for shard, count in zip(shards, users.tolist(), strict=True):
                shard.grad = shard.grad if count else None

    def gather(self) -> None:
        """Makes the task an ordinary one, which each rank can run as often as it needs."""
        if self.is_whole:
            return
        shards = dict.fromkeys(self.shards.values())
        weights = {shard: nn.Parameter(whole(shard), shard.requires_grad) for shard in shards}
        for slot, shard in self.shards.items():
            setattr(*slot, weights[shard])
        _copy_from_first_rank(list(self.task.buffers()))
        self._disconnect()

    def scatter(self) -> None:
        """Shards the task again, with any change that was made to it while it was whole."""
        if not self.is_whole:
            return
        for slot, shard in self.shards.items():
            weight = getattr(*slot)
            shard.detach().copy_(sharded_like(weight.detach(), shard))
            setattr(*slot, shard.requires_grad_(weight.requires_grad))
        self._connect()

    def _connect(self) -> None:
        for block, unit in self.units.items():
            block.forward = partial(unit, self.forwards[block])
        embeddings = (x for x in self.task.modules() if isinstance(x, Embeddings))
        self.guards = [x.register_forward_pre_hook(_refuse_shards) for x in embeddings]
        self.is_whole = False

    def _disconnect(self) -> None:
        for block, forward in self.forwards.items():
            block.forward = forward
        for guard in self.guards:
            guard.remove()
        for module in self.task.modules():
            _remove_state_dict_hooks(module)
        self.is_whole = True


def _shard(unit: Any, mesh: DeviceMesh, **options: Any) -> nn.Module:
    fully_shard(unit, mesh=mesh, **options)
    # Asked for a mean, some versions of gloo silently give the sum. This way FSDP divides it.
    unit.set_force_sum_reduction_for_comms(True)
    sharded: nn.Module = unit
    return sharded


def _separate_blocks(task: nn.Module) -> list[nn.Module]:
    """A block that shares a weight with another layer must be gathered together with it."""
    uses = Counter(weight for _, weight in task.named_parameters(remove_duplicate=False))
    blocks = (module for module in task.modules() if isinstance(module, Block))
    return [block for block in blocks if all(uses[x] == 1 for x in block.parameters())]


def _copy_from_first_rank(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        dist.broadcast(tensor.detach(), 0)


def _refuse_shards(embeddings: Any, _: Any) -> None:
    if isinstance(next(embeddings.parameters(), None), DTensor):
        raise UserError(
            "under trainer/fsdp the weights are sharded between steps; run the model in "
            "training_step, in a hook of validation, or when training has ended"
        )


def _remove_state_dict_hooks(module: nn.Module) -> None:
    """FSDP's hooks expect shards, and would keep the task from being copied or pickled."""
    for hooks in (
        module._state_dict_pre_hooks,
        module._load_state_dict_pre_hooks,
        module._load_state_dict_post_hooks,
    ):
        for key, hook in list(hooks.items()):
            if hook.__module__.startswith("torch.distributed.fsdp"):
                del hooks[key]
