"""What can be known of our kernels without a GPU. tests/gpu/test_fp8_gemm.py runs them."""

import ctypes
import os
import re
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.kernels import driver
from runner.kernels.cache import cached
from runner.kernels.fp8 import tuning
from runner.kernels.fp8.hopper.cost import plans
from runner.kernels.fp8.hopper.plan import Plan
from runner.kernels.fp8.hopper.tiling import SHARED_LIMIT, Tiling, tilings
from runner.kernels.fp8.quantize import Variant
from runner.kernels.fp8.recipe import Recipe, Scaling
from tests.kernels.machine_code import dump

triton = pytest.importorskip("triton")
nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

from runner.kernels.fp8 import portable  # noqa: E402
from runner.kernels.fp8.hopper import kernel  # noqa: E402

TENSOR, ROW, BLOCK = Scaling
RECIPES = [Recipe(TENSOR), Recipe(TENSOR, True), Recipe(ROW, True, True), Recipe(BLOCK, bias=True)]
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=["precise", "fast", "row", "block"])
extents = st.integers(0, 15).flatmap(lambda bits: st.integers(1, 2**bits))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path))


@each_recipe
def test_every_tiling_fits_the_hardware(recipe):
    every = tilings(recipe)
    labels = [tiling.label for tiling in every]
    assert len(set(labels)) == len(every)
    # A choice tuned without a bias also serves with one.
    assert labels == [tiling.label for tiling in tilings(recipe._replace(bias=not recipe.bias))]
    for tiling in every:
        assert tiling.shared_bytes <= SHARED_LIMIT
        # A consumer holds two stages, while the scales of a third may be on their way.
        assert tiling.stages >= 3
        # Swizzled boxes start on a multiple of eight rows.
        assert tiling.x_box % 8 == tiling.tile_n // tiling.share_w % 8 == 0
        assert tiling.room_bytes >= tiling.slots * tiling.team * 16 * tiling.chunk_b * 2 > 0


@settings(max_examples=40)
@given(extents, extents, extents, st.sampled_from(RECIPES), st.sampled_from([16, 78, 114, 132]))
def test_every_shape_has_plans_that_cover_it(m, n, k, recipe, sms):
    every = plans(tilings(recipe), m, 8 * n, 16 * k, sms)
    assert every
    for plan in every:
        tiling = plan.tiling
        assert plan.steps * tiling.split * 128 >= plan.k
        assert plan.down * tiling.share_w * tiling.tile_m >= m
        assert 1 <= plan.band_height <= plan.down


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((512, 512, 512), (64, 32)),
        ((4096, 4096, 4096), (128, 256)),
        ((1, 4096, 14336), (16, 64)),
        ((512, 6144, 4096), (128, 192)),
    ],
    ids=str,
)
@each_recipe
def test_the_short_list_holds_the_tile_that_wins_on_an_h100(shape, tile, recipe):
    short_list = plans(tilings(recipe), *shape, 132)[: tuning.SHORT_LIST]
    assert tile in [(plan.tiling.tile_m, plan.tiling.tile_n) for plan in short_list]


@each_recipe
def test_the_tightest_hopper_kernels_multiply_without_spills(recipe, tmp_path):
    is_nvrtc_13_0 = nvrtc.nvrtcVersion()[1:] == (13, 0)
    # Sorted by size, so that the largest of each kind remains.
    every = sorted(tilings(recipe), key=lambda tiling: (tiling.sums, tiling.cluster))
    tightest = {(t.tile_a, t.swap and t.tile_a == 128, t.split > 1 and t.swap): t for t in every}
    for tiling in tightest.values():
        cubin = kernel.compiled(tiling)
        usage = dump(cubin, tmp_path)
        # Beside three groups, the warp that loads block scales has a few words too many. NVRTC 13.0
        # also needs them for a bias.
        is_tight = (tiling.groups, recipe.scaling) == (3, BLOCK) or (recipe.bias and is_nvrtc_13_0)
        spilled = int(re.search(r"STACK:(\d+)", usage)[1])
        assert spilled <= (16 if is_tight else 0), tiling
        if spilled:
            products = re.search("QGMMA.*QGMMA", dump(cubin, tmp_path, "-sass"), re.DOTALL)[0]
            assert not re.search("LDL|STL", products), tiling
        if tiling.threads % 128 == 0:
            # The consumers would wait forever for registers that the block was never given.
            assert f"REG:{2**16 // tiling.threads // 8 * 8} " in usage, tiling


@pytest.mark.parametrize("kind", ["tensor", "given_scale", "row", "block", "weight_block"])
def test_quantizers_compile_for_other_cards_and_keep_their_values_in_registers(kind, tmp_path):
    for architecture, dtype, k in ("sm_89", torch.float16, 259), ("sm_120", torch.bfloat16, 28672):
        assert "STACK:0 " in dump(Variant(kind, dtype, k).build(architecture), tmp_path)


