"""Attention over a packed batch, on each of PyTorch's own kernels.

A plan builds the indices of one batch, without waiting for the device, and is then called by every
layer. The kernels are called by their ATen names. The public `varlen_attn` has no dropout, and
`scaled_dot_product_attention` may pick cuDNN, which compiles a graph for each new shape and can
only be turned off for all threads at once.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda

from lit_bert.ops.devices import is_gpu

aten = torch.ops.aten

ALIGNMENT = 8  # The fused kernels read this many elements at a time.


class AttentionPlan:
    """The arguments are those of `ops.attention`. Only the shape and dtype of `qkv` are used."""

    name: str

    def __init__(
        self,
        qkv: Tensor,
        cu_seqlens: Tensor,
        max_len: int,
        prefix: Tensor | None,
        queries: Tensor | None,
    ) -> None:
        self.cu_seqlens, self.prefix, self.queries = cu_seqlens.contiguous(), prefix, queries
        self.most_keys = min(max_len, len(qkv))
        self.most_queries = min(max_len, len(qkv if queries is None else queries))
        self.query_starts = self.cu_seqlens
        if queries is not None:
            self.query_starts = torch.searchsorted(
                queries.contiguous(), self.cu_seqlens.long(), out_int32=True
            )
        self.prepare(qkv)

    @staticmethod
    def runs_on(example: cuda.SDPAParams) -> bool:
        """Whether PyTorch has the kernel for this GPU, dtype and head size."""
        return cuda.can_use_efficient_attention(example)

    @staticmethod
    def serves(has_prefix: bool, has_queries: bool, trains: bool) -> bool:
        return True

    def prepare(self, qkv: Tensor) -> None:
        """Builds any further indices."""

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        raise NotImplementedError

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = qkv.unbind(1)
        return q if self.queries is None else q.index_select(0, self.queries), k, v


class FlashPlan(AttentionPlan):
    """FlashAttention, without padding."""

    name = "flash"

    @staticmethod
    def runs_on(example: cuda.SDPAParams) -> bool:
        return cuda.can_use_flash_attention(example)

    @staticmethod
    def serves(has_prefix: bool, has_queries: bool, trains: bool) -> bool:
        return not (has_prefix and has_queries)  # Its causal queries must be a sequence's last.

    def prepare(self, qkv: Tensor) -> None:
        """The kernel is either full or causal, so a prefix takes the sum of two calls.

        Each call cuts a sequence into segments. Queries whose segment has no keys give zeros, and
        the causal mask is aligned with a segment's last key:

                     queries: keys
            full     prefix: prefix    rest: none    none: rest
            causal   prefix: none      rest: all
        """
        if self.prefix is None:
            self.calls = [(self.query_starts, self.cu_seqlens, False)]
            return
        start, end = self.cu_seqlens[:-1], self.cu_seqlens[1:]
        rest = torch.minimum(start + self.prefix, end)
        self.calls = [
            (self._segments(start, rest, end), self._segments(start, rest, rest), False),
            (self._segments(start, rest), self._segments(start, start), True),
        ]

    def _segments(self, *starts: Tensor) -> Tensor:
        return torch.cat([torch.stack(starts, 1).flatten(), self.cu_seqlens[-1:]])

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        inputs, longest = self.split(qkv), (self.most_queries, self.most_keys)
        first, *others = [
            aten._flash_attention_forward(*inputs, *starts, *longest, dropout, causal, False)[0]
            for *starts, causal in self.calls
        ]
        return sum(others, first)  # type: ignore[no-any-return]


class EfficientPlan(AttentionPlan):
    """The memory-efficient kernel, without padding. It also runs in fp32, and on a T4."""

    name = "efficient"

    @staticmethod
    def serves(has_prefix: bool, has_queries: bool, trains: bool) -> bool:
        """Without padding, its two passes draw different dropout masks, so it must not train."""
        return not (has_prefix or trains)

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        q, k, v = self.split(qkv)
        rows = (self.query_starts, self.cu_seqlens, self.most_queries, self.most_keys)
        out = aten._efficient_attention_forward(q[None], k[None], v[None], None, *rows, 0.0, 0)[0]
        return out[0]  # type: ignore[no-any-return]


class PaddedPlan(AttentionPlan):
    """`scaled_dot_product_attention`, which runs everywhere.

    Each sequence is padded with the tokens that follow it. Those are masked or discarded later.
    """

    name = "padded"

    def prepare(self, qkv: Tensor) -> None:
        starts, first_queries = self.cu_seqlens[:-1].long(), self.query_starts[:-1].long()
        width = math.ceil(self.most_keys / ALIGNMENT) * ALIGNMENT
        columns = torch.arange(width, device=qkv.device)
        self.rows = len(starts)
        self.key_tokens = self.query_tokens = None
        if self.rows * self.most_keys > len(qkv):  # A key-value cache is already padded.
            key_tokens = starts[:, None] + columns[: self.most_keys]
            self.key_tokens = key_tokens.clamp(max=len(qkv) - 1).flatten()
        positions, count = columns[: self.most_queries], len(qkv)
        if self.queries is not None:
            count = len(self.queries)
            tokens = self.queries[(first_queries[:, None] + positions).clamp(max=count - 1)]
            positions, self.query_tokens = tokens - starts[:, None], tokens.flatten()

        limits = self.cu_seqlens.diff()[:, None]
        if self.prefix is not None:
            limits = torch.maximum(self.prefix[:, None], positions + 1)
        hidden = columns >= limits.clamp(min=1)[:, None, :, None]  # [rows, 1, queries or 1, width]
        bias = qkv.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
        self.bias = bias[..., : self.most_keys]

        numbers = torch.arange(count, device=qkv.device)
        rows = torch.searchsorted(first_queries, numbers, right=True) - 1
        self.places = rows * self.most_queries + numbers - first_queries[rows]

    def __call__(self, qkv: Tensor, dropout: float) -> Tensor:
        # `index_select` replaces `x[index]`, whose backward pass would sort the index.
        padded = qkv if self.key_tokens is None else qkv.index_select(0, self.key_tokens)
        q, k, v = padded.view(self.rows, -1, *qkv.shape[1:]).unbind(2)
        if self.query_tokens is not None:
            q = qkv[:, 0].index_select(0, self.query_tokens).view(self.rows, -1, *qkv.shape[2:])
        return self.attend(q, k, v, dropout).flatten(0, 1).index_select(0, self.places)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        """The tensors are `[rows, positions, heads, dim]`."""
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        return F.scaled_dot_product_attention(q, k, v, self.bias, dropout).transpose(1, 2)


class PaddedEfficientPlan(PaddedPlan):
    """The memory-efficient kernel on the padded batch, where it takes any mask and can train."""

    name = "padded efficient"

    def attend(self, q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        bias = self.bias.expand(-1, q.shape[2], q.shape[1], -1)
        no_rows = (None, None, None, None)
        out = aten._efficient_attention_forward(
            q, k, v, bias, *no_rows, dropout, 0, q.requires_grad
        )
        return out[0]  # type: ignore[no-any-return]


FUSED_PLANS = (FlashPlan, EfficientPlan, PaddedEfficientPlan)  # The fastest comes first.


def plans_for(
    device: torch.device, dtype: torch.dtype, head_size: int
) -> list[type[AttentionPlan]]:
    """The fused plans that PyTorch can run on such a tensor."""
    if not is_gpu(device) or head_size % ALIGNMENT:
        return []
    x = torch.empty(2, 2, 16, head_size, dtype=dtype, device=device, requires_grad=True)
    example = cuda.SDPAParams(x, x, x, None, 0.1, False, False)
    return [plan for plan in FUSED_PLANS if plan.runs_on(example)]
