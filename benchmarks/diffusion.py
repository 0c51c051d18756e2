"""The diffusion workload's speed and size targets, on the full-size built-in model.

python -m benchmarks.diffusion [PART...] [--steps N] [--images N] [--set OVERRIDE]...
"""

from __future__ import annotations

import argparse
import sys
from typing import Any, NamedTuple

import pandas as pd

import runner
from benchmarks.targets import print_table, print_target


class Target(NamedTuple):
    """`column` of the row `over`, divided by that of `under`, is at least `ratio`."""

    column: str
    over: str
    under: str
    ratio: float


class Part(NamedTuple):
    precision: str
    size: int
    rows: tuple[str, ...]
    targets: tuple[Target, ...] = ()


PARTS = {
    "fp8": Part(
        "fp8",
        1024,
        ("bf16_eager", "bf16_accelerated", "fp8_eager", "fp8_accelerated", "fp8_attention8"),
        (
            Target("denoise_s", "bf16_eager", "fp8_accelerated", 2.1),
            Target("denoise_s", "bf16_eager", "fp8_attention8", 2.3),
            Target("denoise_s", "bf16_accelerated", "fp8_accelerated", 1.4),
        ),
    ),
    "nvfp4": Part(
        "nvfp4",
        1024,
        ("bf16_eager", "bf16_accelerated", "nvfp4_eager", "nvfp4_accelerated"),
        (
            Target("weight_bytes", "bf16_eager", "nvfp4_eager", 2.5),
            Target("denoise_s", "bf16_accelerated", "nvfp4_accelerated", 0.926),
        ),
    ),
    "fp8-2048": Part("fp8", 2048, ("bf16_eager", "fp8_accelerated", "fp8_attention8")),
}
#: Heading, column, factor and format.
COLUMNS = [
    ("Images", "samples", 1, ".0f"),
    ("Image, s", "median_s", 1, ".2f"),
    ("Denoise, s", "denoise_s", 1, ".2f"),
    ("Step, ms", "step_s", 1e3, ".1f"),
    ("Quantize, s", "quantize_s", 1, ".1f"),
    ("Weights, GB", "weight_bytes", 1e-9, ".2f"),
    ("Latent error", "error", 1, ".3f"),
    ("PSNR, dB", "psnr_db", 1, ".1f"),
]


def cells(row: dict[Any, Any]) -> list[str]:
    figures = [
        "–" if pd.isna(row.get(column)) else format(row[column] * factor, style)
        for _, column, factor, style in COLUMNS
    ]
    return [f"`{row['impl']}`", row["status"] + (", emulated" if row["emulated"] else ""), *figures]


def report(part: Part, rows: pd.DataFrame) -> bool:
    """Print a part's results. Returns whether every row is ok and every target met."""
    passed = rows[rows["status"] == "ok"].set_index("impl")
    if len(passed):
        first = passed.iloc[0]
        print(
            f"\n{first['model']}, {first['weights']} weights, {first['stages']}, {first['size']}, "
            f"{first['steps']:.0f} steps, guidance {first['guidance']:g}, {first['device_name']}"
        )
    headings = ["Row", "Status", *(heading for heading, *_ in COLUMNS)]
    print_table(headings, map(cells, rows.to_dict("records")))
    failed = rows[rows["status"] != "ok"]
    causes = "; ".join(f"{row.impl}: {row.reason}" for row in failed.itertuples())
    met = [
        print_target(failed.empty, "every row passes its checks and evidence", causes or "all ok")
    ]
    for column, over, under, wanted in part.targets:
        ratio = float("nan")
        if over in passed.index and under in passed.index:
            ratio = passed[column][over] / passed[column][under]
        target = f"{column} of {over} is at least {wanted}× that of {under}"
        met.append(print_target(ratio >= wanted, target, f"{ratio:.2f}×"))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default all"
    )
    parser.add_argument("--steps", type=int, help="in place of the protocol's 40")
    parser.add_argument("--images", type=int, help="timed images, in place of the protocol's")
    parser.add_argument("--set", action="append", default=[], help="any other override")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    protocol = {"steps": arguments.steps, "images": arguments.images}
    extra = [f"workload.{key}={value}" for key, value in protocol.items() if value is not None]
    results = []
    for part in (PARTS[name] for name in arguments.parts or PARTS):
        overrides = [
            "workload=diffusion",
            f"precision={part.precision}",
            f"sizes={part.size}",
            f"workload.only=[{','.join(part.rows)}]",
        ]
        results.append(report(part, runner.run([*overrides, *extra, *arguments.set])))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
