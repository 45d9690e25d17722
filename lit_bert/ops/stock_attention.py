"""Attention over a packed batch, on each of PyTorch's own kernels.

A plan builds the indices of one batch, without waiting for the device, and is then called by every
layer. The kernels are called by their ATen names. The public `varlen_attn` has no dropout, and
`scaled_dot_product_attention` may pick cuDNN, which compiles a graph for each new shape and can
only be turned off for all threads at once.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda

from lit_bert.ops.devices import is_gpu
from lit_bert.ops.mask import is_visible

aten = torch.ops.aten

ALIGNMENT = 8  # The fused kernels read this many elements at a time.
_BAND_QUERIES = 128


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
        window: int | None = None,
    ) -> None:
        self.cu_seqlens, self.prefix, self.queries = cu_seqlens.contiguous(), prefix, queries
        self.most_keys = min(max_len, len(qkv))
        self.window = window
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
    def serves(has_prefix: bool, has_queries: bool, trains: bool, has_window: bool = False) -> bool:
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
    def serves(has_prefix: bool, has_queries: bool, trains: bool, has_window: bool = False) -> bool:
        """Its causal mask and its window take the queries for the last tokens of a sequence."""
        return not (has_queries and (has_prefix or has_window))

    def prepare(self, qkv: Tensor) -> None:
        """The kernel is either full or causal, so a prefix takes the sum of two calls.

        Each call cuts a sequence into segments. Queries whose segment has no keys give zeros, and
        the masks are aligned with a segment's last key:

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
        attend = partial(
            aten._flash_attention_forward,
            window_size_left=self.window,
            window_size_right=self.window,  # The causal mask overrides it.
        )
        first, *others = [
            attend(*inputs, *starts, *longest, dropout, causal, False)[0]
            for *starts, causal in self.calls
        ]
        return sum(others, first)  # type: ignore[no-any-return]


class EfficientPlan(AttentionPlan):
    """The memory-efficient kernel, without padding. It also runs in fp32, and on a T4."""

    name = "efficient"

    @staticmethod
    def serves(has_prefix: bool, has_queries: bool, trains: bool, has_window: bool = False) -> bool:
        """Without padding, its two passes draw different dropout masks, so it must not train."""
        return not (has_prefix or has_window or trains)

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

    key_tokens: Tensor | None = None
    query_tokens: Tensor | None = None

    def prepare(self, qkv: Tensor) -> None:
        prefix = self.cu_seqlens.diff() if self.prefix is None else self.prefix
        window = self.window
        if window is None or self.queries is not None or self.most_keys <= _band_keys(window):
            self.pad_sequences(qkv, prefix)
        else:
            self.cut_bands(qkv, prefix, window)

    def pad_sequences(self, qkv: Tensor, prefix: Tensor) -> None:
        starts, first_queries = self.cu_seqlens[:-1].long(), self.query_starts[:-1].long()
        columns = torch.arange(_aligned(self.most_keys), device=qkv.device)
        self.rows = len(starts)
        if self.rows * self.most_keys > len(qkv):  # A key-value cache is already padded.
            key_tokens = starts[:, None] + columns[: self.most_keys]
            self.key_tokens = key_tokens.clamp(max=len(qkv) - 1).flatten()
        positions, count = columns[: self.most_queries], len(qkv)
        if self.queries is not None:
            count = len(self.queries)
            tokens = self.queries[(first_queries[:, None] + positions).clamp(max=count - 1)]
            positions, self.query_tokens = tokens - starts[:, None], tokens.flatten()

        if self.prefix is None and self.window is None:
            positions = columns[:1]  # All queries see the same keys.
        positions = positions.clamp(0, self.most_keys - 1)  # Even padding must see some key.
        visible = is_visible(positions[..., None], columns, prefix[:, None, None], self.window)
        self.bias = _bias(visible, qkv)[..., : self.most_keys]

        numbers = torch.arange(count, device=qkv.device)
        rows = torch.searchsorted(first_queries, numbers, right=True) - 1
        self.places = rows * self.most_queries + numbers - first_queries[rows]

    def cut_bands(self, qkv: Tensor, prefix: Tensor, window: int) -> None:
        """Each row is a run of the packed tokens as queries, with the keys that are near them.

        So time and memory grow with the number of tokens, and not with a length's square.
        """
        numbers, last = partial(torch.arange, device=qkv.device), len(qkv) - 1
        firsts = numbers(0, len(qkv), _BAND_QUERIES)[:, None]
        queries = (firsts + numbers(_BAND_QUERIES)).clamp(max=last)
        keys = firsts - window + numbers(_band_keys(window))
        self.rows, self.places = len(firsts), numbers(len(qkv))
        self.query_tokens, self.key_tokens = queries.flatten(), keys.clamp(0, last).flatten()

        starts = self.cu_seqlens[:-1].long()
        sequences = torch.searchsorted(starts, queries, right=True)[..., None] - 1
        positions, columns = (x - starts[sequences] for x in (queries[..., None], keys[:, None]))
        visible = is_visible(positions, columns, prefix[sequences], window)
        self.bias = _bias(visible & (columns >= 0), qkv)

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


def _aligned(count: int) -> int:
    return math.ceil(count / ALIGNMENT) * ALIGNMENT


def _band_keys(window: int) -> int:
    return _aligned(_BAND_QUERIES + 2 * window)


def _bias(visible: Tensor, qkv: Tensor) -> Tensor:
    """`visible` is `[rows, queries or 1, keys]`. The result has a dimension for the heads too."""
    return qkv.new_full(visible.shape, -math.inf).masked_fill_(visible, 0)[:, None]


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
