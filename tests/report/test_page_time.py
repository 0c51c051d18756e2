"""Where the time goes."""

import json
from statistics import fmean

import pytest

from runner.report.page.breakdown import kind_of
from tests.report.browsing import CPU, H100, Table, press


def test_stages_are_shares_of_a_call_and_leave_out_the_set_up(report):
    (results,) = CPU.glob("diffusion/*/results.jsonl")
    row = json.loads(results.read_text().splitlines()[1])
    lines = [line for line in Table(report(results), "Stages").lines if line["impl"] == row["impl"]]
    assert {line["stage"]: line["in a call"] for line in lines} == {
        "step": "3",
        "denoise": "1",
        "vae": "1",
    }
    assert lines[1]["share"] == f"{fmean(row['stages_s']['denoise']) / fmean(row['samples_s']):.0%}"


def test_kernels_are_whole_searchable_and_reached_from_their_row(report, saved_job):
    long_name = "void elementwise_kernel<" + "at::native::Nested<float>, " * 40 + "the_end>"
    rows = [{"size": str(n), "kernels": {f"gemm_{n}": 1}} for n in range(100)]
    times = {"kernel_times_s": {long_name: 2e-6, "gemm_last": 6e-6}}
    rows.insert(0, {"size": "999", "kernels": {long_name: 3, "gemm_last": 1}} | times)
    body = report(saved_job("job", *rows))
    assert Table(body, "Kinds of kernel").column("kinds") == ["matmul 75%, elementwise 25%"]
    kernels = Table(body, "Kernels")
    kernels.filter("kernel", "gemm_99, the_end", leaves="2 of 102")
    assert kernels.column("size") == ["999", "99"]
    for piece in (long_name, "kernel<at::native::Nested<float>, at::nat"):
        press(kernels.node, "Clear filters")
        kernels.filter("kernel", piece, leaves="1 of 102")
    press(kernels.node, "Clear filters")
    kernels.filter("kernel", "gemm_9", leaves="11 of 102")
    own = Table(Table(body, "w").open(0), "Kernels")
    assert own.column("launches") == ["1", "3"]
    assert own.column("share") == ["75%", "25%"]
    press(own.node, "Show whole name")
    for part in (
        own.node.get_by_text(long_name),
        own.node.locator(".tabulator-cell", has_text=long_name),
    ):
        assert part.evaluate("(node) => node.scrollHeight <= node.clientHeight")


def test_a_real_runs_counters_show_that_decoding_waits_for_memory(report):
    lines = Table(report(H100 / "counters"), "Counters").lines
    names = ("impl", "tensor cores", "memory", "occupancy", "registers", "spills")
    assert [[line[name] for name in names] for line in lines] == [
        ["cublas", "4.4%", "80%", "14%", "168", "0 B"],
        ["ours", "4.5%", "82%", "7.8%", "42", "0 B"],
    ]
    assert lines[1]["kernel"] == "fp8_gemm_hopper"


def test_on_a_phone_a_size_wraps_between_its_numbers(report):
    table = Table(report(H100 / "counters", width=390), "Counters")
    assert table.column("row")[1] == "counters 16x28672x4096 ours"
    line_counts = """(part) => [...part.childNodes].filter((node) => node.data).map((node) => {
      const range = new Range();
      range.selectNode(node);
      return range.getClientRects().length;
    })"""
    size = table.node.locator(".part", has_text="16x28672x4096").first
    assert size.evaluate(line_counts) == [1, 1, 1]


def test_counters_are_shown_with_their_kernel(report, saved_job):
    counters = {"counted_kernel": "tiled", "tensor_pct": 81.2, "dram_pct": 9.5, "registers": 168.0}
    body = report(saved_job("job", {"metrics": counters | {"spill_bytes": 2048.0}}, {"impl": "b"}))
    (line,) = Table(body, "Counters").lines
    shown = [line[name] for name in ("kernel", "tensor cores", "memory", "registers", "spills")]
    assert shown == ["tiled", "81%", "9.5%", "168", "2.00 KiB"]


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("nvjet_sm90_qqtst_48x64_128x15_4x2_h_bz_algo2_TNN", "matmul"),
        ("aten::_scaled_mm", "matmul"),
        ("aten::linear", "matmul"),
        ("aten::upsample_bilinear2d", "other"),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16", "attention"),
        ("sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32", "convolution"),
        ("triton_poi_fused__scaled_mm_attention_3", "elementwise"),
        ("void at::native::vectorized_layer_norm_kernel<float>", "reduction"),
        ("nvfp4_pack", "quantize"),
        ("qwen_activate", "elementwise"),
        ("qwen_rotate", "elementwise"),
        ("fp4_gemm", "matmul"),
        ("Memcpy DtoD (Device -> Device)", "copy"),
        ("my_kernel", "other"),
    ],
)
def test_kinds_of_kernel(kernel, kind):
    assert kind_of(kernel) == kind
