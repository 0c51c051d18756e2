"""Turns the source text in a JSON file into a function."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import msgspec
import torch
from filelock import FileLock

from runner import BadInput, Skip, cache_dir
from runner.files import write_atomically
from runner.importing import import_file
from runner.kernels.driver import architecture_flags

from ..common.problem_files import attribute
from .formats import CompileOptions, Definition, Solution, Source, Spec

MAX_SOURCES = 1000
_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_HEADERS = (".h", ".hpp", ".cuh")


def reference_module(definition: Definition) -> ModuleType:
    folder = write_sources([Source("reference.py", definition.reference)])
    return import_file(folder / "reference.py", folder)


def entry_function(solution: Solution, device: torch.device) -> Callable[..., Any]:
    spec = solution.spec
    location, _, name = spec.entry_point.partition("::")
    entry, paths = PurePosixPath(location), [source.path for source in solution.sources]
    if not name or entry not in map(PurePosixPath, paths):
        raise BadInput(
            f"spec.entry_point is '{spec.entry_point}'. Write FILE::FUNCTION, with one of the "
            f"sources: {', '.join(paths[:10])}."
        )
    folder = write_sources(solution.sources)
    if entry.suffix == ".py":
        return attribute(import_file(folder / entry, folder), name)
    if entry.suffix not in _COMPILED + _HEADERS:
        raise BadInput(f"spec.entry_point: {entry} is no Python, C++ or CUDA file.")
    files = [folder / path for path in paths if path.endswith(_COMPILED)]
    return attribute(_compile(spec, folder, files, device), name)


def write_sources(sources: Sequence[Source]) -> Path:
    """Into a folder named by their content, as Triton and compilers need real files."""
    if len(sources) > MAX_SOURCES:
        raise BadInput(f"The solution has over {MAX_SOURCES:,} sources. Merge some.")
    paths = [PurePosixPath(source.path) for source in sources]
    for source, path in zip(sources, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in source.path:
            raise BadInput(f"The source path {source.path!r} must be relative, without '..'.")
        if paths.count(path) > 1:
            raise BadInput(f"The solution has two sources at '{path}'. Remove one.")
    folder = cache_dir("definition") / _digest(sources)
    for source, path in zip(sources, paths, strict=True):
        file, content = folder / path, source.content.encode()
        # Writing it again would make the compiler start over.
        if not file.is_file() or file.read_bytes() != content:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
    return folder


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:20]


def _compile(spec: Spec, folder: Path, files: list[Path], device: torch.device) -> ModuleType:
    from torch.utils import cpp_extension

    is_sol = spec.languages is not None
    if (binding := spec.binding or ("torch" if is_sol else "tvm-ffi")) != "torch":
        raise Skip(f'Its binding is {binding}. Only "binding": "torch" can be built.')
    with_cuda = spec.language == "cuda" or any(file.suffix == ".cu" for file in files)
    with_cuda |= is_sol and device.type == "cuda"
    if with_cuda and device.type != "cuda":
        raise Skip("A CUDA solution needs a GPU.")
    if with_cuda and not cpp_extension.CUDA_HOME:
        raise Skip("There is no nvcc. Install the CUDA toolkit, or set CUDA_HOME.")
    if not cpp_extension.is_ninja_available():
        raise Skip("Building it needs ninja: pip install ninja.")
    options = spec.compile_options or (CompileOptions() if is_sol else CompileOptions([], [], []))
    link_flags = [flag for flag in options.ld_flags if with_cuda or flag != "-lcuda"]
    if with_cuda:  # A container often has libcuda.so nowhere else.
        link_flags.append(f"-L{cpp_extension.CUDA_HOME}/lib64/stubs")
    cuda_flags = list(options.cuda_cflags)
    if with_cuda and not any("arch" in flag for flag in cuda_flags):
        cuda_flags += architecture_flags()
    card = (torch.cuda.get_device_capability(device), cuda_flags) if with_cuda else None
    name = f"solution_{_digest([folder.name, options, str(torch.__version__), card])}"
    build = cache_dir("definition") / name
    build.mkdir(exist_ok=True)
    with FileLock(build / "building"):
        # torch's own lock outlives a killed build, and the next would wait for it forever.
        (build / "lock").unlink(missing_ok=True)
        try:
            return cpp_extension.load(  # type: ignore[return-value]
                name,
                list(map(str, files)),
                extra_cflags=options.cflags,
                extra_cuda_cflags=cuda_flags,
                extra_ldflags=link_flags,
                extra_include_paths=[str(folder)],
                build_directory=str(build),
                with_cuda=with_cuda,
            )
        except RuntimeError as error:
            lines = str(error).replace(f"{folder}/", "").splitlines()
            cause = [line for line in lines[1:] if "error" in line] or lines[-3:]
            raise BadInput(f"It doesn't compile: {' '.join(cause[:3])}") from error
