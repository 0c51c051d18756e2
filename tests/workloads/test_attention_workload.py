import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from runner import BadInput, Problem, Sizes
from runner.measurement.checking import accuracy
from workloads.attention import Attention
from workloads.attention import reference as reference_module
from workloads.attention.inputs import Shape, draw
from workloads.attention.reference import judge, reference
from workloads.attention.rows import Row

SHAPES = [Shape(2, 6, 2, 13, 13, 8), Shape(1, 2, 2, 5, 17, 8), Shape(3, 4, 1, 17, 5, 8)]
both_masks = pytest.mark.parametrize("causal", [False, True])

MINE = """
import torch

def exact(q, k, v, causal):
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, is_causal=causal, enable_gqa=True)

def rounded(q, k, v, causal):
    return exact(q, k, v.to(torch.float8_e4m3fn).to(v.dtype), causal)

def unmasked(q, k, v, causal):
    return exact(q, k, v, False)
"""


def workload(precision="fp8", **keys):
    made = Attention(**keys)
    made.device, made.precision = torch.device("cpu"), precision
    torch.manual_seed(0)
    return made


@both_masks
@pytest.mark.parametrize("piece", [1, 100, 1100, 2**26])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_reference_and_its_gradients_are_torchs_in_any_pieces(
    shape, piece, causal, monkeypatch
):
    monkeypatch.setattr(reference_module, "PIECE", piece)
    inputs = [x.requires_grad_() for x in draw(shape, torch.float64, "cpu")]
    ours = reference(*inputs, causal=causal)
    torchs = scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)
    weights = torch.randn_like(ours)
    found, wanted = ([out, *torch.autograd.grad(out, inputs, weights)] for out in (ours, torchs))
    torch.testing.assert_close(found, wanted)


def test_the_reference_keeps_no_scores_for_its_gradients():
    shape = Shape(1, 1, 1, 300, 300, 8)
    inputs, saved = [x.requires_grad_() for x in draw(shape, torch.float64, "cpu")], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        reference(*inputs)
    assert max(saved) == 300 * 8


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_flops_count_what_the_mask_leaves(shape):
    mask = torch.ones(shape.batch, shape.heads, shape.queries, shape.keys)
    assert shape.flops(False) == 4 * shape.width * mask.sum()
    assert shape.flops(True) == 4 * shape.width * mask.tril().sum()


def test_the_inputs_defeat_plain_rounding_where_gaussian_ones_do_not():
    def error(q, k, v):
        q8, k8 = (x.to(torch.float8_e4m3fn).float() for x in (q, k))
        exact = reference(q, k, v)
        return (reference(q8, k8, v) - exact).norm() / exact.norm()

    torch.manual_seed(0)
    q, k, v = draw(Shape(1, 4, 4, 256, 256, 128), torch.float32, "cpu")
    assert error(q, k, v) > 0.15 > 0.05 > error(*map(torch.randn_like, (q, k, v)))
    for x in (q, k):
        assert (x.std(2).amax(-1) > 6 * x.std(2).median(-1).values).all()
    assert (q @ k.mT / 128**0.5).std(-1).mean() == pytest.approx(2, rel=0.15)


def test_the_judge_sees_faults_that_the_overall_error_hides():
    expected = torch.randn(1, 8, 1000, 16, dtype=torch.float64)

    def fault(output):
        return judge(output, expected, dtype=torch.bfloat16, computes_in="fp8").wrong

    right, last = expected.bfloat16(), torch.tensor([999])
    assert not fault(right)
    assert "a query is off by" in fault(right.index_fill(2, last, 0))
    assert "NaN" in fault(right.index_fill(2, last, torch.nan))
    assert "The error is 0.1" in fault(right * 1.1)
    assert "torch.float32" in fault(right.float())
    assert "[1, 1000, 8, 16]" in fault(right.transpose(1, 2))
    assert "tuple" in fault((right,))


