import time
from types import SimpleNamespace

import pytest
import torch

import runner
from runner import BadInput, Problem, Skip
from runner.execute.worker.loading import load_workload
from runner.kernels.fp8.recipe import Scaling
from workloads.fp8_gemm import Fp8Gemm, rivals
from workloads.fp8_gemm.operands import random_scale, tolerance
from workloads.fp8_gemm.rivals import Ours, require_fp8_tensor_cores

USER_KERNELS = """
import torch

def right(x8, w8, scale):
    return (x8.float() @ w8.float().t() * scale).bfloat16()

def rounds_twice(x8, w8, scale):
    return x8.bfloat16() @ w8.bfloat16().t() * scale

def ignores_scale(x8, w8, scale):
    return right(x8, w8, 1.0)

def drops_a_column(x8, w8, scale):
    return right(x8[:, 1:], w8[:, 1:], scale)

def misses_a_tile(x8, w8, scale):
    out = right(x8, w8, scale)
    out[-8:, -8:] = 0
    return out

def transposes(x8, w8, scale):
    return right(w8, x8, scale)

def fixes_the_scale(x8, w8, scale):
    return right(x8, w8, 0.7 / x8.shape[1] ** 0.5)

def clamps(x8, w8, scale):
    return right(x8.float().clamp(-240, 240), w8, scale)

def flushes_subnormals(x8, w8, scale):
    return right(x8, w8.float() * (w8.float().abs() >= 2**-6), scale)

def returns_fp32(x8, w8, scale):
    return right(x8, w8, scale).float()
"""

SCALED_KERNELS = """
import torch

def right(x8, w8, x_scales, w_scales):
    x, w = x8.float(), w8.float()
    if len(w_scales) == len(w):
        return (x @ w.t() * x_scales * w_scales.t()).bfloat16()
    columns = w_scales[torch.arange(len(w)) // 128]
    steps = zip(x.split(128, 1), w.split(128, 1), x_scales.t(), columns.t())
    return sum(a @ b.t() * rows[:, None] * column for a, b, rows, column in steps).bfloat16()

def shifts_rows(x8, w8, x_scales, w_scales):
    return right(x8, w8, x_scales.roll(1, 0), w_scales)

def reverses_w(x8, w8, x_scales, w_scales):
    return right(x8, w8, x_scales, w_scales.flip(0))

def averages(x8, w8, x_scales, w_scales):
    return right(x8, w8, x_scales, w_scales.mean().expand_as(w_scales))
"""


def case_of(shape, precision="fp8", scaling="tensor"):
    workload = Fp8Gemm(scaling=scaling)
    workload.device = torch.device("cpu")
    torch.manual_seed(0)
    problem = Problem(shape, precision)
    return workload, problem, workload.case(problem)


@pytest.mark.parametrize("precision", ["fp8", "fp8_fast"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7), (64, 48, 1000)], ids=str)
def test_the_baseline_meets_the_reference(shape, precision):
    workload, problem, case = case_of(shape, precision)
    x8, w8, scale = case.inputs
    m, n, k = shape
    assert (x8.shape, w8.shape, case.flops) == ((m, k), (n, k), 2 * m * n * k)
    assert x8.dtype == w8.dtype == torch.float8_e4m3fn
    assert scale.dtype == torch.float32
    assert abs(scale - 1) > 0.1

    exact = torch.einsum("mk,nk->mn", x8.double(), w8.double()) * scale
    assert (case.reference(*case.inputs) - exact).norm() <= 1e-6 * exact.norm()
    output = workload.implementations()["torch"].bind(problem, case).run()
    assert output.dtype == case.dtype == torch.bfloat16
    assert (output - exact).norm() <= case.tolerance * exact.norm()


@pytest.mark.parametrize("fast", [False, True])
def test_the_tolerance_catches_one_lost_tile_at_the_largest_default_size(fast):
    assert tolerance(8192, 8192, 8192, fast=fast) < 128 / 8192 / 2


@pytest.mark.parametrize("k", [1, 4096])
def test_the_scale_varies_and_is_never_near_one(k):
    torch.manual_seed(0)
    scales = torch.tensor([random_scale(k) for _ in range(300)])
    factors = scales * k**0.5 / 0.7
    assert 0.25 <= factors.min() < 0.3 and 3.5 < factors.max() <= 4
    assert (scales - 1).abs().min() > 0.1


