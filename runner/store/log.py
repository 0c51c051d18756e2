"""run.log, which keeps its start and its end when a worker prints without end."""

from __future__ import annotations

import os
import time
from pathlib import Path

from runner.store import records

MAX_LOG_BYTES = 16 * 2**20
_KEPT_BYTES = MAX_LOG_BYTES // 4
_GAP = b"\n[... The middle of this log was dropped, as it grew past its limit ...]\n"


def append_log(job: Path, text: str) -> None:
    line = f"[{time.strftime('%H:%M:%S')}] {text}\n"
    append_output(job / records.LOG, line.encode(errors="replace"))


def append_output(log: Path, output: bytes) -> None:
    with log.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        if size + len(output) <= MAX_LOG_BYTES:
            file.write(output)
            return
        file.write(output[: max(_KEPT_BYTES - size, 0)])
        file.seek(max(size - _KEPT_BYTES, 0))
        end = (file.read(min(size, _KEPT_BYTES)) + output)[-_KEPT_BYTES:]
        file.truncate(_KEPT_BYTES)
        file.write(_GAP + end)
