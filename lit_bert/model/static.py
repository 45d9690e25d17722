"""Static vectors, as in word2vec and GloVe: an encoder with no layers."""

from collections.abc import Iterator

from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.encoder import Encoder
from lit_bert.model.layers import Embeddings
from lit_bert.packed import Packed


class StaticVectors(Encoder):
    usual_lr = 5e-3

    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__(architecture)
        self.embeddings = Embeddings(architecture, vocab_size)
        self.blocks = nn.ModuleList()

    def hidden_states(
        self,
        rows: Packed,
        at: Tensor | None = None,
        cache: KeyValueCache | None = None,
        top: int | None = None,
    ) -> Iterator[Tensor]:
        vectors = self.embeddings(rows)
        yield vectors if at is None else vectors[at]
