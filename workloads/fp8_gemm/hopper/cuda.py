"""The few NVRTC and driver calls that a kernel compiled at run time needs."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from cuda.bindings import __version__, driver

from workloads.fp8_gemm.cache import cached

OPTIONS = [b"--gpu-architecture=sm_90a", b"--std=c++17", b"--device-as-default-execution-space"]


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a binding's `(status, value)`."""
    if result[0]:
        raise RuntimeError(f"CUDA reported {result[0].name}")
    return result[-1]


def compile_cubin(source: str, headers: Mapping[str, str]) -> bytes:
    """Machine code for sm_90a, from the cache if it was built before."""
    key = (source, headers, OPTIONS, __version__)
    return cached(key, ".cubin", lambda: run_nvrtc(source, headers))


def run_nvrtc(source: str, headers: Mapping[str, str]) -> bytes:
    from cuda.bindings import nvrtc  # Slow to import, and not needed once the cache is warm.

    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    program = checked(
        nvrtc.nvrtcCreateProgram(source.encode(), b"gemm.cu", len(names), texts, names)
    )
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS)
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        nvrtc.nvrtcGetProgramLog(program, log)
        if failed:
            raise RuntimeError(f"NVRTC failed: {log.decode().rstrip(chr(0))}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def load_function(cubin: bytes, name: str, shared_bytes: int) -> Any:
    """A kernel in the current context, allowed this much dynamic shared memory."""
    module = checked(driver.cuModuleLoadData(cubin))
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, shared_bytes))
    return function


def resident_clusters(function: Any, cluster: int, threads: int, shared_bytes: int) -> int:
    """How many clusters run at once. Not every SM can join one, as clusters stay within a GPC."""
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = cluster, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return checked(driver.cuOccupancyMaxActiveClusters(function, config))


def tensor_map(
    address: int, shape: tuple[int, int], box: tuple[int, int], item_bytes: int
) -> bytes:
    """TMA's descriptor of a row-major matrix, moved in boxes swizzled across their whole width."""
    (rows, columns), (box_rows, box_columns) = shape, box
    u32, u64 = driver.cuuint32_t, driver.cuuint64_t
    result = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item_bytes}"),
        2,
        address,
        [u64(columns), u64(rows)],
        [u64(columns * item_bytes)],
        [u32(box_columns), u32(box_rows)],
        [u32(1), u32(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box_columns * item_bytes}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(checked(result).getPtr(), 128)


def launch(
    function: Any, blocks: int, threads: int, shared_bytes: int, stream: int, argument: bytes
) -> None:
    """Launch a kernel whose one argument is a struct."""
    pointer = ctypes.c_char_p(argument)
    checked(
        driver.cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            shared_bytes,
            stream,
            ctypes.addressof(pointer),
            0,
        )
    )
