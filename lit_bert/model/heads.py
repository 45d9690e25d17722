"""What sits on the transformer's hidden states."""

import torch
from torch import Tensor, nn

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import ActivatedLinear, AddNorm, Linear
from lit_bert.ops.linear import linear
from lit_bert.packed import Packed


class Pooler(Linear):
    """BERT's summary of a row, from the hidden state of its `[CLS]`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.hidden_size, architecture.hidden_size, architecture)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).tanh()


def mean_pool(hidden: Tensor, rows: Packed) -> Tensor:
    """Each row's mean hidden state, special tokens included, summed in fp32."""
    lengths = rows.cu_seqlens.diff()
    row_of_token = torch.repeat_interleave(lengths, output_size=len(hidden))
    sums = hidden.new_zeros(len(lengths), hidden.shape[1], dtype=torch.float32)
    return (sums.index_add(0, row_of_token, hidden.float()) / lengths[:, None]).to(hidden.dtype)


class MaskedLMHead(nn.Module):
    """Projects onto the token table, which it is handed rather than holding a tied copy."""

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        width = architecture.hidden_size
        self.transform = ActivatedLinear(width, width, architecture)
        self.norm = AddNorm(architecture)
        self.bias = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, hidden: Tensor, token_table: Tensor) -> Tensor:
        return linear(self.norm(self.transform(hidden)), token_table, self.bias)

    def loss_and_accuracy(
        self, hidden: Tensor, token_table: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        x = self.norm(self.transform(hidden))
        return ops.mlm_loss(
            x, token_table, self.bias, labels, label_smoothing=smoothing, return_accuracy=True
        )
