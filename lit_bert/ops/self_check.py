"""Checks each CUDA kernel at its first use, by comparing a small case with fp64 on the CPU.

This catches what tests on other machines cannot: a GPU, driver or compiler that breaks the kernel.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from types import ModuleType

import torch
from torch import Tensor

from lit_bert.ops import crf_reference, native, reference
from lit_bert.ops.devices import made_current
from lit_bert.packed import IGNORE

# These are fractions of a result's largest value. fp32 gets the tolerance of fp16, because its
# matrix multiplications may run in TF32.
_TOLERANCES = {torch.float32: 0.004, torch.float16: 0.004, torch.bfloat16: 0.03}
_DROPOUT = 0.2
_WINDOW = 40
_SEED = 0x1234_5678_9ABC


class Trial:
    """Runs a case on one backend. Every trial draws the same values, which are exact in bf16."""

    def __init__(self, ops: ModuleType, device: torch.device, dtype: torch.dtype) -> None:
        self.ops, self.device, self.dtype = ops, device, dtype
        self.seed = torch.tensor(_SEED)
        self.generator = torch.Generator().manual_seed(0)
        self.leaves: list[Tensor] = []

    def random(self, *shape: int, scale: float = 1.0) -> Tensor:
        values = torch.randn(shape, generator=self.generator, dtype=torch.float32) * scale
        return values.bfloat16().to(self.dtype).to(self.device)

    def leaf(self, *shape: int, scale: float = 1.0) -> Tensor:
        self.leaves.append(self.random(*shape, scale=scale).requires_grad_())
        return self.leaves[-1]

    def given(self, values: object, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def results(self, outputs: list[Tensor]) -> list[Tensor]:
        """Return the outputs and the gradients, on the CPU."""
        weights = [self.random(*out.shape).to(out.dtype) for out in outputs]
        grads = torch.autograd.grad(outputs, self.leaves, weights)
        return [x.detach().cpu().double() for x in (*outputs, *grads)]


def _attention(trial: Trial, head_size: int) -> list[Tensor]:
    # The second sequence is long enough to reuse both shared-memory stages.
    rows = trial.given([0, 5, 140], torch.int32)
    prefix = trial.given([5, 70], torch.int32)
    queries = trial.given([*range(0, 140, 2)])
    table = trial.random(11, head_size)
    outputs = []
    for options in (
        (None, None, None, 0.0, None, None),
        (prefix, queries, table, _DROPOUT, trial.seed, _WINDOW),
    ):
        qkv = trial.leaf(140, 3, 2, head_size)
        if trial.ops is native:
            outputs.append(trial.ops.attention(qkv, rows, *options)[0])
        else:
            outputs.append(trial.ops.attention(qkv, rows, 135, *options))
    return outputs


def _rotate(trial: Trial, _: int) -> list[Tensor]:
    forward = [False] if trial.ops is native else []
    return [
        trial.ops.rotate(
            trial.leaf(5, 3, 7, 2 * pairs), trial.random(5, 2, pairs).float(), *options, *forward
        )
        for pairs, *options in product((36, 13), (False, True), (False, True))
    ]


def _masked_softmax(trial: Trial, _: int) -> list[Tensor]:
    mask = trial.given([col % 3 > 0 for col in range(601)])
    return [trial.ops.masked_softmax(trial.leaf(5, 601), mask, 0.7)]


def _mlm_loss(trial: Trial, _: int) -> list[Tensor]:
    labels = trial.given([0, 2100, IGNORE, 7, 1033])
    inputs = trial.leaf(5, 16), trial.leaf(2101, 16, scale=0.25), trial.leaf(2101)
    differentiate = [True] if trial.ops is native else []
    return [trial.ops.mlm_loss(*inputs, labels, 0.1, *differentiate)[0]]


def _add_layer_norm(trial: Trial, _: int) -> list[Tensor]:
    inputs = (trial.leaf(*shape) for shape in ([37, 136], [136], [37, 136], [136], [136]))
    return list(trial.ops.add_layer_norm(*inputs, 1e-5, _DROPOUT, trial.seed)[:2])


def _bias_activation(trial: Trial, _: int) -> list[Tensor]:
    return [
        trial.ops.bias_activation(trial.leaf(37, 136), trial.leaf(136), name, gated)
        for name, gated in product(reference.ACTIVATIONS, (False, True))
    ]


def _crf(trial: Trial, _: int) -> list[Tensor]:
    rows = trial.given([0, 1, 1, 12], torch.int32)
    tags = trial.given([*range(0, 36, 3)])
    dtype = torch.promote_types(trial.dtype, torch.float32)
    emissions, start, end = (trial.leaf(*shape).to(dtype) for shape in ([12, 37], [37], [37]))
    inputs = (emissions, rows, start, trial.leaf(37, 37).to(dtype), end)
    if trial.ops is native:
        loss = native.crf_loss(*inputs, tags, True)[0]
        path = native.crf_decode(*(x.detach() for x in inputs))
    else:
        loss = crf_reference.crf_loss(*inputs, tags, 11)
        path = crf_reference.crf_decode(*inputs, 11)
    # Multiplying gives the path a gradient, like every other result.
    return [loss, emissions[:, 0] * path]


CASES: dict[str, Callable[[Trial, int], list[Tensor]]] = {
    "attention": _attention,
    "rotate": _rotate,
    "masked_softmax": _masked_softmax,
    "mlm_loss": _mlm_loss,
    "add_layer_norm": _add_layer_norm,
    "bias_activation": _bias_activation,
    "crf": _crf,
}


def find_fault(op: str, device: torch.device, dtype: torch.dtype, head_size: int) -> str:
    """Return what is wrong with the kernel, or an empty string if it passes."""
    return judge(partial(measure_error, op, device, dtype, head_size), device, dtype)


def judge(measure: Callable[[], float], device: torch.device, dtype: torch.dtype) -> str:
    """Run a check that gives a relative error, and return what is wrong."""

    def run() -> float:
        # Autograd's thread for this device may be waiting for this check, and so could deadlock.
        with made_current(device), torch.autograd.set_multithreading_enabled(False):
            return measure()

    # A new thread has none of the caller's autocast, inference mode, hooks or tracing.
    with ThreadPoolExecutor(1) as thread:
        try:
            error = thread.submit(run).result()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as failure:
            return str(failure)
    return "" if error <= _TOLERANCES[dtype] else f"a relative error of {error:.2g}"


def measure_error(op: str, device: torch.device, dtype: torch.dtype, head_size: int) -> float:
    trials = Trial(native, device, dtype), Trial(reference, torch.device("cpu"), torch.float64)
    ours, exact = (trial.results(CASES[op](trial, head_size)) for trial in trials)
    return largest_error(zip(ours, exact, strict=True))


def largest_error(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Compare each result with its exact value, relative to that value's largest element."""
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())
