"""The generators that code draws from when it is given none."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_all(seed: int, device: torch.device) -> None:
    # torch.manual_seed takes a stack trace for each kind of device that isn't in use.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def random_state(device: torch.device) -> list[Any]:
    """Two are equal if nothing was drawn between them."""
    of_torch = [torch.get_rng_state()]
    if device.type == "cuda":
        of_torch.append(torch.cuda.get_rng_state(device))
    of_numpy: Any = np.random.get_state()
    return [random.getstate(), of_numpy[1].tobytes(), of_numpy[2], *(s.tolist() for s in of_torch)]


@contextmanager
def random_state_kept() -> Iterator[None]:
    """The caller's random numbers go on afterwards as if nothing had been drawn."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(
            range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        ):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
