"""The few NVRTC and driver calls that a kernel compiled at run time needs.

cuda-bindings is imported at the first call, so this module loads on a machine without it.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Mapping
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from runner.kernels.cache import cached

TENSOR_MAP_BYTES = 128
_THIS_THREAD = threading.local()
PTX_WRAPPERS = Path(__file__).with_name("ptx.cuh")


@cache
def bindings() -> Any:
    """The driver's API."""
    from cuda.bindings import driver

    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a binding's `(status, value)`."""
    if result[0]:
        raise RuntimeError(f"CUDA reported {result[0].name}")
    return result[-1]


def ensure_context(device: int) -> None:
    """A new thread has no context until CUDA's runtime gives it one, and torch may not ask."""
    if hasattr(_THIS_THREAD, "has_context"):
        return
    _THIS_THREAD.has_context, cuda = True, bindings()
    if not int(checked(cuda.cuCtxGetCurrent())):
        primary = checked(cuda.cuDevicePrimaryCtxRetain(checked(cuda.cuDeviceGet(device))))
        checked(cuda.cuCtxSetCurrent(primary))


def current_stream(device: int) -> int:
    """torch's public function builds an object, which costs as much as a launch."""
    return torch._C._cuda_getCurrentRawStream(device)


def compile_cubin(name: str, source: str, headers: Mapping[str, str], architecture: str) -> bytes:
    """Machine code, from the cache if it was built before. `name` is for error messages."""
    from cuda.bindings import __version__

    flags = [f"gpu-architecture={architecture}", "std=c++17", "device-as-default-execution-space"]
    options = [f"--{flag}".encode() for flag in flags]
    key = (source, headers, options, __version__)
    return cached(key, ".cubin", lambda: _run_nvrtc(name, source, headers, options))


def _run_nvrtc(name: str, source: str, headers: Mapping[str, str], options: list[bytes]) -> bytes:
    from cuda.bindings import nvrtc  # Slow to import, and not needed once the cache is warm.

    texts, names = [text.encode() for text in headers.values()], [key.encode() for key in headers]
    program = checked(
        nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(names), texts, names)
    )
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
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
    cuda = bindings()
    module = checked(cuda.cuModuleLoadData(cubin))
    function = checked(cuda.cuModuleGetFunction(module, name.encode()))
    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cuda.cuFuncSetAttribute(function, limit, shared_bytes))
    return function


def resident_clusters(function: Any, cluster: int, threads: int, shared_bytes: int) -> int:
    """How many clusters run at once. Not every SM can join one, as clusters stay within a GPC."""
    config = bindings().CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = cluster, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return checked(bindings().cuOccupancyMaxActiveClusters(function, config))


def blocks_per_sm(function: Any, threads: int) -> int:
    return checked(bindings().cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0))


class Struct:
    """Host memory for a kernel's one argument, aligned as a tensor map must be."""

    def __init__(self, size: int) -> None:
        self._memory = ctypes.create_string_buffer(size + TENSOR_MAP_BYTES)
        padding = -ctypes.addressof(self._memory) % TENSOR_MAP_BYTES
        self.address = ctypes.addressof(self._memory) + padding
        #: The struct as 64-bit words.
        self.words = (ctypes.c_uint64 * (size // 8)).from_address(self.address)
        #: A launch takes an array of pointers to the arguments.
        self.pointers = (ctypes.c_void_p * 1)(self.address)


class TensorMap:
    """TMA's descriptor of a row-major matrix, moved in boxes swizzled across their whole width.

    It is kept in the host memory at `home`, which must outlive it.
    """

    def __init__(
        self,
        home: int,
        shape: tuple[int, int],
        box: tuple[int, int],
        item_bytes: int,
        fetch_bytes: int = 128,
    ) -> None:
        """A miss in L2 fetches `fetch_bytes` from memory: 64, 128 or 256."""
        self._fetch_bytes = fetch_bytes
        self._home, self._shape, self._box, self._item_bytes = home, shape, box, item_bytes
        self._handle = bindings().CUtensorMap(home)
        self._replace = bindings().cuTensorMapReplaceAddress
        self._address: int | None = None

    def point_at(self, address: int) -> None:
        """Only the first address needs an encoding, which is the slow part."""
        if address == self._address:
            return
        if self._address is None:
            encoded = self._encode(address)
            ctypes.memmove(self._home, encoded.getPtr(), TENSOR_MAP_BYTES)
        else:
            checked(self._replace(self._handle, address))
        self._address = address

    def _encode(self, address: int) -> Any:
        cuda, item_bytes = bindings(), self._item_bytes
        (rows, columns), (box_rows, box_columns) = self._shape, self._box
        u32, u64 = cuda.cuuint32_t, cuda.cuuint64_t
        result = cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item_bytes}"),
            2,
            address,
            [u64(columns), u64(rows)],
            [u64(columns * item_bytes)],
            [u32(box_columns), u32(box_rows)],
            [u32(1), u32(1)],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box_columns * item_bytes}B"),
            getattr(
                cuda.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{self._fetch_bytes}B"
            ),
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return checked(result)


class Launch:
    """A launch that is set up once and made many times, by one thread at a time.

    With `overlaps` it may begin while the stream's previous kernel ends, and must wait for that
    itself. With `cooperates` all its blocks run at once, and may wait for each other.
    """

    def __init__(
        self,
        function: Any,
        blocks: int,
        threads: int,
        shared_bytes: int,
        argument: Struct,
        *,
        overlaps: bool = False,
        cooperates: bool = False,
    ) -> None:
        cuda = bindings()
        overlap, cooperate = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
        overlap.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        cooperate.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        cooperate.value.cooperative = 1
        attributes = list(compress([overlap, cooperate], [overlaps, cooperates]))
        self.config = config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared_bytes
        config.attrs, config.numAttrs = attributes, len(attributes)
        self._function, self._argument = function, argument
        self._pointers, self._stream = ctypes.addressof(argument.pointers), 0

    def __call__(self, stream: int) -> None:
        """The driver copies the argument, also into a CUDA graph, so it may change right after."""
        if stream != self._stream:
            self.config.hStream = self._stream = stream
        checked(bindings().cuLaunchKernelEx(self.config, self._function, self._pointers, 0))


def architecture_flags() -> list[str]:
    """nvcc's, for this card's own instructions too, such as wgmma, which torch's leave out."""
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        return []
    major, minor = torch.cuda.get_device_capability()
    target = f"{major}{minor}a" if major >= 9 else f"{major}{minor}"
    return [f"-gencode=arch=compute_{target},code=sm_{target}"]
