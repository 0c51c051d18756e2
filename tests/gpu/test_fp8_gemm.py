import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import runner
from runner.kernels import driver, fp8_gemm, quantize_fp8
from runner.kernels.fp8.hopper.kernel import Kernel
from runner.kernels.fp8.hopper.plan import Plan
from runner.kernels.fp8.hopper.tiling import Tiling
from runner.kernels.fp8.recipe import Recipe, Scaling
from runner.kernels.fp8.tuning import ranked
from workloads.common.matmul import PRECISIONS
from workloads.fp8_gemm import Fp8Gemm
from workloads.fp8_gemm.operands import product
from workloads.fp8_gemm.rivals import column_major

TENSOR, ROW, BLOCK = Scaling
GPU = torch.device("cuda")
RECIPES = {
    "tensor": Recipe(TENSOR),
    "tensor-fast": Recipe(TENSOR, fast=True),
    "row-fast-bias": Recipe(ROW, fast=True, bias=True),
    "row": Recipe(ROW),
    "block-bias": Recipe(BLOCK, bias=True),
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
both_paths = pytest.mark.parametrize("shape", [(200, 264, 400), (77, 131, 272)], ids=str)
both_modes = pytest.mark.parametrize("fast", [False, True], ids=["precise", "fast"])

# Shape, then tile, swap, sharing of w and x, and split. With 8 SMs, small shapes take many tiles
# per block.
PATHS = [
    ((1, 8, 16), (64, 32)),
    ((13, 200, 2320), (64, 48)),
    ((33, 1128, 400), (64, 112)),
    ((100, 136, 1040), (128, 64)),
    ((2200, 776, 656), (128, 256, False, 2)),
    ((700, 1000, 112), (128, 256)),
    ((4300, 600, 272), (128, 192, False, 1, 2)),
    ((900, 1000, 400), (192, 128, False, 2, 2)),
    ((1100, 904, 144), (256, 128, False, 1, 2)),
    ((130, 88, 528), (64, 96, False, 2)),
    ((5, 200, 5008), (64, 64, False, 1, 1, 2)),
    ((100, 104, 1296), (128, 128, False, 1, 1, 4)),
    ((101, 272, 1040), (64, 48, False, 1, 1, 2)),
    ((12, 328, 400), (64, 64, False, 2, 2)),
    ((1, 1128, 400), (64, 16, True)),
    ((70, 320, 1040), (128, 32, True, 1, 1, 3)),
    ((301, 4360, 528), (128, 152, True, 2, 2)),
    ((150, 2000, 272), (192, 96, True)),
    ((410, 2000, 400), (256, 96, True, 2, 2)),
    ((90, 200, 1168), (128, 96, True, 1, 1, 3)),
    ((20, 56, 1168), (64, 32, True, 1, 1, 4)),
]


@pytest.fixture(autouse=True)
def needs_fp8():
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8 tensor cores")


@pytest.fixture
def hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(autouse=True)
def arrivals_that_racecheck_follows(monkeypatch):
    """It takes a lane's arrival at a barrier for that lane's alone, even after __syncwarp."""
    if os.environ.get("SANITIZER_TOOL") == "racecheck":
        header = Tiling.header
        monkeypatch.setattr(Tiling, "header", lambda t: header(t) + "#define ARRIVING_LANES 32\n")


def exact_case(shape, recipe=RECIPES["tensor"]):
    """Small integers and powers of two sum exactly in any order, so every output bit is known."""
    m, n, k = shape
    x8, w8 = (
        torch.randint(-2, 3, (rows, k), device=GPU).to(torch.float8_e4m3fn) for rows in (m, n)
    )
    steps = -(-k // 128)
    shapes = {TENSOR: [(), ()], ROW: [(m, 1), (n, 1)], BLOCK: [(m, steps), (-(-n // 128), steps)]}
    values = torch.tensor([0.25, -0.5, 1, 2], device=GPU)
    scales = [values[torch.randint(4, size, device=GPU)].clone() for size in shapes[recipe.scaling]]
    if recipe.scaling is BLOCK and n % 16:  # The kernel has a faster way to load this layout.
        scales[0] = column_major(scales[0])
    bias = torch.randint(-99, 99, (n,), device=GPU).bfloat16() if recipe.bias else None
    exact = product(BLOCK if recipe.scaling is BLOCK else ROW, x8, w8, *scales)
    return (x8, w8, *scales, bias), (exact if bias is None else exact + bias).bfloat16()


def call(inputs, fast=False):
    return fp8_gemm(*inputs[:4], bias=inputs[4], fast=fast)


def build(kernels):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda kernel: kernel.build(), kernels))


def assert_exact(kernels, shape, recipe):
    torch.manual_seed(sum(shape))
    inputs, expected = exact_case(shape, recipe)
    build(kernels)
    for kernel in kernels:
        # The allocator hands this block out again, so a part left unwritten shows.
        kernel(*inputs).fill_(torch.nan)
        assert torch.equal(kernel(*inputs), expected), (shape, kernel.label)


@each_recipe
def test_each_hopper_path_is_exact(hopper, recipe):
    kernels = [Kernel(Plan(Tiling(recipe, *tiling), *shape, 8)) for shape, tiling in PATHS]
    build(kernels)
    for kernel, (shape, _) in zip(kernels, PATHS, strict=True):
        assert_exact([kernel], shape, recipe)


@each_recipe
def test_a_call_gives_the_same_bits_whatever_ran_before_it(hopper, recipe):
    """Tiles overlap at an edge, and a stage's rows below M keep what was there, here NaN."""
    big = (256, 4096, 2048)
    nans = [t.fill_(torch.nan) for t in exact_case(big, recipe)[0] if t is not None]
    for shape, tiling in PATHS:
        kernel = Kernel(Plan(Tiling(recipe, *tiling), *shape, 132))
        x8, w8, *rest = exact_case(shape, recipe)[0]
        x8, w8 = (torch.randn(t.shape, device=GPU).to(t.dtype) for t in (x8, w8))
        first, spoil = kernel(x8, w8, *rest), Kernel(Plan(kernel.variant, *big, 132))
        for _ in range(10):
            spoil(*nans)
            assert torch.equal(kernel(x8, w8, *rest), first), (shape, kernel.label)


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_a_loop_keeps_a_small_weight_in_the_cache(hopper, scaling, tmp_path):
    options = [
        f"workload.scaling={scaling}",
        "workload.only=ours",
        "cache=warm",
        "iterations=quick",
    ]
    rows = runner.run([*options, "sizes=[12x1024x1024,12x16384x4096]", f"out={tmp_path}"])
    assert list(rows["status"]) == ["ok", "ok"], list(rows["reason"])
    assert ["w_in_l2" in plan for plan in rows["plan"]] == [True, False]


@each_recipe
def test_untuned_plans_are_exact_on_ragged_shapes(hopper, recipe):
    draw = random.Random(str(recipe))
    for _ in range(6):
        shape = tuple(unit * int((6000 / unit) ** draw.random() ** 0.5) for unit in (1, 8, 16))
        every = ranked(shape, GPU, recipe, count=None)
        assert_exact([*every[:2], *draw.sample(every, 2)], shape, recipe)


@each_recipe
@pytest.mark.parametrize("shape", [(1, 1, 1), (77, 131, 259), (1500, 1701, 400)], ids=str)
def test_portable_kernels_are_exact(shape, recipe):
    assert_exact(ranked(shape, GPU, recipe, portable=True, count=2), shape, recipe)


@both_modes
@pytest.mark.parametrize(
    ("m", "n", "portable"),
    [(16, 4096, False), (256, 256, False), (2048, 2048, False), (2048, 2048, True)],
)
def test_long_positive_sums_are_as_accurate_as_cublas(m, n, portable, fast):
    torch.manual_seed(0)
    x8, w8 = (torch.rand(rows, 16384, device=GPU).to(torch.float8_e4m3fn) for rows in (m, n))
    scale = torch.tensor(0.3, device=GPU)
    exact = product(TENSOR, x8, w8, scale)
    one = torch.ones_like(scale)
    cublas = torch._scaled_mm(x8, w8.t(), scale, one, out_dtype=torch.bfloat16, use_fast_accum=fast)
    kernels = ranked((m, n, 16384), GPU, Recipe(fast=fast), portable=portable)
    build(kernels)
    for kernel in kernels:
        error = (kernel(x8, w8, scale) - exact).norm()
        assert error <= 1.1 * (cublas - exact).norm(), kernel.label


def test_an_output_of_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 8 * 2**30:
        pytest.skip("needs 8 GiB")
    x8, w8 = torch.randint(-2, 3, (2, 47000, 16), device=GPU).to(torch.float8_e4m3fn)
    scale = torch.tensor(2.0, device=GPU)
    for portable in (False, True):
        kernel = ranked((47000, 47000, 16), GPU, Recipe(fast=True), portable=portable)[0]
        expected = product(TENSOR, x8[-64:], w8, scale)
        assert torch.equal(kernel(x8, w8, scale)[-64:].double(), expected)


@pytest.mark.parametrize("name", ["tensor", "row-fast-bias", "block-bias"])
@both_paths
def test_after_one_call_no_m_compiles_or_loads_anything(shape, name, monkeypatch):
    import triton

    def refuse(*_, **__):
        raise AssertionError("a new M compiled")

    recipe = RECIPES[name]
    call(exact_case((1, *shape[1:]), recipe)[0], recipe.fast)
    monkeypatch.setattr(driver, "compile_cubin", refuse)
    monkeypatch.setattr(driver, "load_function", refuse)
    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", refuse)
    monkeypatch.setattr(triton.runtime.driver.active.utils, "load_binary", refuse)
    cases = [exact_case((m, *shape[1:]), recipe) for m in (0, 1, 2, 16, 17, 77, 300, 1111, 9000)]
    outputs = [call(inputs, recipe.fast) for inputs, _ in cases * 2]
    for output, (_, expected) in zip(outputs, cases * 2, strict=True):
        assert torch.equal(output, expected)


@both_paths
def test_scales_may_have_any_strides_and_kinds_may_mix(shape):
    (x8, w8, x_scales, w_scales, bias), expected = exact_case(shape, RECIPES["block-bias"])
    for layout in (
        torch.Tensor.contiguous,
        column_major,
        lambda s: column_major(s.repeat(2, 1).roll(1, 0))[1 : len(s) + 1],
    ):
        assert torch.equal(
            fp8_gemm(x8, w8, layout(x_scales), layout(w_scales), bias=bias), expected
        )

    (x8, w8, rows, columns, bias), _ = exact_case(shape, RECIPES["row-fast-bias"])
    one, apart = rows[0, 0], rows.repeat(1, 3)[:, :1]
    for given, meant in [
        ((apart, columns.t()), (rows, columns)),
        ((one, columns[:, 0]), (one, columns)),
        ((rows, one), (rows, one)),
    ]:
        expected = (product(ROW, x8, w8, *meant) + bias).bfloat16()
        assert torch.equal(fp8_gemm(x8, w8, *given, bias=bias, fast=True), expected)
    assert torch.equal(fp8_gemm(x8, w8, one), product(TENSOR, x8, w8, one).bfloat16())


@both_paths
def test_the_function_runs_on_the_current_stream(shape):
    (x8, w8, scale, w_scale, _), expected = exact_case(shape)
    late, stream = torch.zeros_like(scale), torch.cuda.Stream()
    fp8_gemm(x8, w8, late)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        output = fp8_gemm(x8, w8, late.copy_(scale), w_scale)
    stream.synchronize()
    assert torch.equal(output, expected)


@both_paths
def test_each_call_in_a_cuda_graph_keeps_its_addresses(shape):
    recipe = RECIPES["block-bias"]
    shapes = [(m, *shape[1:]) for m in (shape[0], shape[0], 23)]
    static = [exact_case(size, recipe)[0] for size in shapes]
    call(static[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = [call(inputs) for inputs in static]
    fresh = [exact_case(size, recipe) for size in shapes]
    for inputs, (values, _) in zip(static, fresh, strict=True):
        call(values)
        for tensor, value in zip(inputs, values, strict=True):
            tensor.copy_(value)
    graph.replay()
    for output, (_, expected) in zip(outputs, fresh, strict=True):
        assert torch.equal(output, expected)


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_a_model_gives_the_same_eager_compiled_and_in_a_graph(scaling):
    """Each kernel may start before the one before it has ended, and must wait for its results."""
    torch.manual_seed(0)
    w, bias = torch.randn(512, 512, device=GPU) / 23, torch.randn(512, device=GPU).bfloat16()
    w8, w_scales = quantize_fp8(w, scaling, weight=True)

    def model(x, pause=lambda: None):
        for _ in range(3):
            x8, x_scales = quantize_fp8(x, scaling)
            pause()
            x = fp8_gemm(x8, w8, x_scales, w_scales, bias=bias)
            pause()
        return x

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for m in (40, 3001):
        x = exact = torch.randn(m, 512, device=GPU).bfloat16()
        expected = model(x, torch.cuda.synchronize)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = model(x)
        graph.replay()
        assert torch.equal(replayed, expected)
        assert torch.equal(compiled(x), expected)
        for _ in range(3):
            exact = exact.float() @ w.t() + bias
        assert (expected - exact).norm() < 0.08 * exact.norm()


@both_paths
def test_new_threads_may_call_the_function_at_once(shape):
    cases = [exact_case(shape) for _ in range(32)]
    call(cases[0][0])
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda case: call(case[0]), cases))
    for output, (_, expected) in zip(outputs, cases, strict=True):
        assert torch.equal(output, expected)


def test_the_function_refuses_a_scale_on_the_host():
    (x8, w8, scale, *_), _ = exact_case((16, 16, 16))
    with pytest.raises(ValueError, match="x_scales is on cpu"):
        fp8_gemm(x8, w8, scale.cpu())


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("scaling", ["tensor", "block"])
def test_a_further_set_of_inputs_never_waits_for_the_device(scaling):
    workload, problem = Fp8Gemm(scaling=scaling), runner.Problem((64, 64, 256), "fp8")
    workload.device = torch.device("cuda", 0)
    workload.case(problem)
    torch.cuda.set_sync_debug_mode("error")
    try:
        x8 = workload.case(problem).inputs[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 240 < x8.float().abs().max() <= 448


@pytest.mark.parametrize(
    ("name", "precisions"), [("fp8_gemm", "fp8,fp8_fast"), ("gemm", ",".join(PRECISIONS))]
)
def test_right_kernels_pass_on_operands_of_the_whole_range(name, precisions, tmp_path):
    options = [f"workload={name}", f"precision={precisions}", "sizes=256x512x8192"]
    rows = runner.run([*options, "iterations=quick", f"out={tmp_path}"])
    assert set(rows["status"]) == {"ok"}, list(rows["reason"])


def test_each_rival_is_right_with_row_and_block_scales(hopper, tmp_path):
    options = ["workload.scaling=row,block", "sizes=[300x528x1168,1x512x1024]", "iterations=quick"]
    rows = runner.run([*options, f"out={tmp_path}"])
    failed = rows[rows["status"] != "ok"]
    found = failed[["case", "size", "impl", "status"]].values.tolist()
    assert found == [["block", "1x512x1024", "cublas", "skipped"]], list(failed["reason"])
    assert list(rows["impl"]).count("ours") == 4


def test_a_run_names_the_kernel_and_skips_what_cublas_lacks(hopper, tmp_path):
    sizes = "sizes=[[300,512,1024],[30,50,70]]"
    rows = runner.run([sizes, "iterations=quick", f"out={tmp_path}"])
    assert list(rows["impl"]) == ["cublas", "ours"] * 2
    assert list(rows["status"]) == ["ok", "ok", "skipped", "ok"], list(rows["reason"])
    assert "multiples of 16" in rows["reason"][2]
    assert rows["plan"][1].startswith("hopper")
    assert rows["plan"][3].startswith("portable")


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(hopper, tool):
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"]
    # The bindings look for driver functions that may not exist, which counts as an API error.
    sanitizer += ["--kernel-name=kns=fp8_gemm", "--kernel-name=kns=quantize_fp8"]
    sanitizer += ["--report-api-errors=no", sys.executable, "-m", "pytest", "-q"]
    tests = "(each_hopper_path or portable_kernels and 259) and bias or bit_for_bit and bfloat16"
    done = subprocess.run(
        [*sanitizer, __file__, __file__.replace("fp8_gemm", "quantize_fp8"), "-k", tests],
        # With one allocation per tensor, a stray access can't land in a neighbour.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "SANITIZER_TOOL": tool},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[:6000] + done.stderr
    assert "8 passed" in done.stdout


def test_the_portable_row_says_whether_it_was_emulated(cli):
    rows = cli("sizes=256", "workload.kernel=portable", "workload.only=ours").rows
    is_gb10 = torch.cuda.get_device_capability() == (12, 1)
    assert (rows["status"][0], is_gb10 or not rows["emulated"][0]) == ("ok", True)
