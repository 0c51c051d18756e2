"""What Triton and torch.compile need from the machine, and slim images lack."""

from __future__ import annotations

import os
import shutil
import sysconfig
import traceback
from pathlib import Path

_BUILDERS = ("triton/runtime/build.py", "_inductor/cpp_builder.py")


def what_is_missing() -> str:
    """With the fix. Empty if nothing is."""
    named = os.environ.get("CC", "").split()[:1]
    if not any(map(shutil.which, named or ["gcc", "clang"])):
        return "there is no C compiler: apt install build-essential, or set CC"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return (
            f"Python's headers are missing: apt install python{sysconfig.get_python_version()}-dev"
        )
    return ""


def explains(error: BaseException | None) -> str:
    """Why a row can't run here, if `error` came from building and something is missing."""
    for _ in range(8):
        if error is None:
            break
        files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
        if any(file.endswith(_BUILDERS) for file in files):
            return what_is_missing()
        error = error.__cause__ or error.__context__
    return ""
