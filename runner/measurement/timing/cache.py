"""Puts the last-level cache in the state that a call would find in a model, or in a loop."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from runner.kernels.driver import bindings
from runner.measurement.device.ceilings import cache_bytes
from runner.measurement.device.identity import is_nvidia
from runner.measurement.device.ptx import launch
from runner.measurement.timing.subject import Method

#: Recorded in each cold row.
COLD_METHOD = "layer-traffic"

#: Fitted on an H100, where a sweep leaves fewer dirty lines than layers that write the same share.
_EXTRA_WRITES = 1.25
_PAGE_BYTES = 4096
# A block reads or writes one page. Of each 256 pages, `written` are written, evenly spread.
_SWEEP = """
.visible .entry runner_sweep(.param .u64 start, .param .u64 bytes, .param .u64 written)
{
    .reg .u64 %address, %bytes, %offset, %written, %lot;
    .reg .u32 %page, %thread, %a, %b, %c, %d;
    .reg .pred %outside, %writes;
    ld.param.u64 %address, [start];
    ld.param.u64 %bytes, [bytes];
    ld.param.u64 %written, [written];
    mov.u32 %page, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %page, 256, %thread;
    mul.wide.u32 %offset, %thread, 16;
    setp.ge.u64 %outside, %offset, %bytes;
    @%outside ret;
    add.u64 %address, %address, %offset;
    mul.wide.u32 %lot, %page, 157;
    and.b64 %lot, %lot, 255;
    setp.lt.u64 %writes, %lot, %written;
    @%writes st.global.v4.u32 [%address], {%page, %thread, %page, %thread};
    @!%writes ld.volatile.global.v4.u32 {%a, %b, %c, %d}, [%address];
    ret;
}
"""


class Evictor:
    """Displaces a call's data as the layers before it would, if they were calls like it.

    Those leave lines that are still to be written back, in the share that they write. Overwriting
    the whole cache charges a call for more of that than a model does, and only reading for less.
    """

    def __init__(self, device: torch.device) -> None:
        # Twice the size, because caches don't evict in strict order of age.
        pages = 2 * cache_bytes(device) // _PAGE_BYTES
        self.buffer = torch.zeros(pages * _PAGE_BYTES, dtype=torch.uint8, device=device)
        self.evict(0)

    def unpin(self) -> None:
        """Lines that a kernel marked as persisting would survive the eviction."""
        if is_nvidia(self.buffer.device):
            bindings().cuCtxResetPersistingL2Cache()  # Cards before Ampere have none.

    def evict(self, written_share: float) -> None:
        if is_nvidia(self.buffer.device):
            _sweep(self.buffer, min(_EXTRA_WRITES * written_share, 1))
            return
        for part in self.buffer.view(torch.int64).chunk(8):
            written = round(written_share * len(part))
            part[:written].zero_()
            part[written:].sum()


def evictor_for(method: Method, device: torch.device) -> Evictor | None:
    """Sustained calls run back to back, with no room for one between them."""
    is_cold = method.cache == "cold" and method.policy.regime == "burst"
    return Evictor(device) if is_cold else None


def touch(buffers: Iterable[torch.Tensor]) -> None:
    """Read byte buffers into the cache. Their addresses and sizes are multiples of 16."""
    for buffer in buffers:
        if is_nvidia(buffer.device):
            _sweep(buffer, 0)
        else:
            buffer.view(torch.int64).sum()


def _sweep(buffer: torch.Tensor, written_share: float) -> None:
    grid = (-(-len(buffer) // _PAGE_BYTES), _PAGE_BYTES // 16)
    values = (buffer.data_ptr(), len(buffer), round(256 * written_share))
    launch(_SWEEP, "runner_sweep", buffer.device, grid, *values)
