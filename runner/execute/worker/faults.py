"""The status and the reason that an exception gives a row."""

from __future__ import annotations

import torch

from runner.execute.worker import private, toolchain
from runner.measurement.device import memory
from runner.measurement.device.identity import synchronize
from runner.measurement.isolation.scope import Tampered
from runner.store.records import Status
from runner.workload import BadInput, Skip

#: What a combination of params raises if it doesn't compile or fit.
_UNFIT = {"OutOfResources", "CompilationError", "PTXASError", "BuildError"}
_LONGEST_REASON = 600


class WorkerSpoiled(BaseException):
    """Nothing more can run in this process. The row at this index of its case gets this status."""

    def __init__(
        self, status: Status, reason: str, row: int, on_made_up_values: bool = False
    ) -> None:
        super().__init__(reason)
        self.status, self.row, self.on_made_up_values = status, row, on_made_up_values


def raise_if_device_is_lost(
    device: torch.device, row: int, on_made_up_values: bool = False
) -> None:
    try:
        synchronize(device)
    except RuntimeError as fault:
        reason = str(fault).splitlines()[0]
        raise WorkerSpoiled(Status.CRASHED, reason, row, on_made_up_values) from None


def status_of(error: BaseException, has_params: bool) -> tuple[Status, str]:
    """Its traceback goes to the log."""
    message = " ".join(str(error).split())[:_LONGEST_REASON]
    if isinstance(error, Skip | Tampered):
        return Status.SKIPPED if isinstance(error, Skip) else Status.WRONG, message
    private.log_traceback(error)
    if missing := toolchain.explains(error):
        return Status.SKIPPED, f"it needs to compile, but {missing}"
    if has_params and {kind.__name__ for kind in type(error).__mro__} & _UNFIT:
        # Triton's message is the source with a caret, and its cause says what is wrong.
        cause = error.__cause__ if type(error).__name__ == "CompilationError" else None
        lines = str(cause or error).strip().splitlines() or [""]
        reason = f"{type(error).__name__}: {lines[-1].strip('^ ')}".strip(": ")
        return Status.SKIPPED, reason[:_LONGEST_REASON]
    if memory.is_out_of_memory(error):
        return Status.OOM, ". ".join(message.split(". ")[:3]) or "Out of memory."
    is_plain = isinstance(error, BadInput)
    return Status.ERROR, message if is_plain else f"{type(error).__name__}: {message}"