@pytest.mark.parametrize("architecture", [89, 90, 100, 120, 121])
def test_the_portable_kernel_uses_fp8_tensor_cores_and_promotes_only_if_precise(architecture):
    signature = {"x": "*fp8e4nv", "w": "*fp8e4nv", "x_scales": "*fp32", "w_scales": "*fp32"}
    signature |= {"bias": "*bf16", "out": "*bf16"}
    signature |= dict.fromkeys(
        ["m", "n", "x_row", "x_step", "w_row", "w_step", "has_w_scales"], "i32"
    )
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    for fast in (False, True):
        constants = {"K": 1000, "TILE_M": 64, "TILE_N": 32, "TILE_K": 128, "BAND": 8}
        constants |= {"SCALING": "tensor", "FAST": fast, "BIAS": False}
        types = signature | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(portable.fp8_gemm_portable, types, constants)
        ptx = triton.compile(source, target).asm["ptx"]
        # Whether Triton has an FP8 path for a GB10 depends on its version.
        is_widened = "f32.f16.f16" in ptx
        assert portable.multiplies_in_fp8(ptx) != is_widened
        assert architecture == 121 or not is_widened
        assert not portable.multiplies_in_fp8(ptx.replace("e4m3", "f16").replace("f8f6f4", "f16"))
        assert bool(re.search(r"(add|fma)\S*\.f32", ptx)) != fast


INTERPRETED = """
import torch
from runner.kernels.fp8.portable import Kernel
from runner.kernels.fp8.recipe import Recipe, Scaling
from workloads.fp8_gemm.operands import product, random_scales

torch.manual_seed(0)
recipes = [Recipe(), Recipe(Scaling.ROW, True, True), Recipe(Scaling.BLOCK, bias=True)]
for m, n, k in (1, 1, 1), (40, 140, 200):
    x8, w8 = (torch.randint(-1, 2, (rows, k)).to(torch.float8_e4m3fn) for rows in (m, n))
    for recipe in recipes:
        like = random_scales(recipe.scaling, (m, n, k), x8.device)
        scales = [torch.randint(1, 3, scales.shape).float() for scales in like]
        bias = torch.randint(-3, 3, (n,)).bfloat16() * recipe.bias
        kernel = Kernel(recipe, n, k, 16, 32, 64, 2, 4)
        out = kernel(x8, w8, *scales, bias=bias if recipe.bias else None)
        assert torch.equal(out.float(), product(recipe.scaling, x8, w8, *scales) + bias), recipe
"""


def test_the_portable_kernel_is_exact_in_tritons_interpreter():
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", INTERPRETED], env=environment, check=True)


@pytest.mark.parametrize(
    ("major", "shared", "shape", "forced", "path"),
    [
        (9, 232448, (4096, 4096, 4096), False, "hopper"),
        (9, 232448, (4096, 4096, 4096), True, "portable"),
        (9, 232448, (64, 64, 72), False, "portable"),
        (9, 232448, (64, 68, 64), False, "portable"),
        (8, 101376, (4096, 4096, 4096), False, "portable"),
        (12, 101376, (1, 4096, 4096), False, "portable"),
    ],
)
def test_the_path_follows_the_card_and_the_shape(monkeypatch, major, shared, shape, forced, path):
    card = SimpleNamespace(
        major=major, multi_processor_count=128, shared_memory_per_block_optin=shared
    )
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    kernels = tuning.ranked(shape, torch.device("cuda"), Recipe(fast=True), portable=forced)
    assert {kernel.label.split()[0] for kernel in kernels} == {path}
    assert all(kernel.variant.shared_bytes <= shared for kernel in kernels)


def test_a_launch_at_new_addresses_encodes_no_tensor_map(monkeypatch):
    real, encoded, launched = driver.bindings(), [], []

    def replace_address(tensor_map, address):
        assert tensor_map.getPtr() % 128 == 0
        ctypes.c_uint64.from_address(tensor_map.getPtr()).value = address
        return (0,)

    def encode(dtype, rank, address, sizes, *rest):
        encoded.append(address)
        tensor_map = real.CUtensorMap()
        ctypes.memmove(tensor_map.getPtr(), struct.pack("3Q104x", address, *map(int, sizes)), 128)
        return 0, tensor_map

    def launch(config, function, pointers, extra):
        argument = ctypes.string_at(ctypes.c_void_p.from_address(pointers).value, 512)
        fields = struct.unpack(3 * "3Q104x" + "64xQIIQIIQ24x", argument)
        launched.append((int(config.hStream), fields))
        return (0,)

    monkeypatch.setattr(real, "cuTensorMapEncodeTiled", encode)
    monkeypatch.setattr(real, "cuTensorMapReplaceAddress", replace_address)
    monkeypatch.setattr(real, "cuLaunchKernelEx", launch)
    monkeypatch.setattr(driver, "ensure_context", lambda device: None)
    monkeypatch.setattr(driver, "current_stream", lambda device: 7)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: None, raising=False)
    monkeypatch.setattr(kernel, "_loaded", lambda *_: (None, 0))
    plan = Plan(Tiling(Recipe(), 64, 32), 5, 32, 48, 132)
    launcher = kernel.Launcher(plan, torch.device("cpu"), (1, 2, 3, 4))
    calls = [list(torch.empty(5, 16)) for _ in range(3)]
    for call in calls:
        call.append(launcher(*call))
    addresses = [[tensor.data_ptr() for tensor in call] for call in calls]
    assert encoded == [addresses[0][i] for i in (0, 1, 5)]
    assert launched == [
        (7, (x, 48, 5, w, 48, 32, out, 32, 5, x_scales, 1, 2, w_scales, 3, 4, bias))
        for x, w, x_scales, w_scales, bias, out in addresses
    ]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"?" + b[1:]])
def test_a_damaged_cache_entry_is_made_anew(tmp_path, damage):
    assert cached("key", ".x", lambda: b"first") == b"first"
    assert cached("key", ".x", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", ".x", lambda: b"third") == b"third"
