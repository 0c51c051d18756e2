import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import runner
from runner import kernels
from workloads.attention.inputs import Shape, draw
from workloads.attention.reference import judge, reference
from workloads.attention.rows import implementations

attention = partial(kernels.attention, quantize=True)

both_masks = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
both_widths = pytest.mark.parametrize("width", [64, 128])

# Batch, heads, key-value heads, queries and keys. The last has several tasks for each block.
RAGGED = [
    (1, 1, 1, 1, 1),
    (3, 4, 2, 1, 777),
    (2, 3, 3, 127, 129),
    (1, 2, 1, 128, 128),
    (2, 2, 2, 129, 127),
    (1, 6, 2, 257, 1025),
    (1, 2, 2, 700, 3),
    (1, 2, 2, 1024, 1024),
    (3, 25, 5, 641, 641),
]


@pytest.fixture(autouse=True)
def needs_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    torch.manual_seed(0)


def inputs(*shape):
    return draw(Shape(*shape), torch.bfloat16, "cuda")


def checked(q, k, v, **options):
    """Judges the kernel as the workload does, and returns its error."""
    out, exact = attention(q, k, v, **options), reference(q, k, v, **options)
    found = judge(out, exact, dtype=torch.bfloat16, computes_in="int8+fp8")
    assert not found.wrong, (q.shape, k.shape, found)
    return found.error


@both_widths
@both_masks
def test_ragged_lengths_and_grouped_heads(width, causal):
    for shape in RAGGED:
        checked(*inputs(*shape, width), causal=causal)


@both_widths
@both_masks
def test_each_query_sees_exactly_its_keys(width, causal):
    """With equal weights, values that mark a key's place count the keys that a query saw."""
    for queries, keys in (1, 300), (128, 128), (300, 130), (385, 385), (130, 513):
        q, k, _ = inputs(1, 2, 1, queries, keys, width)
        v = torch.eye(width, dtype=q.dtype, device="cuda")[torch.arange(keys) % width][None, None]
        out = attention(q * 0, k, v, causal=causal).double()
        torch.testing.assert_close(out, reference(q * 0, k, v, causal=causal), rtol=2**-7, atol=0)


@both_widths
def test_a_query_that_matches_one_key_gets_its_value(width):
    k = torch.randn(2, 3, 1000, width, device="cuda").sign().bfloat16()
    v = torch.randint(-2, 3, k.shape, device="cuda").bfloat16()
    chosen = torch.randperm(1000, device="cuda")
    out = attention(k[:, :, chosen], k, v, scale=100)
    torch.testing.assert_close(out, v[:, :, chosen], rtol=0, atol=1e-6)


def test_a_long_sum_keeps_the_mean_of_the_values():
    q, k, v = inputs(1, 1, 1, 200, 100_000, 128)
    assert checked(q / 8, k, v + 3) < 5e-3


def test_logits_may_rise_or_fall_steeply_along_the_keys():
    q, k, v = (torch.randn(1, 2, 4096, 64, device="cuda") for _ in range(3))
    q[..., 0], k[..., 0] = 16, torch.linspace(-10, 10, 4096)
    for sign in (1, -1):
        checked((sign * q).bfloat16(), k.bfloat16(), v.bfloat16(), causal=True)


@pytest.mark.parametrize("scale", [0.02, -0.1, 0])
def test_any_scale(scale):
    checked(*inputs(1, 4, 4, 300, 300, 128), causal=True, scale=scale)


def test_magnitudes_far_from_one_and_tiles_of_zeros():
    q, k, v = inputs(1, 2, 2, 500, 500, 128)
    checked(q * 2.0**30, k * 2.0**-30, v * 2.0**40)
    checked(q * 2.0**-30, k * 2.0**30, v * 2.0**-40)
    q[:, :, :200], v[:, :, 128:256] = 0, 0
    checked(q, k, v)
    checked(q, k * 0, v)
    assert not attention(q, k, v * 0).any()


@pytest.mark.parametrize("which", range(3), ids=list("qkv"))
def test_a_nan_shows_in_its_own_head_only(which):
    tensors = inputs(1, 2, 2, 300, 300, 64)
    tensors[which][0, 1, 200, 5] = torch.nan
    out = attention(*tensors)
    assert out[0, 0].isfinite().all() and out[0, 1, 200, 5].isnan()


def test_any_strides_give_the_same_bits():
    q, k, v = inputs(2, 4, 4, 333, 333, 64)
    expected = attention(q, k, v)
    assert expected.transpose(1, 2).is_contiguous()
    assert attention(q.contiguous(), k, v).is_contiguous()
    layouts = [
        [x.contiguous() for x in (q, k, v)],
        torch.stack([x.transpose(1, 2) for x in (q, k, v)], 2).transpose(1, 3).unbind(2),
        [x.mT.contiguous().mT for x in (q, k, v)],
        [torch.cat([x[..., :1], x], -1)[..., 1:] for x in (q, k, v)],
    ]
    assert all(torch.equal(attention(*layout), expected) for layout in layouts)
    checked(q, k[:1].expand_as(k), v[:1].expand_as(v))


