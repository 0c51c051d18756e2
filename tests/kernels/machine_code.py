import subprocess

import pytest


def dump(cubin, folder, *options):
    """A compiled kernel's use of resources, and what else cuobjdump's options ask for."""
    tool = pytest.importorskip("triton").knobs.nvidia.cuobjdump.path
    file = folder / "kernel.cubin"
    file.write_bytes(cubin)
    return subprocess.check_output([tool, "-res-usage", *options, file], text=True)
