"""What sits on the transformer's hidden states."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import ActivatedLinear, AddNorm, Linear
from lit_bert.ops.linear import linear


class Pooler(Linear):
    """BERT's summary of a row, from the hidden state of its `[CLS]`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.hidden_size, architecture.hidden_size, architecture)
        self.activation = torch.tanh if architecture.pooler_activation == "tanh" else torch.relu

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(super().forward(x))


class LMHead(nn.Module):
    """Projects onto the token table, which it is handed rather than holding a tied copy.

    GPT's has no weights of its own.
    """

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.bias: nn.Parameter | None = None
        if architecture.lm_transform or architecture.embedding_size:
            width = architecture.embedding_width
            self.transform = ActivatedLinear(architecture.hidden_size, width, architecture)
            self.norm = AddNorm(architecture, width=width)
            self.bias = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, hidden: Tensor, token_table: Tensor) -> Tensor:
        with self._features(hidden, token_table) as x:
            return linear(x, token_table, self.bias)

    def loss_and_accuracy(
        self, hidden: Tensor, token_table: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        with self._features(hidden, token_table) as x:
            return ops.mlm_loss(
                x, token_table, self.bias, labels, label_smoothing=smoothing, return_accuracy=True
            )

    @contextmanager
    def _features(self, hidden: Tensor, token_table: Tensor) -> Iterator[Tensor]:
        if self.bias is not None:
            yield self.norm(self.transform(hidden))
        elif self.training:
            yield hidden
        else:  # GPT-2's logits lie near -100, where bf16 has steps of 0.5.
            with torch.autocast(hidden.device.type, enabled=False):
                yield hidden.to(token_table.dtype)
