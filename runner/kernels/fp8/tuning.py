"""Chooses our kernel for a shape: a short list by rule, then the fastest of those by the clock."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from runner.kernels.cache import look_up, store
from runner.kernels.fp8.hopper import kernel as hopper
from runner.kernels.fp8.hopper.cost import plans
from runner.kernels.fp8.hopper.plan import supports
from runner.kernels.fp8.hopper.tiling import tilings
from runner.kernels.fp8.recipe import Launch, Recipe

SHORT_LIST = 6
#: How `tune`'s caller times a kernel. Reword it when that changes, so that old choices lapse.
METHOD = "bursts or a settled load; cold is a cache with no dirty lines"
#: An edit to any of these may change which kernel is the fastest.
SOURCES = [
    hopper.SOURCE,
    *hopper.HEADERS,
    *(
        Path(__file__).parent / name
        for name in ("hopper/tiling.py", "hopper/plan.py", "hopper/kernel.py")
    ),
    Path(__file__).with_name("portable.py"),
]
#: The best kernels for these M are compiled at a weight's first call, and then serve any M. With
#: fewer than sixteen per doubling, some ragged M find no tile that divides them well.
_TYPICAL_ROWS = (
    *range(16, 128, 16),
    *(rows * 2**doublings for doublings in range(6) for rows in range(128, 256, 8)),
    *(8192, 2**20),
)
#: What `fp8_gemm` has prepared, by the form of its arguments.
READY: dict[Hashable, Launch] = {}


class Gemm(Protocol):
    #: The kernel's name in a profile.
    name: str

    @property
    def label(self) -> str:
        """Tells a shape's candidates apart."""

    @property
    def variant(self) -> Hashable:
        """What is compiled. It serves any M."""

    def build(self) -> object:
        """Compile what can be compiled on any thread."""

    def load(self, device: int) -> object:
        """Do the rest of what a first call would do."""

    def upcasts(self) -> bool:
        """Whether it multiplies in a wider type than FP8 on the current card."""

    def prepare(self, x_scales: Tensor, w_scales: Tensor | None) -> Launch:
        """For contiguous operands, with scales of these strides and on this device."""

    def __call__(
        self,
        x8: Tensor,
        w8: Tensor,
        x_scales: Tensor,
        w_scales: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor: ...


def ranked(
    shape: tuple[int, ...],
    device: torch.device,
    recipe: Recipe,
    *,
    portable: bool = False,
    among: Iterable[Any] = (),
    count: int | None = SHORT_LIST,
) -> Sequence[Gemm]:
    """The likely fastest kernels first, of all variants or of those in `among`."""
    (m, n, k), card = shape, torch.cuda.get_device_properties(device)
    sms = card.multi_processor_count
    if not portable and card.major == 9 and supports(n, k):
        every = plans(among or tilings(recipe), m, n, k, sms)
        return [hopper.Kernel(plan) for plan in every[:count]]

    from runner.kernels.fp8.portable import fitting, preferred  # Triton is slow to load.

    limit = card.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return preferred(among or fitting(recipe, n, k, limit), m, sms)[: count and min(count, 3)]


def tune(
    shape: tuple[int, ...],
    device: torch.device,
    recipe: Recipe,
    fastest: Callable[[Sequence[Gemm]], Gemm],
    *,
    timing: str = "cold",
    portable: bool = False,
) -> Gemm:
    """What `fastest` picks from the short list. That is asked once per card, and kept on disk."""
    kernels = _short_list(shape, device, recipe, timing, portable)
    key, rows = _key(shape[1:], device, recipe, timing, portable), str(shape[0])
    label = _choices(key).get(rows)
    if known := [kernel for kernel in kernels if kernel.label == label]:
        return known[0]
    _build(kernels)
    winner = fastest(kernels) if len(kernels) > 1 else kernels[0]
    store(key, ".tuned", json.dumps(_choices(key) | {rows: winner.label}).encode())
    forget()
    return winner


def _short_list(
    shape: tuple[int, ...], device: torch.device, recipe: Recipe, timing: str, portable: bool
) -> Sequence[Gemm]:
    """The cost model is for bursts from a cold cache, so other timings amend its list."""
    kernels = ranked(shape, device, recipe, portable=portable)
    if timing == "cold" or not isinstance(kernels[0], hopper.Kernel):
        return kernels
    if timing == "sustained":
        # Sharing loads saves energy, which under the power cap is speed.
        sharing = [tiling for tiling in tilings(recipe) if tiling.cluster > tiling.split]
        frugal = ranked(shape, device, recipe, among=sharing, count=2)
        kernels = list(dict.fromkeys([*kernels, *frugal]))
    # Each half of L2 keeps its own copy of what both read, so not all of it is to be had.
    fits = shape[1] * shape[2] <= 0.6 * torch.cuda.get_device_properties(device).L2_cache_size
    # No race can decide this: a kernel that streams w would find it where its rival left it.
    every = (kernel.plan for kernel in kernels if isinstance(kernel, hopper.Kernel))
    return [hopper.Kernel(replace(plan, reuses_w=fits and plan.streams_w)) for plan in every]


def forget() -> None:
    """Makes `chosen` read the choices on disk again."""
    _prepared.cache_clear()
    READY.clear()


def chosen(shape: tuple[int, int, int], device: int, recipe: Recipe) -> Gemm:
    """What `tune` found for a cold cache, or else the likely fastest. A new M compiles nothing."""
    loaded = _prepared(shape[1:], device, recipe)
    if shape[0] in loaded:
        return loaded[shape[0]]
    variants = dict.fromkeys(kernel.variant for kernel in loaded.values())
    return ranked(shape, torch.device("cuda", device), recipe, among=variants, count=1)[0]


@cache
def _prepared(weight: tuple[int, int], index: int, recipe: Recipe) -> dict[int, Gemm]:
    """Loaded kernels by M: for the typical ones, and for those that were tuned."""
    device = torch.device("cuda", index)
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < (8, 9):
        raise ValueError(f"fp8_gemm needs sm_89 or newer; {device} is sm_{major}{minor}")
    tuned = _choices(_key(weight, device, recipe, "cold", portable=False))
    kernels = {}
    for m in (*_TYPICAL_ROWS, *map(int, tuned)):
        best = ranked((m, *weight), device, recipe)
        kernels[m] = next((kernel for kernel in best if kernel.label == tuned.get(str(m))), best[0])
    _build(kernels.values())
    for kernel in kernels.values():
        kernel.load(index)
    return kernels


def _build(kernels: Iterable[Gemm]) -> None:
    distinct = {kernel.variant: kernel for kernel in kernels}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda kernel: kernel.build(), distinct.values()))


def _key(
    weight: tuple[int, ...], device: torch.device, recipe: Recipe, timing: str, portable: bool
) -> object:
    """A bias costs too little to change the choice."""
    sources = [hashlib.sha256(file.read_bytes()).hexdigest() for file in SOURCES]
    product = tuple(weight), recipe.scaling.value, recipe.fast
    return METHOD, timing, sources, torch.cuda.get_device_name(device), product, portable


def _choices(key: object) -> dict[str, str]:
    """The winner's label by M."""
    return json.loads(look_up(key, ".tuned") or "{}")
