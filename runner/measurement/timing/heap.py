"""Keeps the host's allocator from charging some calls for fresh pages, and not others.

A young process gives freed memory back to the system at once, and the outputs that the runner keeps
push each call into pages that were never used. Either adds page faults, in numbers that depend on
the process's luck. A model that has run for a while has neither.
"""

from __future__ import annotations

import ctypes
import mmap

import numpy as np

#: Once glibc has freed a block of up to 32 MiB, it keeps blocks of that size for reuse.
_ROOM_BYTES = 31 * 2**20

# Not torch's allocator, whose aligned blocks don't fit into the gaps that they leave.
_libc = ctypes.CDLL(None)
_libc.malloc.argtypes, _libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
_libc.free.argtypes, _libc.free.restype = [ctypes.c_void_p], None


def make_room() -> None:
    """Leave free memory in the heap whose pages are already mapped."""
    if address := _libc.malloc(_ROOM_BYTES):
        block = (ctypes.c_uint8 * _ROOM_BYTES).from_address(address)
        np.frombuffer(memoryview(block), dtype=np.uint8)[:: mmap.PAGESIZE] = 0
        _libc.free(address)
