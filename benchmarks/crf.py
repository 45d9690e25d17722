"""Times the CRF against stock pytorch-crf, on random scores for tags in the BIOES scheme."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torchcrf
from torch import Tensor

from benchmarks.settings import Settings
from benchmarks.table import Speedup
from benchmarks.timing import take_turns
from lit_bert.model.crf import CRF

# For each number of entity types, the length of the sequences. With 200 types, pytorch-crf stores
# 41 MB for each position of the batch.
_LENGTHS = {20: 128, 200: 32}
_ROUNDS = 5


def bioes_crf(types: int) -> CRF:
    """Tag 0 is O, and each type then has B, I, E and S."""
    kinds, roles = torch.arange(3, 4 * types + 4) // 4, torch.arange(3, 4 * types + 4) % 4
    is_open, continues = roles <= 1, (roles == 1) | (roles == 2)
    goes_on = is_open[:, None] & (kinds[:, None] == kinds)
    return CRF(~continues, torch.where(continues, goes_on, ~is_open[:, None]), ~is_open)


def against_pytorch_crf(
    device: str, types: int, rows: int = 16, length: int = 128, rounds: int = _ROUNDS
) -> Iterator[Speedup]:
    """All sequences have the same length, so pytorch-crf loses nothing to padding."""
    torch.manual_seed(0)
    ours = bioes_crf(types).to(device)
    # It keeps its own small transitions. Our low scores for illegal ones would slow down its exp.
    stock = torchcrf.CRF(ours.num_tags, batch_first=True).to(device)
    stock.load_state_dict(ours.state_dict())
    lengths = [length] * rows
    emissions = (2 * torch.randn(rows * length, ours.num_tags)).to(device).requires_grad_()
    tags = ours(emissions + 2 * torch.randn_like(emissions), None, lengths)  # A legal path.
    padded = emissions.detach().view(rows, length, -1).requires_grad_()
    mask = torch.ones(rows, length, dtype=torch.bool, device=device)

    def our_loss() -> tuple[Tensor, ...]:
        loss = ours.loss(emissions, tags, lengths)
        return torch.autograd.grad(loss, [emissions, *ours.parameters()])

    def stock_loss() -> tuple[Tensor, ...]:
        loss = -stock(padded, tags.view(rows, length), mask)
        return torch.autograd.grad(loss, [padded, *stock.parameters()])

    decoders = [partial(ours.best_paths, emissions, lengths), partial(stock.decode, padded, mask)]
    works: dict[str, Sequence[Callable[[], object]]] = {
        "loss and backward": [our_loss, stock_loss],
        "decoding": [torch.no_grad()(decode) for decode in decoders],
    }
    notes = f"{ours.num_tags} tags, {rows} x {length} tokens"
    for work, contenders in works.items():
        mine, theirs = take_turns(contenders, rounds)
        yield Speedup.of(f"CRF {work}, {types} entity types", "pytorch-crf", mine, theirs, notes)


def crf_speedups(settings: Settings) -> Iterator[Speedup]:
    rounds = settings.rounds or _ROUNDS
    for types, length in _LENGTHS.items():
        yield from against_pytorch_crf(settings.device, types, length=length, rounds=rounds)
