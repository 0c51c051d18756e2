"""The runner's own small kernels. They are PTX, which the driver compiles with no toolkit."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import torch

from runner.kernels.driver import bindings, checked, current_stream

_HEADER = ".version 7.0\n.target sm_60\n.address_size 64\n"


def launch(ptx: str, name: str, device: torch.device, grid: tuple[int, int], *values: int) -> None:
    """Launch blocks × threads on the current stream. Every parameter has 64 bits."""
    words = (ctypes.c_uint64 * len(values))(*values)
    start = ctypes.addressof(words)
    pointers = (ctypes.c_void_p * len(values))(*range(start, start + 8 * len(values), 8))
    function, (blocks, threads) = _function(ptx, name, device), grid
    stream = current_stream(device.index)
    shape = (blocks, 1, 1, threads, 1, 1)
    checked(bindings().cuLaunchKernel(function, *shape, 0, stream, ctypes.addressof(pointers), 0))


@cache
def _function(ptx: str, name: str, device: torch.device) -> Any:
    torch.cuda.synchronize(device)  # Creates the context that the module is loaded into.
    module = checked(bindings().cuModuleLoadData(f"{_HEADER}{ptx}\0".encode()))
    return checked(bindings().cuModuleGetFunction(module, name.encode()))
