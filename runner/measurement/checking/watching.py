"""Lets a check see each of torch's operators that some code calls."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Watch(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes seconds.


@contextmanager
def watched(watch: Watch) -> Iterator[None]:
    # torch.compile can't work under a dispatch mode, and must not conclude that it never will.
    compiles = "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("force_eager") if compiles else nullcontext(), watch:
        yield
