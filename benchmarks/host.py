"""Times the host's share of a training step on a GPU, without needing one.

The layers are so narrow that their arithmetic takes no time. What remains is Python, autograd and
the dispatcher, which a GPU has to wait for at small batch sizes.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from benchmarks.settings import Settings
from benchmarks.table import NAMES, Fraction, Result
from benchmarks.timing import seconds
from lit_bert.model.architecture import Architecture
from lit_bert.model.padded import Padded
from lit_bert.model.transformer import Transformer
from lit_bert.ops import backend, devices
from lit_bert.packed import Packed

_ARCHITECTURE = Architecture(hidden_size=16, heads=2, ffn_size=32)
_VOCABULARY = 50
_ROUNDS = 30
_STEPS = 10  # In each round.


@contextmanager
def on_the_gpu_path() -> Iterator[None]:
    """Send CPU tensors down the Python code of CUDA tensors, with the CPU's kernels at its end."""
    with ExitStack() as patches:
        for owner, name, value in (
            (devices, "GPU_TYPE", "cpu"),
            (devices, "Gpu", lambda index, stream: devices.CPU),
            (devices, "current_stream", lambda x: (x.get_device(), 0)),
            (backend, "_find_gpu_obstacle", lambda *_: ""),
        ):
            patches.enter_context(patch.object(owner, name, value))
        # Users do not set this variable, and a missing one takes longer to look up.
        patches.enter_context(patch.dict(os.environ))
        os.environ.pop("LIT_BERT_BACKEND", None)
        yield


def host_time(settings: Settings) -> Iterator[Result]:
    if devices.extension is None:
        raise RuntimeError(devices.load_failure)
    torch.set_num_threads(1)
    mask = torch.tensor([[True, True, True, True], [True, True, True, False]])
    ids = torch.randint(_VOCABULARY, mask.shape)
    padded, real = Padded.of(ids, torch.zeros_like(ids), mask), mask.flatten()
    bounds = torch.tensor([0, 4, 7], dtype=torch.int32)
    rows = Packed(padded.ids[real], padded.segments[real], padded.positions[real], bounds, 4)

    ours = Transformer(_ARCHITECTURE, _VOCABULARY).train()
    # With dropout, the CPU splits the peer's attention into several ops, where a GPU runs one.
    peers = {"": _peer(0.1), "transformers without attention dropout": _peer(0.0)}
    for dtype in (torch.float32, torch.bfloat16):
        steps = [_step(ours, partial(ours, rows), dtype)]
        steps += [_step(x, partial(_encode, x, ids, mask), dtype) for x in peers.values()]
        with on_the_gpu_path():
            rounds = range(1 + (settings.rounds or _ROUNDS))
            laps = [[seconds(step, _STEPS) for step in steps] for _ in rounds]
        our_times, *their_times = zip(*laps[1:], strict=True)
        work = f"Forward and backward, 12 narrow layers, {NAMES[dtype]}"
        for notes, times in zip(peers, their_times, strict=True):
            yield Fraction(work, "Host time / transformers'", our_times, times, notes=notes)


def _peer(attention_dropout: float) -> nn.Module:
    options: dict[str, Any] = {
        "vocab_size": _VOCABULARY,
        "num_hidden_layers": _ARCHITECTURE.layers,
        "hidden_size": _ARCHITECTURE.hidden_size,
        "num_attention_heads": _ARCHITECTURE.heads,
        "intermediate_size": _ARCHITECTURE.ffn_size,
        "attention_probs_dropout_prob": attention_dropout,
        "attn_implementation": "sdpa",
    }
    config = transformers.BertConfig(**options)
    peer: nn.Module = transformers.BertModel(config, add_pooling_layer=False)
    return peer.train()


def _encode(peer: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
    hidden: Tensor = peer(input_ids=ids, attention_mask=mask).last_hidden_state
    return hidden


def _step(
    model: nn.Module, forward: Callable[[], Tensor], dtype: torch.dtype
) -> Callable[[], None]:
    parameters = list(model.parameters())

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            hidden = forward()
        hidden.backward(torch.ones_like(hidden))  # type: ignore[no-untyped-call]
        for parameter in parameters:
            parameter.grad = None

    return step
