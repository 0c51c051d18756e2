"""Ways to drive the diffusion workload without the runner."""

from collections import Counter
from contextlib import contextmanager

import torch

from runner import Sizes
from runner.workload import stage_recorder
from workloads.diffusion import Diffusion

QUICK = {"steps": 3, "images": 1, "calibration_steps": 2}
LAYER = "transformer_blocks.1.attn.to_v"


def job(precision="fp8", shapes=((64, 64),), seed=0, **keys):
    workload = Diffusion(**QUICK | keys)
    workload.device, workload.precision, workload.seed = torch.device("cpu"), precision, seed
    return workload, workload.problems(Sizes(shapes)), workload.implementations()


def run(name, after_load=lambda row: None, **keys):
    """One row at one size, in the runner's order. Returns its check, its report and its stages."""
    workload, (problem,), rows = job(name.partition("_")[0], **keys)
    row, stages = rows[name], Counter()

    @contextmanager
    def record(stage):
        yield
        stages[stage] += 1

    token = stage_recorder.set(record)
    try:
        row.load()
        after_load(row)
        case = workload.case(problem)
        call = row.bind(problem, case)
        checked = case.check(call.run())
        for _ in range(call.samples):
            call.run()
        call.evidence(lambda: record("probe"))
        return checked, call.report(), stages
    finally:
        row.close()
        stage_recorder.reset(token)
