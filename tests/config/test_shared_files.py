from dataclasses import asdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner import BadInput
from runner.config import catalog
from runner.config.config_files import saved_text

CLEAN = "workload: fp8_gemm\nsizes: [512, 1024]\nprecision: fp8_fast\nseed: 3\n"


@pytest.fixture
def read(jobs, tmp_path):
    def read_file(content, *arguments, name="team.yaml"):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return jobs("--from", file, *arguments)

    return read_file


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("\n", "\r\n"),
        "# notes, café\n---\n" + CLEAN.replace("\n", "  # why\n") + "...\n",
        CLEAN.replace("fp8", "FP8"),
        CLEAN.replace("512", '"512"').replace("3", "'3'"),
        CLEAN.replace("[512, 1024]", "512, 1024"),
        CLEAN.replace("[512, 1024]", "\n  - 512 x 512 x 512\n  - [1024, 1024, 1_024]"),
        CLEAN.replace("[512, 1024]", "range(512, 1025, 512)"),
        CLEAN.replace("workload: fp8_gemm", "workload:\n  name: fp8_gemm"),
        "x-sizes: &small [512, 1024]\n" + CLEAN.replace("[512, 1024]", "*small"),
        "x-base: &base {seed: 3, precision: fp8}\n<<: *base\n" + CLEAN.replace("seed: 3\n", ""),
        "# @package _global_\ndefaults:\n  - override /precision: fp8_fast\n  - _self_\n"
        + CLEAN.replace("precision: fp8_fast\n", ""),
    ],
)
def test_a_file_as_people_save_it_equals_the_command_line(read, jobs, content):
    expected = jobs("sizes=[512,1024]", "precision=fp8_fast", "seed=3")
    assert read(content, name="café = 1/my run.yml") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nsizes:\n\t- 512\n", ":3: Indented with a tab"),
        ("seed: 1\nsizes: 8\nseed: 2\n", ":3: Duplicate key 'seed', first on line 1"),
        ("timeout: 9\niterations.seconds: 1\niterations: {seconds: 2}\n", ":3: .* also set at"),
        ("seed: 1\nsizs: 512\n", ":2: Unknown key 'sizs'. Did you mean 'sizes'"),
        ("workload:\n  impl: {}\n", ":2: Unknown key 'workload.impl'"),
        ("seed: 1\nsizes: [0512]\n", ":2: 0512 is ambiguous"),
        ("seed: 1\nsizes: 1,024\n", ":2: Size '024' is ambiguous"),
        ("seed: 1\nsizes: [512, -3]\n", ":2: Size -3"),
        ("seed: 1\nworkload: gem\n", ":2: Unknown workload"),
        ("seed: 1\nprecision: bf16\n", ":2: fp8_gemm has no precision"),
        ("seed: 1\nprecision: [fp8, fp8_fast]\n", ":2: .*'sweep:'"),
        ("seed: 1\nsizes:\n", ":2: 'sizes' has no value"),
        ("sizes: 8\nseed: many\n", ":2: seed"),
        ("seed: 1\nsizes: [512\n", ":3: Not valid YAML"),
        ("seed: 1\n---\nseed: 2\n", ":2: A second document"),
        ("seed: !!python/object/apply:os.getpid []\n", ":1: Tags"),
        ("seed: 1\nsizes: &a [*a]\n", ":2: The alias"),
        ("seed: 1\nsweep:\n  sed: [1, 2]\n", ":3: Unknown key 'sed'"),
        ("seed: 1\nsweep:\n  seed: [1, 2]\n", ":3: 'seed' is also set"),
        ("seed: 1\nformat: 99\n", ":2: Saved in format 99"),
        (b"seed: 1\n# caf\xe9\n", ":2: Not UTF-8"),
        ("", ":1: Expected keys"),
        ("- 512\n", ":1: Expected keys"),
    ],
)
def test_what_is_unclear_is_refused_with_file_and_line(read, content, message):
    with pytest.raises(BadInput, match=f"team.yaml{message}"):
        read(content)


