"""The base of the tasks' heads, and the heads that several tasks share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import ACTIVATIONS_AND_TANH, AddNorm, Linear, activated, new_weight
from lit_bert.ops.linear import linear

_PREFIX = "head."
_MOST_BITS = 6  # A head's scale stops growing at 64 outputs, because larger ones are untried.


class Head(nn.Module):
    """The layers above the encoder, with their loss and their decoding."""

    is_stored_flat = False


def store_head_flat(task: nn.Module, head: Head) -> None:
    """Has the task store `head.classifier.weight` as `classifier.weight`, as the hub names it."""
    head.is_stored_flat = True
    if _drop_prefix not in task._state_dict_hooks.values():
        task.register_state_dict_post_hook(_drop_prefix)  # type: ignore[no-untyped-call]
        task.register_load_state_dict_pre_hook(_add_prefix)  # type: ignore[no-untyped-call]


def stored_name(task: nn.Module, name: str) -> str:
    """The name in the state dict of one of `task.named_parameters()`."""
    is_flat = getattr(getattr(task, "head", None), "is_stored_flat", False)
    return name.removeprefix(_PREFIX) if is_flat else name


def _drop_prefix(task: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in [name for name in state if name.startswith(prefix)]:
        state[prefix + stored_name(task, name.removeprefix(prefix))] = state.pop(name)


def _add_prefix(task: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    head = task.get_submodule("head")
    for name in head.state_dict() if getattr(head, "is_stored_flat", False) else ():
        if prefix + name in state:
            state[prefix + _PREFIX + name] = state.pop(prefix + name)


class OutputLayer(Linear):
    """The last layer of a head, with a logit for each label."""

    def __init__(
        self, inputs: int, outputs: int, init_std: float = 0.02, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, init_std, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._drawn = self.weight.detach()[:, 0].clone()  # To tell if a subclass changes them.

    @torch.no_grad()
    def scale_for_fine_tuning(self) -> None:
        """At a fine-tuning rate these weights barely grow, so they must start large enough.

        The margin that a class needs grows with the logarithm of the number of classes. A wide
        encoder reaches it from BERT's 0.02, and a narrow one does not.
        """
        if not torch.equal(self.weight[:, 0], self._drawn.to(self.weight)):
            return  # A subclass has chosen its own weights.
        bits = min(max(1, math.log2(self.out_features)), _MOST_BITS)
        narrowness = min(max(0, math.log2(768 / self.in_features)), 1)  # 0 at 768, and 1 at 384.
        self.weight.mul_(0.02 * (math.sqrt(2) * bits) ** narrowness / self.init_std)


def new_pooler(architecture: Architecture) -> Linear:
    return Linear(architecture.hidden_size, architecture.hidden_size, architecture.init_std)


def pool(pooler: nn.Module, cls_vectors: Tensor, architecture: Architecture) -> Tensor:
    """BERT's summary of each row, from the hidden state of its `[CLS]`."""
    dropped = F.dropout(cls_vectors, architecture.pooler_dropout, pooler.training)
    return ACTIVATIONS_AND_TANH[architecture.pooler_activation](pooler(dropped))


class Transform(nn.Module):
    """A dense layer, an activation and a LayerNorm, which begin each of ModernBERT's heads."""

    def __init__(self, architecture: Architecture, width: int, dropout: float) -> None:
        super().__init__()
        self.dense = Linear(width, width, architecture.init_std, architecture.transform_bias)
        self.activation = architecture.transform_activation or architecture.activation
        self.norm = AddNorm(architecture, width=width)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        normed, _ = self.norm(activated(self.dense, x, self.activation))
        return F.dropout(normed, self.dropout, self.training)


def new_transform(architecture: Architecture, width: int, dropout: float = 0.0) -> Transform | None:
    return Transform(architecture, width, dropout) if architecture.head_transform else None


class LMHead(Head):
    """Projects onto the token table. It is passed the table, so that it holds no tied copy.

    In GPT it has no weights of its own. With untied embeddings it projects onto its own `table`.
    """

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        width = architecture.embedding_width
        self.bias: nn.Parameter | None = None
        if architecture.lm_transform or architecture.embedding_size:
            std, has_bias = architecture.init_std, architecture.transform_bias
            self.transform = Linear(architecture.hidden_size, width, std, has_bias)
            self.activation = architecture.transform_activation or architecture.activation
            self.norm = AddNorm(architecture, width=width)
            self.bias = nn.Parameter(torch.zeros(vocab_size))
        self.table: nn.Parameter | None = None
        if not architecture.tie_word_embeddings:
            self.table = new_weight(vocab_size, width, architecture.init_std)

    def forward(self, hidden: Tensor, token_table: Tensor) -> Tensor:
        table = token_table if self.table is None else self.table
        with self._features(hidden, table) as x:
            return linear(x, table, self.bias)

    def loss_and_accuracy(
        self, hidden: Tensor, token_table: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        table = token_table if self.table is None else self.table
        with self._features(hidden, table) as x:
            return ops.mlm_loss(
                x, table, self.bias, labels, label_smoothing=smoothing, return_accuracy=True
            )

    @contextmanager
    def _features(self, hidden: Tensor, token_table: Tensor) -> Iterator[Tensor]:
        if self.bias is not None:
            yield self.norm(activated(self.transform, hidden, self.activation))[0]
        elif self.training:
            yield hidden
        else:  # GPT-2's logits lie near -100, where bf16 has steps of 0.5.
            with torch.autocast(hidden.device.type, enabled=False):
                yield hidden.to(token_table.dtype)
