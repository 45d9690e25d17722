"""Rotary positions. The backward pass is the same op, turning the other way."""

from typing import Any

from torch import Tensor

from lit_bert.ops.devices import kernels_for
from lit_bert.ops.native.layout import dense, empty_like
from lit_bert.ops.native.registration import Op


@Op
def rotate(qkv: Tensor, table: Tensor, adjacent: bool, values: bool, back: bool) -> Tensor:
    out = empty_like(qkv)
    kernels_for(qkv).rotate(dense(qkv), dense(table), out, adjacent, values, back)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, table, adjacent, values, back = inputs
    ctx.options = (adjacent, values, not back)
    ctx.save_for_backward(table)


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return rotate(grad_out, *ctx.saved_tensors, *ctx.options), *[None] * 4


rotate.register_fake(lambda qkv, *_: empty_like(qkv))
rotate.register_autograd(_backward, setup_context=_save)
