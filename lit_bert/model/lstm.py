"""ELMo's encoder: two stacks of LSTMs that never meet, one for each direction of reading.

B is the number of rows, L the length of the longest, and H the hidden size.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.encoder import Encoder
from lit_bert.model.layers import Embeddings, Linear
from lit_bert.model.recompute import recomputed
from lit_bert.packed import Packed

Order = tuple[Tensor, Tensor]  # The token at each place of `[L, B]`, and the place of each token.


def reading_orders(rows: Packed) -> tuple[Order, Order]:
    """Forwards and backwards. In both, a row's padding comes last, where it changes nothing."""
    steps = torch.arange(rows.max_len, device=rows.ids.device)[:, None]
    row, last = rows.row_of_token, rows.lengths - 1
    steps, count = torch.minimum(steps, last), last.shape[0]
    forwards = rows.starts + steps, rows.positions * count + row
    backwards = rows.ends - steps, (last[row] - rows.positions) * count + row
    return forwards, backwards


class OneWay(nn.Module):
    """An LSTM with H cells, between vectors of H / 2."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.cells = nn.LSTM(hidden_size // 2, hidden_size)
        self.projection = Linear(hidden_size, hidden_size // 2, hidden_size**-0.5)

    def forward(self, x: Tensor, order: Order) -> Tensor:
        tokens, places = order
        padded = x[tokens].to(next(self.cells.parameters()).dtype)
        if torch.compiler.is_exporting():
            states = self._as_onnx(padded)
        else:
            with torch.autocast(x.device.type, enabled=False):  # Not every CPU has a bf16 LSTM.
                states, _ = self.cells(padded)
        out: Tensor = self.projection(states.flatten(0, 1)[places])
        return out

    def _as_onnx(self, padded: Tensor) -> Tensor:
        """Tracing would unroll the LSTM for one length, so this names ONNX's own op."""

        def reordered(weight: Tensor) -> Tensor:
            input_gate, forget_gate, candidate, output_gate = weight.chunk(4)
            return torch.cat([input_gate, output_gate, forget_gate, candidate])[None]

        of_input, of_state, *biases = map(reordered, self.cells.parameters())
        inputs, size = (padded, of_input, of_state, torch.cat(biases, 1)), self.cells.hidden_size
        shape = padded.shape[0], 1, padded.shape[1], size
        states = torch.onnx.ops.symbolic(
            "LSTM", inputs, {"hidden_size": size}, dtype=padded.dtype, shape=shape
        )
        return states[:, 0]


class TwoWayLayer(nn.Module):
    """A hidden state's first half has seen the text up to its token, and its second from it."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.forwards = OneWay(architecture.hidden_size)
        self.backwards = OneWay(architecture.hidden_size)
        self.dropout = nn.Dropout(architecture.hidden_dropout)

    def forward(self, x: Tensor, orders: tuple[Order, Order]) -> Tensor:
        first, second = x.chunk(2, -1)
        update = torch.cat([self.forwards(first, orders[0]), self.backwards(second, orders[1])], -1)
        out: Tensor = x + self.dropout(update)
        return out


class TwoWayLSTM(Encoder):
    usual_lr = 2e-3

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__(architecture)
        half = replace(architecture, encoder="static", hidden_size=architecture.hidden_size // 2)
        self.embeddings = Embeddings(half, vocab_size)
        self.blocks = nn.ModuleList(TwoWayLayer(architecture) for _ in range(architecture.layers))

    def hidden_states(
        self,
        rows: Packed,
        at: Tensor | None = None,
        cache: KeyValueCache | None = None,
        top: int | None = None,
    ) -> Iterator[Tensor]:
        x, orders = self.embeddings(rows).repeat(1, 2), reading_orders(rows)
        blocks = list(self.blocks)[:top]
        for block in blocks:
            yield x
            x = recomputed(block, x, orders) if self.recomputes_blocks else block(x, orders)
        yield x if at is None or len(blocks) < len(self.blocks) else x[at]
