"""Keeps one case's or one implementation's global torch switches from reaching another."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

_SWITCHES = (
    (torch.backends.cuda.matmul, "allow_fp16_accumulation"),
    (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    (torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    (torch.backends.cuda.matmul, "fp32_precision"),
    (torch.backends.cudnn, "benchmark"),
    (torch.backends.cudnn, "deterministic"),
)
_FUNCTIONS: tuple[tuple[Any, Any], ...] = (
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch._C._get_cudnn_allow_tf32, torch._C._set_cudnn_allow_tf32),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
    (torch.backends.cuda.mem_efficient_sdp_enabled, torch.backends.cuda.enable_mem_efficient_sdp),
    (torch.backends.cuda.cudnn_sdp_enabled, torch.backends.cuda.enable_cudnn_sdp),
    (torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
)


class Switches:
    """The switches as they stand now. Leaving the context puts them back."""

    def __init__(self) -> None:
        self.functions = [_read(getter) for getter, _ in _FUNCTIONS]
        self.attributes = [getattr(owner, name) for owner, name in _SWITCHES]

    def restore(self) -> None:
        # The older TF32 setter also writes fp32_precision, so it goes first.
        for (getter, setter), value in zip(_FUNCTIONS, self.functions, strict=True):
            if value is not None and _read(getter) != value:
                setter(value)
        for (owner, name), value in zip(_SWITCHES, self.attributes, strict=True):
            if getattr(owner, name) != value:
                setattr(owner, name, value)

    def __enter__(self) -> Switches:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def _read(getter: Any) -> Any:
    with suppress(RuntimeError):  # torch's older TF32 getters raise once the newer API is used.
        return getter()
    return None
