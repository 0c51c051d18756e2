"""Makes a kernel an operator, which a tracer keeps in its graph without looking inside."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad


def needs_operator(name: str, *arguments: object) -> bool:
    """Whether a launch would go unseen by a tracer, or get a tensor that has no data.

    An eager call goes round the operator, whose dispatch costs the host as much as the launch.
    Raises if an argument needs a gradient, since no kernel of ours has one.
    """
    if torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in arguments):
        raise ValueError(
            f"an input requires a gradient, and {name} has no backward pass: "
            "call it under torch.no_grad(), or detach the input"
        )
    if torch.compiler.is_compiling():
        return True
    if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
        raise ValueError(f"an input has a tangent, and {name} has no derivative: detach the input")
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or FakeTensor in map(type, arguments)
    )


def _has_tangent(value: object) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def register(schema: str, run: Callable[..., object], outputs: Callable[..., object]) -> None:
    """`outputs` only allocates, which tells a tracer their shapes and strides."""
    name, bracket, signature = schema.partition("(")
    qualified = f"runner::{name}"
    torch.library.define(qualified, bracket + signature, tags=(torch.Tag.needs_exact_strides,))
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, outputs)

    def refuse(*_: object) -> None:
        """For a graph that was traced without gradients, and is then run with them."""
        raise ValueError(f"{name} has no backward pass: detach its inputs")

    torch.library.register_autograd(qualified, refuse)
