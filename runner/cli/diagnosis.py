"""The commands that examine this machine: selfcheck and doctor."""

from __future__ import annotations

import argparse
from importlib import metadata
from pathlib import Path
from typing import Any, cast

from packaging.requirements import Requirement

from runner.config.schema import Config
from runner.config.validate import check_device
from runner.execute.messages import Said, SelfcheckTask, TimersChecked
from runner.execute.supervisor.fork_client import ForkClient
from runner.execute.worker.toolchain import what_is_missing
from runner.files import scratch_folder
from runner.report import units
from runner.report.sheet import Column, Sheet
from runner.runs.engine import start
from runner.runs.request import Request
from runner.store.read import read_environment, read_job
from runner.store.records import Status
from runner.terminal import Terminal, say, show
from runner.workload import BadInput

#: By the way that they are compiled, a workload with a kernel of ours.
_KERNELS = {"CUDA": "fp8_gemm", "Triton": "nvfp4_pack"}


def selfcheck_command(arguments: argparse.Namespace) -> int:
    checked = _check_timers(_device(arguments))
    values, notes = (
        [],
        ["The error is the reading, less that of the empty spin, less the true length."],
    )
    for timer, readings in checked.timers.items():
        if isinstance(readings, str):
            notes.append(f"{timer}: {readings}")
            continue
        lengths, empty_s = [true for true, _ in readings], readings[0][1]
        errors = [f"{(read - empty_s - true) * 1e6:+.2f}" for true, read in readings[1:]]
        values.append(Column(timer, [f"{read * 1e6:.2f}" for _, read in readings]))
        values.append(Column("error", [units.BLANK, *errors]))
    title = f"Spins of known length on {checked.device_name}, in µs"
    show([Sheet(title, [Column("true", [f"{s * 1e6:g}" for s in lengths])], values, notes)])
    return 0


def doctor_command(arguments: argparse.Namespace) -> int:
    device = _device(arguments)
    with scratch_folder() as out:

        def tried(*overrides: str) -> Path:
            return start(Request([*overrides, f"device={device}", f"out={out}"]), Terminal())

        try:
            run, fault = tried("experiment=precisions"), ""
        except BadInput as error:
            if device == "cpu" or "There is a GPU" not in str(error):
                raise
            device, fault = "cpu", str(error)
            run = tried("experiment=precisions")
        environment = read_environment(run)
        findings = _device_findings(environment, fault)
        for timer, found in _check_timers(device).timers.items():
            reason = found if isinstance(found, str) else ""
            findings.append((f"timer {timer}", not reason, reason))
        findings += _precision_findings(run)
        for kind, workload in (
            _KERNELS.items() if environment["hardware"]["device"] != "cpu" else ()
        ):
            small = ("workload.only=ours", "sizes=256", "iterations=quick")
            (row,) = read_job(tried(f"workload={workload}", *small), say).rows
            findings.append((f"kernel {kind}", row.status == Status.OK, row.reason))
    findings.append(("compiler C", not what_is_missing(), what_is_missing()))
    names, works, details = zip(*findings, *_extra_findings(), strict=True)
    values = [
        Column("works", ["yes" if fine else "no" for fine in works], numeric=False),
        Column("detail", list(details), numeric=False),
    ]
    show(
        [
            Sheet(
                "What works here",
                [Column("part", list(names), numeric=False)],
                values,
                is_prose=True,
            )
        ]
    )
    return int(bool(fault))


def _device(arguments: argparse.Namespace) -> str:
    return check_device(arguments.device.removeprefix("device="))


def _check_timers(device: str) -> TimersChecked:
    with ForkClient() as client:
        for reply in client.ask(SelfcheckTask(device), 86400, Config()):
            if isinstance(reply, TimersChecked):
                return reply
            say(cast(Said, reply).text)
    raise BadInput("The timers' check ended without a result.")


def _device_findings(environment: dict[str, Any], fault: str) -> list[tuple[str, bool, str]]:
    hardware, software = environment["hardware"], environment["software"]
    if fault:
        gpu = fault
    elif hardware["device"] != "cpu":
        gpu = f"{hardware['device']} of {hardware['gpu_count']}: {hardware['device_name']}"
        gpu += f", through ROCm {software['rocm']}, which is untested" if "rocm" in software else ""
    elif hardware["gpu_count"]:
        gpu = f"{hardware['gpu_count']} visible, not examined"
    elif software["cuda"]:
        gpu = "None is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    else:
        gpu = "This torch is a CPU build. pytorch.org says how to get a CUDA one."
    driver = software["driver"]
    return [
        ("torch", True, software["torch"]),
        ("cpu", True, f"{hardware['cpu']}, {hardware['threads']} threads"),
        ("gpu", bool(hardware["gpu_count"]) and not fault, gpu),
        ("telemetry", bool(driver), f"driver {driver}" if driver else "needs a GPU and its NVML"),
    ]


def _precision_findings(run: Path) -> list[tuple[str, bool, str]]:
    return [
        (
            f"precision {row.precision}",
            row.status == Status.OK,
            row.reason or ("emulated" if row.emulated else ""),
        )
        for row in read_job(run, say).rows
        if row.flops or row.status != Status.OK
    ]


def _extra_findings() -> list[tuple[str, bool, str]]:
    try:
        package = metadata.metadata("runner")
    except metadata.PackageNotFoundError:
        return [("extras", False, "unknown, as runner isn't installed: pip install -e .")]
    requirements = [Requirement(text) for text in package.get_all("Requires-Dist", [])]
    findings = []
    for extra in sorted(set(package.get_all("Provides-Extra", [])) - {"dev"}):
        names = [r.name for r in requirements if r.marker and r.marker.evaluate({"extra": extra})]
        missing = [name for name in names if not any(metadata.distributions(name=name))]
        advice = f"pip install {' '.join(missing)}" if missing else ""
        findings.append((f"extra {extra}", not missing, advice))
    return findings
