"""The commands that examine this machine: selfcheck and doctor."""

from __future__ import annotations

import argparse
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from runner.cli.arguments import parse
from runner.cli.request import read_request
from runner.cli.runs import create_run, run_here
from runner.cli.terminal import say, show
from runner.config.validate import check_device
from runner.execute.workers import Workers
from runner.report import units
from runner.report.sheet import Column, Sheet
from runner.store.read import read_environment, read_job
from runner.workload import BadInput


def selfcheck_command(arguments: argparse.Namespace) -> int:
    with Workers() as workers:
        checked = _check_timers(workers, _device(arguments))
    working = [timer for timer in checked["timers"] if "readings" in timer]
    lengths = [length for length, _ in working[0]["readings"]]
    values = []
    for timer in working:
        empty_s = timer["readings"][0][1]
        errors = [f"{(read - empty_s - true) * 1e6:+.2f}" for true, read in timer["readings"][1:]]
        values += [
            Column(timer["timer"], [f"{read * 1e6:.2f}" for _, read in timer["readings"]]),
            Column("error", [units.BLANK, *errors]),
        ]
    notes = ["The error is the reading, less that of the empty spin, less the true length."]
    notes += [f"{t['timer']}: {t['reason']}" for t in checked["timers"] if "reason" in t]
    title = f"Spins of known length on {checked['device_name']}, in µs"
    show([Sheet(title, [Column("true", [f"{s * 1e6:g}" for s in lengths])], values, notes)])
    return 0


def doctor_command(arguments: argparse.Namespace) -> int:
    device = _device(arguments)
    request = read_request(parse(["experiment=precisions", f"device={device}"]))
    with tempfile.TemporaryDirectory() as out, Workers() as workers:
        timers = _check_timers(workers, device)["timers"]
        request.jobs[0].config.out = out
        run, jobs = create_run(request, workers, here=True)
        run_here(jobs, workers)
        findings = _device_findings(read_environment(run))
        findings += [(f"timer {t['timer']}", "readings" in t, t.get("reason", "")) for t in timers]
        findings += _precision_findings(run)
    names, works, details = zip(*findings, *_extra_findings(), strict=True)
    values = [
        Column("works", ["yes" if fine else "no" for fine in works], numeric=False),
        Column("detail", list(details), numeric=False),
    ]
    show([Sheet("What works here", [Column("part", list(names), numeric=False)], values)])
    return 0


def _device(arguments: argparse.Namespace) -> str:
    return check_device(arguments.device.removeprefix("device="))


def _check_timers(workers: Workers, device: str) -> dict[str, Any]:
    request, checked = {"task": "selfcheck", "device": device}, {}
    for message in workers.run(request, workers.scratch / "selfcheck.log", timeout_s=86400):
        if "failure" in message:
            raise BadInput(message["failure"])
        if "say" in message:
            say(message["say"])
        else:
            checked = message
    return checked


def _device_findings(environment: dict[str, Any]) -> list[tuple[str, bool, str]]:
    hardware, software = environment["hardware"], environment["software"]
    if hardware["device"] != "cpu":
        gpu = f"{hardware['device']} of {hardware['gpu_count']}: {hardware['device_name']}"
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
        ("gpu", bool(hardware["gpu_count"]), gpu),
        ("telemetry", bool(driver), f"driver {driver}" if driver else "needs a GPU and its NVML"),
    ]


def _precision_findings(run: Path) -> list[tuple[str, bool, str]]:
    return [
        (f"precision {row.precision}", row.status == "ok", row.reason or "emulated" * row.emulated)
        for row in read_job(run, say).rows
        if row.flops or row.status != "ok"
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
