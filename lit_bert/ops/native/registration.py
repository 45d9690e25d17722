"""Registers an op with `torch.library`, and lets eager code call it without the dispatcher.

On a GPU the dispatcher takes longer than many kernels do. Compilers and tracers still use it.
"""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from lit_bert.ops.devices import made_current

_PLAIN = (Tensor, torch.nn.Parameter)


class Op:
    """Decorates a function as an op. It runs on the device of its first argument, a tensor."""

    def __init__(self, function: Callable[..., Any]) -> None:
        @wraps(function)
        def on_its_device(x: Tensor, *arguments: Any) -> Any:
            with made_current(x.device):
                return function(x, *arguments)

        self.run = self.with_autograd = function
        name = f"lit_bert::{function.__name__}"
        # The host reads the seed, so a CUDA graph would replay one dropout mask for ever.
        tags = [torch.Tag.cudagraph_unsafe] if "seed" in signature(function).parameters else []
        self.registered = torch.library.custom_op(name, on_its_device, mutates_args=(), tags=tags)
        self.register_fake = self.registered.register_fake

    def register_autograd(
        self, backward: Callable[..., Any], setup_context: Callable[..., None]
    ) -> None:
        run, only_once = self.run, once_differentiable(backward)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = run(*inputs)
            setup_context(ctx, inputs, output)
            return output

        def first_derivative(ctx: Any, *grads: Tensor | None) -> Any:
            # Gradients are enabled here only if the caller wants to differentiate again.
            return (only_once if torch.is_grad_enabled() else backward)(ctx, *grads)

        self.registered.register_autograd(backward, setup_context=setup_context)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(first_derivative)}
        function: Any = type(run.__name__, (torch.autograd.Function,), methods)
        # `Function.apply` only prepares for `torch.func`, which these ops do not support.
        self.with_autograd = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def __call__(self, *arguments: Any) -> Any:
        x = arguments[0]
        if is_compiling() or is_in_torch_dispatch_mode() or type(x) not in _PLAIN or x.is_meta:
            return self.registered(*arguments)
        call = self.with_autograd if torch.is_grad_enabled() else self.run
        if x.is_cuda and x.get_device() != torch.cuda.current_device():
            with made_current(x.device):
                return call(*arguments)
        return call(*arguments)