def test_overrides_and_sweeps_go_on_top(read):
    content = "sizes: 8\niterations: {policy: fixed, count: 3}\nsweep:\n  seed: 1, 2\n"
    found = read(content, "precision=fp8,fp8_fast", "-m")
    assert [(job.config.seed, job.config.precision) for job in found] == [
        *((1, "fp8"), (1, "fp8_fast"), (2, "fp8"), (2, "fp8_fast"))
    ]
    assert (found[0].config.iterations.get("count"), found[0].config.iterations.get("warmup")) == (
        3,
        10,
    )
    (job,) = read(content, "seed=5", "iterations=quick", "sizes=rect")
    assert (job.config.seed, job.config.iterations.get("count")) == (5, None)
    assert len(job.config.sizes.shapes) == 3


def test_relative_paths_start_beside_the_file(read, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/kernels.py").touch()
    content = "workload:\n  impls: {a: sub/k.py:f, b: 'kernels:f', c: 'torch:mm'}\n"
    (job,) = read(content, "--trust", "+workload.impls.d=k.py:f", name="shared/team.yaml")
    assert job.config.workload["impls"] == {
        "a": f"{tmp_path}/shared/sub/k.py:f",
        "b": f"{tmp_path}/shared/kernels.py:f",
        "c": "torch:mm",
        "d": f"{tmp_path}/k.py:f",
    }


NEEDS_TRUST = [
    "workload: {_target_: mine.py:Mine}",
    "workload: {impls: {mine: 'mine:f'}}",
    "workload.impls.mine: mine:f",
    "workload: {name: diffusion, save: notes.safetensors}",
    "workload: {name: kernelbench, problem: p.py}",
    "workload: {name: definition, path: d}",
    "env: {LD_PRELOAD: x.so, A: 1}",
    "workload: {name: dit_engine, plugins: [libmine.so]}",
    "seed: ${oc.env:SEED,1}",
    "sizes: ['${oc.env:SIZE,8}']",
    "hydra: {searchpath: ['file://.']}",
    "defaults: [{override hydra/launcher: basic}]",
    "sweep: {workload.impls.mine: ['mine:f']}",
    "sweep: {workload: [{impls: {mine: 'mine:f'}}]}",
    "format: 1\nworkload: {_target_: a.B}\nsizes: 8\niterations: {policy: sustained, seconds: 1}",
]


@pytest.mark.parametrize("content", NEEDS_TRUST)
def test_a_file_is_data_until_it_is_trusted(read, content):
    with pytest.raises(BadInput, match="Add --trust"):
        read(content)
    assert read(content, "--trust")


@pytest.mark.parametrize(
    "content",
    ["out: elsewhere", "hydra: {run: {dir: x}}", "hydra.sweep.dir: x", "sweep: {out: [a]}"],
)
def test_a_file_never_chooses_where_output_goes(read, content):
    with pytest.raises(BadInput, match=r"where output goes|can't be swept"):
        read(content, "--trust")


def alias_bomb():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["x-0: &a0 [1]", *levels])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# " + "x" * 2**20, "Over 1 MiB"),
        ("sizes: " + "[" * 500_000, "20 levels|nesting depth"),
        ("sizes: " + "[" * 30 + "]" * 30, "20 levels"),
        ("x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)), "20 lev"),
        (alias_bomb(), "120,000 values"),
        ("x-a: &a " + "y" * 500_000 + "\nsizes: [" + "*a," * 50_000 + "]", "120,000 values"),
        ("a." * 400 + "b: 1", "20 levels"),
        ("sweep:\n  seed: range(1000)\n  sizes: range(1, 1000)\n", "100,000 cases"),
        ("sweep:\n  seed: range(99999)\n  timeout: range(1, 99999)\n", "100,000 cases"),
        ("sweep:\n" + "".join(f"  k{n}: range(99999)\n" for n in range(999)), "100,000 cases"),
        ("sizes: range(1, 1000)\nsweep:\n  seed: range(1000)\n", "100,000 cases"),
        ("sweep:\n  sizes: [llm, rect]\n  seed: range(20000)\n", "100,000 cases"),
        ("sizes: range(1, 99999999999999999999999)\n", "100,000 cases"),
        ("sizes: " + "1, " * 200_000 + "1", "100,000 cases"),
    ],
    ids=lambda value: value[:12],
)
def test_a_costly_file_is_refused_before_any_job_is_made(read, content, message, monkeypatch):
    monkeypatch.setattr("runner.config.layering.validate", None)
    with pytest.raises(BadInput, match=message):
        read(content)


