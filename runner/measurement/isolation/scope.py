"""Surrounds an implementation's code, so that its settings, leaks and faults stay its own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter

import torch

from runner.measurement.device.identity import synchronize
from runner.measurement.isolation import switches
from runner.measurement.isolation.tampering import Seal
from runner.workload import stage_recorder

_RECOMPILES = 10**6


class Tampered(Exception):
    """The implementation changed something that measuring relies on. The message says what."""


class Isolation:
    """One implementation's, from its import to its `close`."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.seal = device, Seal()
        #: The switches that it has changed.
        self.settings: switches.Settings = {}
        #: What its calls have taken and not given back.
        self.kept_bytes = 0
        self._stages_s: dict[str, list[float]] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        synchronize(self.device)
        start = perf_counter()
        yield
        synchronize(self.device)
        self._stages_s.setdefault(name, []).append(perf_counter() - start)

    def take_stages(self) -> dict[str, list[float]]:
        taken, self._stages_s = self._stages_s, {}
        return taken

    @contextmanager
    def __call__(self) -> Iterator[None]:
        recorder = stage_recorder.set(self.stage)
        _keep_compiling()
        on_gpu = self.device.type == "cuda" and torch.cuda.is_initialized()
        stream = torch._C._cuda_getCurrentStream(self.device.index) if on_gpu else None
        if on_gpu and self.seal.set_aside_bytes is None:
            self.seal.restore_l2()
        shared = switches.read()
        switches.write(self.settings)
        try:
            yield
        finally:
            stage_recorder.reset(recorder)
            if stream is not None:
                torch._C._cuda_setStream(*stream)
            fault, now = self.seal.restore(), switches.read()
            if now != shared or self.settings:
                changed = (
                    key for key in now if key in self.settings or now[key] != shared.get(key)
                )
                self.settings = {key: now[key] for key in changed}
                switches.write(shared)
                torch.clear_autocast_cache()
        if fault:
            raise Tampered(fault)


#: Gives a context to run some code in.
Scope = Callable[[], AbstractContextManager[object]]
NO_SCOPE: Scope = nullcontext


def _keep_compiling() -> None:
    """After eight shapes, torch.compile would silently run a function eagerly."""
    config = getattr(sys.modules.get("torch._dynamo"), "config", None)
    if config and config.recompile_limit != _RECOMPILES:
        config.recompile_limit = config.accumulated_recompile_limit = _RECOMPILES
