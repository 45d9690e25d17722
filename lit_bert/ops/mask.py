"""The rule behind every attention mask. csrc/common/mask.h is the same rule for the kernels."""

import torch
from torch import Tensor


def is_visible(query: Tensor, key: Tensor, prefix: Tensor, window: int | None) -> Tensor:
    """Whether the query at one position attends to the key at another. The tensors broadcast.

    A prefix of the sequence's length gives BERT, 0 gives GPT, and the source length gives UniLM.
    A window also hides the keys that are more than that many positions away.
    """
    visible = key < torch.maximum(prefix, query + 1)
    if window is None:
        return visible
    return visible & (key >= query - window) & (key <= query + window)
