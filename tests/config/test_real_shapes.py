"""Sizes from CSV files, presets in lists, grids and models, and totals over them."""

import json

import pytest

import runner
from runner import BadInput
from runner.config.config_files import saved_text
from runner.store.records import PlannedCase

CLEAN = "layer,M,N,K,count\nqkv,16,6144,64,24\ngate,16,256,64,24\nup,16,256,64,24\n"
COUNTED = {"16x6144x64": 24, "16x256x64": 48}


def counted(job):
    return dict(zip(job.config.sizes.shapes, job.config.sizes.counts, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", ", ", "|")),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"Linéaires, v2\n\n{CLEAN}".encode("cp1252"),
        CLEAN.upper().replace("\n", "\r\n,,,,\r\n") + "Total,,,,72\r\n",
        CLEAN.replace("6144", '"6,144"').replace("64,", "64.0,"),
        "M,N,K,count,us\n16,6144,64,24,3.5\n16,256,64,48,4\n",
        "count;k;n;m\n24;64;6.144;16\n48;64;256;16\n0;1;1;1\n",
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(jobs, tmp_path, content):
    (tmp_path / "my layers.CSV").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    assert counted(*jobs("sizes=my layers.CSV")) == COUNTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",K,", ",depth,"), "No row names the columns M, N, K"),
        (CLEAN.replace("6144", "6.000"), ":2: N is '6.000', which is ambiguous"),
        (CLEAN.replace("6144", "6,144"), ":2: This row has more cells"),
        (CLEAN.replace("gate,16", "gate,"), ":3: M is ''"),
        (CLEAN.replace("layer", "m"), ":1: Two columns are named M"),
        ("M,N,K\n", "no shapes"),
        (CLEAN + '"b,4,5,6,1\n', ":5: This row is all one cell"),
        (CLEAN + "b;4;5;6;1\n", ":5: This row is all one cell"),
        ("layer,M,N,K,count,\na,16,14,336,64,2\n", ":2: 14,336 may be one number"),
        ("M,N,K,count,us\n64,64,64,2,7\n8,8,8,2,9\n16,14,336,64,2,\n", ":4: 14,336 may be one"),
        ("M,N,K,count,us\n8,8,8,2,7\n8,8,9,2,7\n9,8,8,2\n16,14,336,64,2\n", ":5: 14,336 may be"),
        (CLEAN + "Grand Total:,1,2,3,4\n", ":5: The row 'Grand Total:' looks like a total"),
        (CLEAN + ",48,6656,192,72\n\n", ":5: This row is the sum of those above"),
    ],
)
def test_what_is_unclear_in_one_is_named(jobs, tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(BadInput, match=message):
        jobs("sizes=a.csv")


def test_a_file_lies_beside_its_config_and_is_saved_with_it(jobs, tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/a.csv").write_text(CLEAN)
    (tmp_path / "team/a.yaml").write_text("sizes: [a.csv, 16x256x64]")
    (job,) = jobs("--from", "team/a.yaml")
    (tmp_path / "saved.yaml").write_text(saved_text(job.config))
    assert counted(*jobs("--from", "saved.yaml")) == COUNTED | {"16x256x64": 49}
    assert jobs("--from", "saved.yaml", "sizes=8")[0].config.sizes.counts == []


def test_presets_mix_with_shapes(jobs):
    (job,) = jobs("sizes=[rect,64,8x16x32]")
    assert (job.config.sizes.shapes[2:], job.config.sizes.counts) == (
        ["2048x8192x2048", "64x64x64", "8x16x32"],
        [],
    )


def test_cubes_that_add_up_are_no_total(jobs, tmp_path):
    (tmp_path / "a.csv").write_text("M,N,K\n8,8,8\n16,16,16\n24,24,24\n")
    assert len(jobs("sizes=a.csv")[0].config.sizes.shapes) == 3


def test_a_preset_in_a_list_keeps_all_that_it_holds(jobs, tmp_path):
    def sizes(listed):
        return jobs("--config-dir", "conf", f"sizes={listed}")[0].config.sizes

    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "conf/sizes").mkdir(parents=True)
    presets = {"grid": "[{M: [1, 2], N: 3, K: 4}]", "both": "[grid, a.csv]", "loop": "[loop]"}
    for name, shapes in presets.items():
        (tmp_path / f"conf/sizes/{name}.yaml").write_text(f"shapes: {shapes}")
    assert sizes("[both,8]").shapes == ["1x3x4", "2x3x4", *COUNTED, "8x8x8"]
    assert sizes("[both,8]").counts == [1, 1, 24, 48, 1]
    assert sizes("[square,8,128]").cpu_shapes == [f"{n}x{n}x{n}" for n in (128, 256, 512, 8)]
    assert sizes("[peak,8]").params == sizes("peak").params
    assert sizes("[video_dit]") == sizes("video_dit")
    for listed, message in {"[8,video_dit]": "a job of its own", "[loop]": "lists itself"}.items():
        with pytest.raises(BadInput, match=message):
            sizes(listed)


def test_a_swept_list_of_lengths_says_how_it_is_read(jobs, tmp_path):
    (tmp_path / "a.yaml").write_text("sweep: {sizes: [[8, 16, 32], [1, 2, 3]]}")
    (note,) = jobs("--from", "a.yaml")[0].notes
    assert "one shape 8x16x32. For a job of 3 sizes, write '8, 16, 32' in quotes" in note
    (tmp_path / "a.yaml").write_text("sweep: {sizes: ['8, 16, 32', '1, 2, 3']}")
    job = jobs("--from", "a.yaml")[0]
    assert (job.config.sizes.shapes, job.notes) == (["8x8x8", "16x16x16", "32x32x32"], [])


def test_a_grid_by_axis(jobs, tmp_path):
    (tmp_path / "a.yaml").write_text("sizes: {M: [1, 16], K: [32, 64], n: 8}")
    for arguments in (["--from", "a.yaml"], ["sizes={M:[1,16],N:8,K:[32,64]}"]):
        assert jobs(*arguments)[0].config.sizes.shapes == ["1x8x32", "1x8x64", "16x8x32", "16x8x64"]
    assert jobs("--from", "a.yaml", "sizes.M=2")[0].config.sizes.shapes == ["2x8x32", "2x8x64"]
    with pytest.raises(BadInput, match="has no K"):
        jobs("sizes={M:1,N:2}")
    with pytest.raises(BadInput, match="100,000 cases"):
        jobs("sizes={M:'range(1,999)',N:'range(1,999)',K:1}")


def test_a_missing_or_failed_shape_gives_no_total(saved_job, command):
    impls = ["base", "fails", "lacks", "quick"]
    rows = [{"impl": impl, "size": size} for impl in ("base", "fails", "lacks") for size in "12"]
    rows[3]["status"] = "wrong"
    rows[5:] = [{"impl": "quick", "size": size, "samples_s": [5e-6]} for size in "12"]
    cases = [PlannedCase("fp8", size, "", impls) for size in "12"]
    job = saved_job("job", *rows, cases=cases, counts={"1": 2, "2": 48})
    with pytest.warns(UserWarning, match="unfinished"):
        totals = runner.load(job).groupby("impl")["total_s"].first().dropna()
    assert totals.to_dict() == pytest.approx({"base": 5e-4, "quick": 2.5e-4})
    lines = [line.split() for line in command("summary", job).out.splitlines()]
    assert ["quick", "2", "of", "2", "250", "µs", "2.00×"] in lines


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            {"576x576": 60, "192x576": 60, "1536x576": 60, "576x1536": 30, "49152x576": 1},
        ),
        (
            "openai-community/gpt2",
            {"2304x768": 12, "768x768": 12, "3072x768": 12, "768x3072": 12, "50257x768": 1},
        ),
    ],
)
@pytest.mark.slow
def test_the_shapes_of_a_model(command, jobs, tmp_path, model, expected):
    pytest.importorskip("transformers")
    assert command("shapes", model, "--tokens", "1,8", "-o", tmp_path / "m.csv").code == 0
    shapes = {f"{m}x{shape}": count for m in (1, 8) for shape, count in expected.items()}
    assert counted(*jobs("sizes=m.csv")) == shapes


@pytest.mark.slow
def test_the_shapes_of_a_folder(command, tmp_path):
    pytest.importorskip("transformers")
    assert "Can't read the config" in command("shapes", tmp_path).err
    config = {"model_type": "gpt2", "n_layer": 3, "n_embd": 8, "n_head": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "attn.c_attn,4,24,8,3" in command("shapes", tmp_path, "--tokens", "4").out