def test_graphs_streams_and_threads_give_the_same_bits():
    sets = [inputs(1, 32, 8, 1500, 1500, 128) for _ in range(4)]
    expected = [attention(*each, causal=True) for each in sets]
    torch.cuda.synchronize()

    def agrees(each, wanted):
        with torch.cuda.stream(torch.cuda.Stream()):
            return all(torch.equal(attention(*each, causal=True), wanted) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, sets, expected))

    held, graph = [x.clone() for x in sets[0]], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attention(*held, causal=True)
    for each, wanted in zip(sets, expected, strict=True):
        torch._foreach_copy_(held, each)
        graph.replay()
        assert torch.equal(out, wanted)


def test_torch_compile_takes_new_lengths_without_compiling_again():
    def layer(qkv):
        q, k, v = qkv.unflatten(-1, (3, 4, 64)).transpose(1, 3).unbind(2)
        return attention(q, k, v).transpose(1, 2).flatten(2)

    compiled = torch.compile(layer, fullgraph=True)
    for index, tokens in enumerate((300, 77, 1000)):
        qkv = torch.randn(2, tokens, 3 * 4 * 64, device="cuda", dtype=torch.bfloat16)
        torch._dynamo.mark_dynamic(qkv, 1)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert torch.equal(compiled(qkv), layer(qkv))


def test_the_workload_says_what_each_row_computes_in(tmp_path):
    options = [
        "workload=attention",
        "precision=fp8",
        "sizes=1x16x4x4096x4096x128",
        "workload.causal=true",
    ]
    options += ["mode=forward,backward", "workload.only=[cudnn,flash,ours]", "iterations=quick"]
    rows = runner.run([*options, f"out={tmp_path}"])
    assert list(rows["impl"]) == ["cudnn", "flash", "ours"] * 2
    assert list(rows["status"]) == ["ok"] * 5 + ["skipped"], list(rows["reason"])
    assert list(rows["computes_in"][:3]) == ["bf16", "bf16", "int8+fp8"]
    assert "no backward pass" in rows["reason"][5]


@pytest.mark.parametrize("causal", [False, True])
def test_the_path_through_cudnn(causal):
    for shape in RAGGED[1:]:
        q, k, v = inputs(*shape, 128)
        for given in (q, q.contiguous(), q[:1].expand_as(q)):
            out = kernels.attention(given, k, v, causal=causal, scale=0.1, quantize=False)
            exact = reference(given, k, v, causal=causal, scale=0.1)
            assert out.stride() == attention(given, k, v).stride()
            assert (out - exact).norm() < 0.01 * exact.norm(), shape


def test_a_new_short_length_can_be_captured():
    kernels.attention(*inputs(1, 4, 2, 200, 200, 128))
    q, k, v = inputs(1, 4, 2, 333, 333, 128)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = kernels.attention(q, k, v)
    graph.replay()
    assert torch.equal(out, kernels.attention(q, k, v, quantize=False))


def test_the_row_says_that_it_did_not_quantize(here):
    only = "workload.only=[cudnn,ours]"
    rows = here("workload=attention", "precision=fp8", "sizes=256", only, "iterations=quick")
    assert list(rows["status"]) == ["ok", "ok"], list(rows["reason"])
    assert list(rows["computes_in"]) == ["bf16", "bf16"]


def test_flash_attention_3(here):
    pytest.importorskip("fa3_fwd_interface")
    only = "workload.only=[cudnn,fa3,fa3_fp8]", "workload.outliers=false"
    rows = here("workload=attention", "precision=fp8", "sizes=2x8x2x512x512x128", *only)
    assert list(rows["status"]) == ["ok"] * 3, list(rows["reason"])


def test_rows_skip_what_they_cannot_take():
    shape, device = Shape(1, 4, 2, 30, 30, 96), torch.device("cuda")
    offered = implementations(device)
    with pytest.raises(runner.Skip, match="width of 64 or 128"):
        offered["ours"].check(shape, False, device)
    with pytest.raises(runner.Skip, match="refuses"), pytest.warns(UserWarning):
        offered["flash"].attend(*inputs(*shape._replace(width=512)), causal=False)
    q, k, v = inputs(*shape._replace(kv_heads=4))
    for name in ("efficient", "math"):
        out = offered[name].attend(q, k, v, causal=True)
        exact = reference(q, k, v, causal=True)
        assert not judge(out, exact, dtype=q.dtype, computes_in="bf16").wrong


SANITIZED = """
import torch
from runner.kernels import attention
cases = [(128, False, 2, 257, 700), (128, True, 2, 300, 300)]
cases += [(64, True, 2, 5, 130), (64, False, 140, 3, 9)]
for width, causal, heads, queries, keys in cases:
    q, k = (torch.randn(1, heads, n, width).bfloat16().cuda() for n in (queries, keys))
    assert attention(q, k, k, causal=causal, quantize=True).cpu().isfinite().all()
"""


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_compute_sanitizer_is_clean():
    def sanitize(tool):
        command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"]
        # The bindings look for driver functions that may not exist, which counts as an API error.
        command += ["--kernel-name=kns=attention8", "--report-api-errors=no"]
        return subprocess.run(
            [*command, sys.executable, "-c", SANITIZED],
            # With one allocation per tensor, a stray access can't land in a neighbour.
            env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            capture_output=True,
            text=True,
        )

    with ThreadPoolExecutor() as pool:
        for done in pool.map(sanitize, ["memcheck", "racecheck", "synccheck"]):
            assert done.returncode == 0, done.stdout[:6000] + done.stderr
