"""Kernels that spin on the GPU's own clock for a given time.

They are PTX, which the driver compiles, so they need no toolkit. Each has a name of its own, so
that a trace tells the runner's kernels from those of the code under test.
"""

from __future__ import annotations

import ctypes
from functools import cache

import torch

#: Holds the stream while the host enqueues a call, and marks the start of its sample.
GATE = "runner_gate"
#: Marks the end of a sample.
MARK = "runner_mark"
#: A kernel of known length, to check timers against.
RULER = "runner_ruler"

_ENTRY = """
.visible .entry NAME(.param .u64 nanoseconds)
{
    .reg .u64 %length, %start, %elapsed;
    .reg .pred %early;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %start, %globaltimer;
AGAIN:
    mov.u64 %elapsed, %globaltimer;
    sub.u64 %elapsed, %elapsed, %start;
    setp.lt.u64 %early, %elapsed, %length;
    @%early bra AGAIN;
    ret;
}
"""
PTX = ".version 7.0\n.target sm_60\n.address_size 64\n" + "".join(
    _ENTRY.replace("NAME", name) for name in (GATE, MARK, RULER)
)


def spin(name: str, seconds: float, device: torch.device) -> None:
    """Launch one thread that spins, on the current stream."""
    nanoseconds = ctypes.c_uint64(round(seconds * 1e9))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
    one_thread = (1, 1, 1, 1, 1, 1)
    _call("cuLaunchKernel", _kernels(device)[name], *one_thread, 0, stream, arguments, None)


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, ctypes.byref(text))
        raise RuntimeError(f"CUDA error: {(text.value or b'unknown').decode()} ({function})")


@cache
def _kernels(device: torch.device) -> dict[str, ctypes.c_void_p]:
    torch.cuda.synchronize(device)  # Creates the context that the module is loaded into.
    module = ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), PTX.encode())
    kernels = {name: ctypes.c_void_p() for name in (GATE, MARK, RULER)}
    for name, kernel in kernels.items():
        _call("cuModuleGetFunction", ctypes.byref(kernel), module, name.encode())
    return kernels
