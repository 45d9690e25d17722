"""What a task needs of its encoder. T is the number of tokens in a batch, and H the hidden size."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.layers import Embeddings
from lit_bert.model.overflow import refuse_overflow
from lit_bert.packed import Packed


class Encoder(nn.Module, ABC):
    usual_lr: ClassVar[float | None] = None  # If the rates of BERT's tasks do not suit it.

    embeddings: Embeddings
    blocks: nn.ModuleList

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.checkpoint_activations = False
        self.is_quantized = False

    def forward(
        self, rows: Packed, at: Tensor | None = None, cache: KeyValueCache | None = None
    ) -> Tensor:
        """The last hidden states, `[T, H]`.

        Given `at`, rising token indices, it returns only theirs, which saves most of a block.
        Given a cache, the rows go on from the tokens that it holds.
        """
        for hidden in self.hidden_states(rows, at, cache):  # noqa: B007 (a list would keep all)
            pass
        return refuse_overflow(hidden)

    @abstractmethod
    def hidden_states(
        self,
        rows: Packed,
        at: Tensor | None = None,
        cache: KeyValueCache | None = None,
        top: int | None = None,
    ) -> Iterator[Tensor]:
        """The embeddings and each layer's output up to `top`. Only the last layer follows `at`."""

    @property
    def recomputes_blocks(self) -> bool:
        return self.checkpoint_activations and self.training and torch.is_grad_enabled()

    def parts_of_first_layer(self) -> list[nn.Module]:
        """The modules that belong to the first layer, but lie outside its block."""
        return []
