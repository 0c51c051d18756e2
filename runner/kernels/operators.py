"""Makes a kernel an operator, which `torch.compile` keeps in its graph without looking inside."""

from __future__ import annotations

from collections.abc import Callable

import torch


def detached(value: object) -> object:
    """The kernels have no gradients, and a traced call must not seem to."""
    return value.detach() if isinstance(value, torch.Tensor) else value


def register(schema: str, run: Callable[..., object], outputs: Callable[..., object]) -> None:
    """`outputs` only allocates, which tells the compiler their shapes and strides."""
    name, bracket, signature = schema.partition("(")
    name = f"runner::{name}"
    torch.library.define(name, bracket + signature, tags=(torch.Tag.needs_exact_strides,))
    torch.library.impl(name, "default", run)
    torch.library.register_fake(name, outputs)
