"""How long a report of 10,000 rows blocks the browser. Needs chromium, and no GPU."""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from random import Random

from playwright.sync_api import Browser, sync_playwright

from benchmarks.targets import print_table, print_target
from runner.report.page.html import render_report
from runner.store.read import ignore, read_environment, read_job
from runner.store.records import Plan
from runner.store.write import appending_rows, write_job

JOB = next((Path(__file__).parents[1] / "tests/fixtures/format-1").glob("*fp8_gemm*/0"))
IMPLS = ["cublas", *(f"rival{number}" for number in range(4))]
SORT = """async (table) => {
  const start = performance.now();
  [...table.querySelectorAll(".tabulator-col-title")].find((t) => t.textContent == "time").click();
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - start) / 1000;
}"""


def write_run(job: Path, rows: int) -> Path:
    """A real row, at many sizes and under several names."""
    real, random = read_job(JOB, ignore).rows[0], Random(job.name)
    write_job(job, "format: 1\n", Plan(), read_environment(JOB))
    with appending_rows(job) as append:
        for size in range(1, rows // len(IMPLS) + 1):
            factors = {impl: size * random.uniform(1, 1.1) for impl in IMPLS}
            shaped = replace(real, size=f"{512 * size}x512x512", flops=size * (real.flops or 0))
            append(
                [
                    replace(shaped, impl=impl, samples_s=[factor * each for each in real.samples_s])
                    for impl, factor in factors.items()
                ]
            )
    return job


def costs(browser: Browser, folder: Path, rows: int) -> list[float]:
    """Seconds to write, to open, to draw the table and to sort it, for a before and an after."""
    runs = [write_run(folder / name, rows // 2) for name in ("before", "after")]
    page, file, marks = browser.new_page(), folder / "report.html", [time.perf_counter()]
    file.write_text(render_report(runs, print), "utf-8")
    marks.append(time.perf_counter())
    page.goto(file.as_uri())
    page.locator("#changes .tabulator-row").first.wait_for()
    marks.append(time.perf_counter())
    table = page.locator("#fastest .table").first
    table.evaluate("(table) => table.scrollIntoView()")
    table.locator(".tabulator-row").first.wait_for()
    marks.append(time.perf_counter())
    sort_s = max(table.evaluate(SORT) for _ in range(2))
    page.close()
    print(f"{rows:,} rows: {file.stat().st_size / 2**20:.1f} MiB")
    return [*(end - start for start, end in pairwise(marks)), sort_s]


def main(folder: Path) -> bool:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        costs(browser, folder / "warm-up", 100)
        few, many = (costs(browser, folder / str(rows), rows) for rows in (100, 10_000))
    lines = [[rows, *(f"{s:.2f} s" for s in each)] for rows, each in ((100, few), ("10,000", many))]
    print_table(["rows", "write", "open", "scroll to the table", "sort"], lines)
    ratio, share = many[1] / few[1], many[3] / few[1]
    opens = print_target(ratio <= 3, "opens in 3× the time of a small report", f"{ratio:.1f}×")
    sorts = print_target(share <= 0.5, "sorts in half the time that one opens in", f"{share:.2f}×")
    return opens and sorts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
