"""Our NVFP4 packer beside comfy-kitchen's CUDA packer and a plain copy.

`--variants` adds other launch widths, input types and conventions, and the tensor scale.
"""

from __future__ import annotations

import sys
import tempfile

import pandas as pd
import torch

import runner
from benchmarks.verdicts import print_table, print_target

LARGE = ["16384x8192", "32768x12288"]
SIZES = ["128x1024", "512x1024", "1024x4096", "4096x4096", "16413x5120", *LARGE]
VARIANTS = [
    "workload.threads=[64,128,256,512]",
    "precision=fp16",
    "precision=fp32",
    "workload.convention=torchao",
    "workload.include_scale=true",
]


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
    ours, rival, eager = (
        ok[ok["impl"] == name].reindex(SIZES) for name in ("ours", "comfy_kitchen", "reference")
    )
    if rival["median_s"].isna().all():
        print("comfy-kitchen's CUDA packer didn't run: pip install '.[nvfp4-rivals]'")
    speedup = rival["median_s"] / ours["median_s"]
    table = figures(ours)
    table["comfy-kitchen µs"] = figures(rival)["µs"]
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
    frame = pd.concat(
        run(f"sizes={LARGE[0]}", variant).assign(variant=f"`{variant}`") for variant in VARIANTS
    )
    ours = frame[frame["impl"].str.startswith("ours") & (frame["status"] == "ok")]
    table = figures(ours.set_index(["variant", "impl"])).reset_index()
    print_table([f"at {LARGE[0]}", *table.columns[1:]], table.itertuples(index=False))


if __name__ == "__main__":
    met = against_comfy_kitchen()
    if "--variants" in sys.argv[1:]:
        variants()
    sys.exit(not met)