def test_ours_chooses_once_per_shape_and_each_call_keeps_its_inputs(monkeypatch):
    class Kernel:
        name = label = "scale"

        def __call__(self, x8, w8, scale):
            return scale

        def upcasts(self):
            return False

    chosen, ours = [], Ours(Scaling.TENSOR, portable=False)
    monkeypatch.setattr(ours, "_choose", lambda problem, _: chosen.append(problem) or Kernel())
    workload, small, _ = case_of((1, 1, 8))
    problems = [small, small, Problem((1, 1, 8), "fp8_fast"), Problem((2, 1, 8), "fp8")]
    cases = [workload.case(problem) for problem in problems]
    calls = list(map(ours.bind, problems, cases))
    assert chosen == problems[1:]
    assert [call.run() for call in calls] == [case.inputs[2] for case in cases]


def test_a_card_without_fp8_is_skipped(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 6))
    with pytest.raises(Skip, match=r"sm_89 or newer.*sm_86"):
        require_fp8_tensor_cores(torch.device("cuda"))


def test_an_unknown_kernel_is_bad_input():
    with pytest.raises(BadInput, match="auto, portable"):
        Fp8Gemm(kernel="triton")
    with pytest.raises(BadInput, match="tensor, row, block"):
        Fp8Gemm(scaling="rows")


def test_a_cpu_run_skips_ours_and_judges_users_kernels(tmp_path):
    (tmp_path / "mine.py").write_text(USER_KERNELS)
    right = ["right", "rounds_twice"]
    wrong = ["ignores_scale", "drops_a_column", "misses_a_tile", "transposes", "returns_fp32"]
    wrong += ["fixes_the_scale", "clamps", "flushes_subnormals"]
    impls = [f"+workload.impls.{name}={tmp_path}/mine.py:{name}" for name in right + wrong]
    settings = ["device=cpu", "sizes=96x64x128", "iterations=quick", f"out={tmp_path}"]
    rows = runner.run(["workload=fp8_gemm", *settings, *impls]).set_index("impl")
    assert rows["status"].to_dict() == {
        "ours": "skipped",
        **dict.fromkeys(["torch", "lookup", *right], "ok"),
        **dict.fromkeys(wrong, "wrong"),
    }
    assert "CPU" in rows["reason"]["ours"]
    assert rows["speedup"][wrong].isna().all()


@pytest.mark.slow
def test_a_misplaced_row_or_block_scale_is_wrong(tmp_path):
    (tmp_path / "mine.py").write_text(SCALED_KERNELS)
    wrong = ["shifts_rows", "reverses_w", "averages"]
    impls = [f"+workload.impls.{name}={tmp_path}/mine.py:{name}" for name in ["right", *wrong]]
    settings = ["device=cpu", "sizes=24x136x300", "iterations=quick", f"out={tmp_path}"]
    rows = runner.run(["workload=fp8_gemm", "workload.scaling=row,block", *settings, *impls])
    expected = {
        "torch": "ok",
        "lookup": "ok",
        "ours": "skipped",
        "right": "ok",
        **dict.fromkeys(wrong, "wrong"),
    }
    for scaling in "row", "block":
        assert rows[rows["case"] == scaling].set_index("impl")["status"].to_dict() == expected


def test_scales_span_orders_of_magnitude_and_blocks_have_no_fast_mode():
    _, _, x_scales, w_scales = case_of((300, 2000, 1000), scaling="block")[2].inputs
    assert (x_scales.shape, w_scales.shape) == ((300, 8), (16, 8))
    assert all(scales.max() > 50 * scales.min() > 0 for scales in (x_scales, w_scales))
    with pytest.raises(Skip, match="use precision=fp8"):
        case_of((1, 1, 1), "fp8_fast", "block")


@pytest.mark.parametrize(
    ("options", "timing"),
    [([], "cold"), (["cache=warm"], "warm"), (["iterations=sustained"], "sustained")],
)
def test_a_problem_says_how_it_will_be_timed(jobs, options, timing):
    (job,) = jobs("workload=fp8_gemm", "device=cpu", "sizes=8", *options)
    assert [problem.timing for problem in load_workload(job.config).problems] == [timing]


def test_a_race_under_load_is_among_the_leaders_of_the_bursts(monkeypatch):
    times = {"quick": [4, 1, 3, 2], "sustained": [0, 3, 2, 4]}

    def measure(index, *, iterations, **_):
        return SimpleNamespace(median_s=times[iterations][index])

    monkeypatch.setattr(rivals, "measure", measure)
    winners = [rivals.fastest(range(4), [], timing) for timing in ("cold", "warm", "sustained")]
    assert winners == [1, 1, 2]


def test_measure_takes_a_time_budget():
    calls = []
    runner.measure(lambda: calls.append(time.sleep(0.01)), iterations="sustained", seconds=0.05)
    assert 2 <= len(calls) < 100  # The policy's own two seconds would make 200.
    with pytest.raises(BadInput, match="iterations=fixed"):
        runner.measure(int, iterations="fixed", seconds=1)
