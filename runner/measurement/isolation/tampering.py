"""Finds, and undoes, changes to what the runner times and judges with."""

from __future__ import annotations

import sys
import time
from typing import Any

import torch

from runner.kernels.driver import bindings, checked, current_stream

_ABSENT = object()
#: The runner's modules import these by name, so each holds a reference of its own.
_CLOCKS = {"perf_counter", "thread_time"}
_RELIED_ON = {
    "time": (time, "perf_counter perf_counter_ns monotonic time"),
    "torch": (torch, "equal allclose isclose isfinite stack clone detach matmul mm _scaled_mm"),
    "torch.linalg": (torch.linalg, "vector_norm"),
    "torch.Tensor": (
        torch.Tensor,
        "__sub__ __ne__ __eq__ __matmul__ abs_ any clone copy_ double equal item max tolist",
    ),
    "torch.cuda": (torch.cuda, "synchronize current_stream Event CUDAGraph"),
    "torch.cuda.Event": (torch.cuda.Event, "record elapsed_time synchronize"),
    "torch.cuda.CUDAGraph": (torch.cuda.CUDAGraph, "replay"),
    "torch.autograd": (torch.autograd, "grad"),
}


class Seal:
    """The functions as they are now."""

    def __init__(self) -> None:
        clocks = {
            title: (module, " ".join(_CLOCKS & vars(module).keys()))
            for title, module in list(sys.modules.items())
            if title.startswith("runner.")
        }
        self.originals = [
            (title, owner, vars(owner), name, vars(owner).get(name, _ABSENT))
            for title, (owner, names) in (_RELIED_ON | clocks).items()
            for name in names.split()
        ]
        self.set_aside_bytes: Any = None

    def restore(self) -> str:
        """Put back whatever was changed, and say what that was."""
        patched = []
        for title, owner, namespace, name, original in self.originals:
            if namespace.get(name, _ABSENT) is not original:
                patched.append(f"{title}.{name}")
                delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)
        if patched:
            return f"The implementation replaced {', '.join(patched)}, which measuring relies on."
        return self.restore_l2() if torch.cuda.is_initialized() else ""

    def restore_l2(self) -> str:
        """Lines that persist in L2 survive the eviction, and take room from other rows."""
        if torch.version.hip:
            return ""
        cuda = bindings()
        limit = cuda.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
        policy = cuda.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        status, set_aside = cuda.cuCtxGetLimit(limit)
        if status:  # Cards before Ampere have no such setting.
            return ""
        if self.set_aside_bytes is None:
            self.set_aside_bytes = set_aside
        stream = current_stream(torch._C._cuda_getDevice())
        window = checked(cuda.cuStreamGetAttribute(stream, policy)).accessPolicyWindow
        if set_aside == self.set_aside_bytes and not window.num_bytes:
            return ""
        checked(cuda.cuStreamSetAttribute(stream, policy, cuda.CUstreamAttrValue()))
        checked(cuda.cuCtxSetLimit(limit, self.set_aside_bytes))
        checked(cuda.cuCtxResetPersistingL2Cache())
        return "The implementation left a persisting-L2 setting on. Undo it before returning."
