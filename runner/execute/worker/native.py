"""Builds `file.cu:function` and `file.cpp:function` through torch's extension loader."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from filelock import FileLock

from runner.execute.provenance.imported import ImportWatch
from runner.execute.worker.selection import Function
from runner.files import cache_dir, write_atomically
from runner.importing import import_as
from runner.kernels.driver import architecture_flags
from runner.store.snapshot import digest
from runner.workload import BadInput, Skip

SUFFIXES = (".cu", ".cpp")
_SETTINGS = ("CXX", "CXXFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "TORCH_CUDA_ARCH_LIST")


class BuildError(BadInput):
    """The message holds the compiler's own lines."""


class Native(Function):
    """Its params are macros, since a kernel's tile sizes are fixed when it is compiled."""

    def __init__(self, file: Path, name: str, /, **macros: Any) -> None:
        self.file, self.name, self.params = file, name, {}
        words = {True: 1, False: 0}
        self.defines = [
            shlex.quote(f"-D{key}={words[value] if isinstance(value, bool) else value}")
            for key, value in macros.items()
        ]

    def load(self) -> None:
        module = _built(self.file, self.name, tuple(self.defines))
        if not hasattr(module, "bound") and not hasattr(module, self.name):
            raise BadInput(f"{self.file.name} has a PYBIND11_MODULE without '{self.name}'.")
        self.function = getattr(module, self.name, None) or module.bound


@cache
def _built(file: Path, function: str, defines: tuple[str, ...]) -> ModuleType:
    on_gpu = file.suffix == ".cu"
    if on_gpu and (torch.version.hip or not torch.cuda.is_available()):
        raise Skip("a .cu file needs an NVIDIA GPU")
    gpu_flags = ["-O3", "-lineinfo", *defines, *architecture_flags()] if on_gpu else []
    source = _with_binding(file, function)
    contents = [(each.name, each.sha256) for each in ImportWatch().named([file]).files.values()]
    versions = torch.__version__, sys.version, [os.environ.get(name) for name in _SETTINGS]
    key = (contents, source.replace(str(file), ""), defines, gpu_flags, versions)
    name = f"native_{digest(repr(key).encode())[:20]}"
    folder = cache_dir(f"extensions/{name}")
    # The system frees this lock if we are killed, which it doesn't do for torch's own.
    with FileLock(folder / "build.lock"):
        if not (folder / "built").exists():
            for left_by_a_kill in ("lock", f"{name}.so"):
                (folder / left_by_a_kill).unlink(missing_ok=True)
            write_atomically(binding := folder / f"binding{file.suffix}", source)
            module = _compile(name, binding, defines, gpu_flags)
            (folder / "built").touch()
            return module
    return import_as(name, folder / f"{name}.so")


def _with_binding(file: Path, function: str) -> str:
    text = file.read_text("utf-8", errors="replace")
    included = f'#include "{file}"\n'
    if "PYBIND11_MODULE" in text:
        return included
    # torch/extension.h would double the build's time.
    types = "" if re.search(r"#include\s*<(torch|ATen)/", text) else "#include <torch/types.h>\n"
    definition = f'm.def("bound", &{function.replace(".", "::")});'
    binding = f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {definition} }}\n"
    return f"{types}{included}#include <torch/csrc/utils/pybind.h>\n{binding}"


def _compile(name: str, binding: Path, defines: tuple[str, ...], gpu_flags: list[str]) -> Any:
    from torch.utils import cpp_extension

    # ninja lies beside the interpreter, also where that environment isn't activated.
    os.environ["PATH"] = f"{os.environ.get('PATH', '')}{os.pathsep}{Path(sys.executable).parent}"
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which(compiler.split()[0]):
        raise Skip(f"there is no C++ compiler '{compiler}': apt install g++, or set CXX")
    if gpu_flags and not Path(cpp_extension.CUDA_HOME or "", "bin", "nvcc").is_file():
        raise Skip(f"there is no nvcc: install CUDA Toolkit {torch.version.cuda}, or set CUDA_HOME")
    flags = ["-O3", *defines, *os.environ.get("CXXFLAGS", "").split()]
    try:
        return cpp_extension.load(
            name, [str(binding)], flags, gpu_flags, build_directory=str(binding.parent)
        )
    except RuntimeError as error:
        lines = re.findall(
            r"^\S+?([^/\s]+(?::\d+|\(\d+\)).*\berror\b.*)$", str(error), re.MULTILINE
        )
        raise BuildError(" ".join(lines[:3]) or str(error)[-500:]) from error