def test_a_16_bit_row_is_held_to_16_bits_in_an_8_bit_job():
    class Coarse(Row):
        def attend(self, q, k, v, *, causal):
            return reference(q, k, v.to(torch.float8_e4m3fn).float()).bfloat16()

    problem = Problem((1, 2, 1, 50, 50, 64), "fp8")
    case = workload().case(problem)
    call = Coarse().bind(problem, case)
    assert not case.compare(call.run(), reference(*case.inputs)).wrong
    assert "the limit for bf16" in call.report().wrong


def test_sizes_and_the_mask():
    def problems(shape, params, **keys):
        (problem,) = workload(**keys).problems(Sizes([shape], params))
        return problem.shape, problem.name

    assert problems((512,) * 6, {}) == ((1, 32, 32, 512, 512, 128), "")
    assert problems(SHAPES[0], {"causal": True}) == (SHAPES[0], "causal")
    assert problems(SHAPES[0], {"causal": True}, causal=False) == (SHAPES[0], "")
    with pytest.raises(BadInput, match="6 heads can't share 4"):
        problems((1, 6, 4, 8, 8, 64), {})
    with pytest.raises(BadInput, match="causal is 'maybe'"):
        problems(SHAPES[0], {}, causal="maybe")


@pytest.mark.parametrize("preset", ["image", "video", "prefill", "decode"])
def test_presets(preset, jobs):
    (job,) = jobs("workload=attention", f"sizes=attention_{preset}")
    for device in ("cpu", "cuda"):
        sizes = Sizes(job.config.shapes_on(device), job.config.sizes.params)
        names = {problem.name for problem in workload().problems(sizes)}
        assert names == {"causal" if preset == "prefill" else ""}


def test_the_users_rows_are_judged_by_the_jobs_precision(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    mine = [f"+workload.impls.{name}=mine.py:{name}" for name in ("exact", "rounded", "unmasked")]
    options = ["sizes=1x4x2x70x70x64", "workload.causal=true", "precision=fp8,bf16", "-m"]
    rows = cli("workload=attention", "device=cpu", "iterations=quick", *options, *mine).rows
    rows = rows[~rows["impl"].isin(["flash_attn", "flash_attn_3", "sage"])]
    assert list(rows["impl"]) == ["flash", "math", "ours", "exact", "rounded", "unmasked"] * 2
    start = ["ok", "ok", "skipped", "ok"]
    assert list(rows["status"]) == [*start, "ok", "wrong", *start, "wrong", "wrong"]
    assert list(rows["computes_in"][:5].dropna()) == ["bf16", "bf16", "fp8", "fp8"]
    assert "needs a Hopper GPU" in rows["reason"][2]


def test_gradients_are_timed_and_judged(cli):
    options = ["sizes=1x4x2x70x70x64", "mode=backward", "workload.only=[flash,math]"]
    rows = cli("workload=attention", "device=cpu", "iterations=quick", *options).rows
    assert list(rows["status"]) == ["ok", "ok"]
    assert list(rows["flops"]) == [10 * 4 * 70 * 70 * 64] * 2


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_fused_kernels_gradients_pass_at_a_real_size_and_a_lost_tile_does_not(precision):
    torch.manual_seed(0)
    problem = Problem((1, 32, 8, 512, 512, 128), precision, "causal", mode="backward")
    case = workload(precision).case(problem)
    fused = scaled_dot_product_attention(*case.inputs, is_causal=True, enable_gqa=True)
    weights, limit = torch.randn_like(fused), accuracy.Limit(case.tolerance)
    found = torch.autograd.grad(fused, case.inputs, weights)
    exact = torch.autograd.grad(reference(*case.inputs, causal=True), case.inputs, weights.double())
    for got, expected in zip(found, exact, strict=True):
        # A third of the limit, as the largest sizes have a hundred times the values.
        assert accuracy.compare(got, expected, accuracy.Limit(case.tolerance / 3)).wrong == ""
        got[0, 3, 256:272] = 0
        assert accuracy.compare(got, expected, limit).wrong
