"""Our NVFP4 packer beside comfy-kitchen's CUDA packer and a plain copy.

`--variants` instead times our kernels alone: other widths, types and conventions, and the scale.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch

import runner
from benchmarks.targets import print_table, print_target
from workloads.nvfp4_pack.packers import THREADS

LARGE = ["16384x8192", "32768x12288"]
SIZES = ["128x1024", "512x1024", "1024x4096", "4096x4096", "16413x5120", *LARGE]


def run(*overrides: str) -> pd.DataFrame:
    common = ["workload=nvfp4_pack", "device=cuda", "iterations=fixed", "iterations.count=20"]
    with tempfile.TemporaryDirectory() as scratch:
        frame = runner.run([*common, "iterations.warmup=3", f"out={scratch}", *overrides])
    for row in frame[~frame["status"].isin(["ok", "skipped"])].to_dict("records"):
        print(f"{row['size']} {row['impl']}: {row['status']}: {row['reason']}")
    return frame


def figures(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "µs": (rows["median_s"] * 1e6).map("{:.1f}".format),
            "GB/s": rows["rate"].map("{:.0f}".format),
            "of copy": rows["copy_pct"].map("{:.1f}%".format),
            "bytes differing": (rows["code_diffs"] + rows["scale_diffs"]).map("{:.0f}".format),
        }
    )


def against_comfy_kitchen() -> bool:
    frame = run(f"sizes=[{','.join(SIZES)}]")
    print(frame["device_name"][0], "torch", torch.__version__)
    ok = frame[frame["status"] == "ok"].set_index("size")
    ours, comfy, eager = (
        ok[ok["impl"] == name].reindex(SIZES) for name in ("ours", "comfy_kitchen", "reference")
    )
    if comfy["median_s"].isna().all():
        print("comfy-kitchen's CUDA packer didn't run: pip install '.[nvfp4-rivals]'")
    speedup = comfy["median_s"] / ours["median_s"]
    table = figures(ours)
    table["comfy-kitchen µs"] = figures(comfy)["µs"]
    table["× comfy-kitchen"] = speedup.map("{:.2f}".format)
    table["× reference"] = (eager["median_s"] / ours["median_s"]).map("{:.0f}".format)
    print_table(["size", *table], table.itertuples())

    # A row that is missing is NaN, and meets no target.
    share = ours["copy_pct"][LARGE].min(skipna=False)
    large, least = speedup[LARGE].min(skipna=False), speedup.min(skipna=False)
    differing = (ours["code_diffs"] + ours["scale_diffs"]).sum(skipna=False)
    where = " and ".join(LARGE)
    return all(
        [
            print_target(share >= 85, f"85% of copy at {where}", f"at least {share:.1f}%"),
            print_target(large >= 2.5, f"2.5× comfy-kitchen at {where}", f"at least {large:.2f}×"),
            print_target(least >= 1, "never slower than comfy-kitchen", f"at least {least:.2f}×"),
            print_target(differing == 0, "the reference's bytes", f"{differing:.0f} differ"),
        ]
    )


def variants() -> None:
    from runner.kernels.nvfp4 import kernel

    x = torch.randn(16384, 8192, device="cuda")
    bf16, fp16, scale = x.bfloat16(), x.half(), kernel.tensor_scale(x)
    written = sum(part.nbytes for part in kernel.pack(bf16, scale))
    calls: dict[str, tuple[Callable[[], object], int]] = {
        "plain copy of the fp32 input": (partial(torch.empty_like(x).copy_, x), 2 * x.nbytes),
        **{
            f"{n} threads": (partial(kernel.pack, bf16, scale, threads=n), bf16.nbytes + written)
            for n in THREADS
        },
        "fp16": (partial(kernel.pack, fp16, scale), fp16.nbytes + written),
        "fp32": (partial(kernel.pack, x, scale), x.nbytes + written),
        "`torchao`": (partial(kernel.pack, bf16, scale, "torchao"), bf16.nbytes + written),
        "the tensor scale alone": (partial(kernel.tensor_scale, bf16), bf16.nbytes),
        "the tensor scale, then packing": (
            lambda: kernel.pack(bf16, kernel.tensor_scale(bf16)),
            2 * bf16.nbytes + written,
        ),
    }
    rows = []
    for name, (call, touched) in calls.items():
        seconds = runner.measure(call, iterations="fixed").median_s
        rows.append([name, f"{seconds * 1e6:.1f}", f"{touched / seconds / 1e9:.0f}"])
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    print_table(["at 16384x8192", "µs", "GB/s"], rows)


if __name__ == "__main__":
    if "--variants" in sys.argv[1:]:
        variants()
    else:
        sys.exit(not against_comfy_kitchen())
