"""torch's global switches, read and written as one value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

Switch = tuple[Callable[[], Any], Callable[[Any], Any]]
#: Values by the switch's index.
Settings = dict[int, Any]


def _native(name: str) -> Switch:
    return getattr(torch._C, f"_get_{name}"), getattr(torch._C, f"_set_{name}")


def _pair(name: str) -> Switch:
    """Whether sums may be reduced in a half type, and whether K may be split."""
    get, put = _native(name)
    return get, lambda both: put(*both)


def _flushes_denormals(smallest: float = 5e-324) -> bool:
    """torch has no getter, but the setting holds for Python's own floats too."""
    return smallest * 2 == 0


def _of(switch: tuple[Any, Any], *which: str) -> Switch:
    return partial(switch[0], *which), partial(switch[1], *which)


def _default_device() -> Any:
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return str(context.device) if context else ""


_FP32 = (torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter)
_AUTOCAST = (
    (torch.is_autocast_enabled, torch.set_autocast_enabled),
    (torch.get_autocast_dtype, torch.set_autocast_dtype),
)
_SWITCHES: list[Switch] = [
    # The older TF32 setters also write the newer switches, and those inherit from their parents.
    *map(_native, ("float32_matmul_precision", "cudnn_allow_tf32")),
    _of(_FP32, "generic", "all"),
    *(
        _of(_FP32, backend, operation)
        for backend in ("cuda", "mkldnn")
        for operation in ("all", "matmul", "conv", "rnn")
    ),
    _native("cublas_allow_fp16_accumulation"),
    *(_pair(f"cublas_allow_{name}_reduced_precision_reduction") for name in ("fp16", "bf16")),
    *map(_native, ("sm_carveout_experimental", "sdp_priority_order")),
    _native("math_sdp_allow_fp16_bf16_reduction"),
    (_flushes_denormals, torch.set_flush_denormal),
    *map(_native, ("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic", "mkldnn_enabled")),
    _native("blas_preferred_backend"),
    *(
        (
            getattr(torch.backends.cuda, f"{name}_enabled"),
            getattr(torch.backends.cuda, f"enable_{name}"),
        )
        for name in ("flash_sdp", "mem_efficient_sdp", "cudnn_sdp", "math_sdp")
    ),
    *(_of(switch, device) for switch in _AUTOCAST for device in ("cpu", "cuda")),
    (torch.get_default_dtype, torch.set_default_dtype),
    (_default_device, lambda name: torch.set_default_device(name or None)),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
]


def read() -> Settings:
    found = {}
    for index, (get, _) in enumerate(_SWITCHES):
        try:
            found[index] = get()
        except RuntimeError:  # The older TF32 getters raise once the newer API disagrees.
            continue
    return found


def write(settings: Settings) -> None:
    for index in sorted(settings):
        get, put = _SWITCHES[index]
        try:
            if get() == settings[index]:
                continue
        except RuntimeError:
            pass
        put(settings[index])


@contextmanager
def restored() -> Iterator[None]:
    before = read()
    try:
        yield
    finally:
        write(before)