def test_parsing_stops_at_the_limit(read):
    # Had the parser gone on, it would name the wrong bracket.
    with pytest.raises(BadInput, match="120,000 values"):
        read("sizes: [" + "1," * 400_000 + "}")


def test_a_saved_config_owes_nothing_to_conf(read, jobs, monkeypatch):
    (job,) = jobs(
        "workload=peak", "iterations=fixed", "iterations.count=3", "workload.copy_bytes=9"
    )
    monkeypatch.setattr(catalog.Catalog, "compose", None)
    assert read(saved_text(job.config)) == [job]


def test_a_group_on_the_command_line_replaces_the_saved_section(read, jobs):
    (saved,) = jobs("workload=peak", "precision=fp8", "iterations=fixed", "seed=4")
    (job,) = read(saved_text(saved.config), "workload=gemm", "iterations=quick")
    assert "copy_bytes" not in job.config.workload
    assert (job.config.iterations.get("policy"), job.config.iterations.get("count")) == (
        "quick",
        None,
    )
    assert (job.config.seed, job.config.precision) == (4, "fp8")
    assert job.config.sizes == saved.config.sizes


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text().filter(lambda text: text != "???")
    | st.sampled_from(["0512", "1e3", "${oc.env:HOME}", r"\${a}", "~", "NULL", "yes", "<<"])
)
def test_any_text_survives_saving(read, jobs, text):
    (job,) = jobs("workload=memory_copy")
    job.config.workload["prompt"] = text
    assert asdict(read(saved_text(job.config))[0].config) == asdict(job.config)


def test_the_order_of_keys_does_not_matter(read):
    (job,) = read("sizes:\n  cpu_shapes: [64]\n  shapes: [512]\n")
    assert job.config.shapes_on("cpu") == [(64, 64, 64)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(": ", ":\xa0", 1), "team.yaml:1: Holds a non-breaking space"),
        (CLEAN.replace("precision: ", "precision:\xa0"), "team.yaml:3: Holds a non-breaking"),
        (f"```yaml\n{CLEAN}```\n", "team.yaml:1: This is a Markdown fence"),
    ],
)
def test_what_pasting_brings_along_is_named(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_a_files_keys_are_kept_or_their_loss_is_noted(read, capsys):
    content = "workload: gemm\nworkload.impls.mine: torch:mm\nsweep:\n  iterations.seconds: 1, 2\n"
    kept = read(content, "--trust", "workload=gemm")
    assert [list(job.config.workload["impls"]) for job in kept] == [["mine"]] * 2
    assert capsys.readouterr().err == ""
    (job,) = read(content, "--trust", "workload=peak", "iterations=quick")
    assert (job.config.workload["impls"], job.swept) == ({}, {})
    notes = capsys.readouterr().err
    assert "team.yaml:2: workload.impls.mine doesn't apply" in notes
    assert "team.yaml:4: iterations.seconds doesn't apply" in notes


def test_both_spellings_of_the_shapes_are_one_key(read):
    assert len(read("sweep:\n  sizes.shapes: [64, 128]\n", "sizes=32")) == 1
    assert len(read("sweep:\n  sizes: [64, 128]\n", "sizes.shapes=32")) == 1
    with pytest.raises(BadInput, match="also set at"):
        read("sizes: 64\nsizes.shapes: 32\n")


@pytest.mark.parametrize(
    ("impls", "expected"),
    [
        ("{<<: *a, z: m:z}", "c=m:a b=m:a z=m:z"),
        ("{z: m:z, <<: *a, b: m:own}", "z=m:z c=m:a b=m:own"),
        ("{<<: [*a, *b]}", "c=m:a b=m:a d=m:b"),
        ("{<<: *a,\t<<: *b}", "c=m:a b=m:a d=m:b"),
    ],
)
def test_merges_keep_the_files_order_and_the_first_wins(read, impls, expected):
    anchors = "x-0: &a {}\nx-a: &a {c: m:a, b: m:a}\nx-b: &b {b: m:b, d: m:b}\n"
    (job,) = read(f"{anchors}workload.impls:\t{impls}\n", "--trust")
    assert " ".join(map("=".join, job.config.workload["impls"].items())) == expected
