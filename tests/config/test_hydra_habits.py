"""Config folders, names and sweeps as Hydra's users write them."""

import pytest

from runner import BadInput
from runner.execute.worker.selection import Selection

GLOBAL = "# @package _global_\n"
GEMM = f"{GLOBAL}defaults:\n  - override /workload: gemm\n"
SWEEP = "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n"
SWEEP += "      seed: 0,1,2\n      precision: fp32,bf16\n"


@pytest.fixture
def conf(tmp_path, jobs):
    def read(files, *arguments):
        for name, text in files.items():
            (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "conf" / name).write_text(text)
        return jobs("--config-dir", "conf", *arguments)

    return read


def test_a_sweep_under_the_sweepers_params(conf, jobs, capsys):
    files = {"experiment/a.yaml": GEMM + SWEEP, "experiment/b.yaml": GEMM + "sweep: {seed: [7]}"}
    assert len(conf(files, "experiment=a")) == 6
    assert len(conf(files, "experiment=a", "seed=5", "cache=cold,warm")) == 4
    assert [job.config.seed for job in conf(files, "experiment=a,b", "-m")] == [0, 0, 1, 1, 2, 2, 7]
    files["team.yaml"] = f"workload: gemm\n{SWEEP}"
    files["experiment/a.yaml"] = GEMM + SWEEP.replace("  mode: MULTIRUN\n", "")
    assert len(conf(files, "experiment=a", "-m")) == len(jobs("--from", "conf/team.yaml")) == 6
    assert len(conf(files, "experiment=a")) == 1
    assert "not swept without -m" in capsys.readouterr().err


@pytest.mark.parametrize("sizes", ["{shapes: [40, 56]}", "[40, 56]", "40, 56"])
def test_an_experiments_own_sizes_hold_on_a_cpu(conf, sizes):
    files = {"experiment/own.yml": f"{GEMM}sizes: {sizes}"}
    assert conf(files, "experiment=own")[0].config.shapes_on("cpu") == [(40,) * 3, (56,) * 3]
    assert len(conf(files, "experiment=own", "sizes=rect")[0].config.shapes_on("cpu")) == 3


@pytest.mark.parametrize("text", ["1234e56", "0123", "1e3", "1.10"])
def test_text_in_a_config_folder_stays_text(conf, text):
    own = f"label: {text}\nenv:\n  A: {text}\nworkload:\n  flag: no\n  impls:\n    {text}: a:b"
    files = {"experiment/a.yaml": GEMM + own, "site/a.yaml": f"# @package env\nB: {text}"}
    config = conf(files | {"model/empty.yaml": ""}, "experiment=a", "site=a", "model=empty")[
        0
    ].config
    assert (config.label, config.env) == (text, {"A": text, "B": text})
    assert (list(config.workload["impls"]), config.workload["flag"]) == ([text], False)


@pytest.mark.parametrize("name", ["1e3", "1.10", "007", "1000"])
def test_a_chosen_implementation_may_look_like_a_number(jobs, name):
    for only in (name, f"[{name}]"):
        keys = jobs(f"workload.only={only}", f"workload.baseline={name}")[0].config.workload
        selection = Selection(baseline=keys["baseline"], only=keys["only"])
        selection.check(["1e3", "1.10", "007", "7", "1000"])
        assert (selection.baseline, selection.only) == (name, [name])


def test_a_folder_of_solutions_needs_no_slash(jobs, tmp_path):
    (tmp_path / "team/sols").mkdir(parents=True)
    (tmp_path / "team/a.yaml").write_text("workload.impls.s: sols")
    (job,) = jobs("--from", "team/a.yaml", "--trust", "+workload.impls.t=team")
    assert job.config.workload["impls"] == {"s": f"{tmp_path}/team/sols", "t": f"{tmp_path}/team"}
    with pytest.raises(BadInput, match="a folder that exists"):
        jobs("+workload.impls.s=sols")


def test_options_in_any_group_and_whole_groups(conf, command):
    files = {
        "device/laptop.yaml": f"{GLOBAL}device: cpu",
        "precision/half.yml": f"{GLOBAL}precision: fp16",
        "iterations/few.yaml": "defaults: [fixed]\n",
        "sizes/7b.yml": "shapes: ['${model.width}']",
        "model/größe.yaml": "width: 96",
        "site/slow.yaml": f"{GLOBAL}timeout: 9",
    }
    choices = ("workload=gemm", "device=laptop", "precision=half", "sizes=7b", "model=größe")
    (job,) = conf(files, *choices, "+site=slow", "iterations=few")
    config = job.config
    assert (config.device, config.precision, config.timeout) == ("cpu", "fp16", 9)
    assert (config.shapes_on("cpu"), config.iterations["policy"]) == ([(96,) * 3], "fixed")
    assert conf(files, *choices, "model.width=8")[0].config.sizes.shapes == ["8x8x8"]
    assert "model=größe" in command("list", "--config-dir", "conf").out


def test_names_and_labels_stay_text(jobs, tmp_path):
    names = ("+workload.impls.2pass=torch:mm", "+workload.impls.café=torch:mm")
    (job,) = jobs(*names, "label=1.10", "+workload.commit=1234e56", "timeout=1e3")
    assert list(job.config.workload["impls"]) == ["2pass", "café"]
    assert (job.config.label, job.config.workload["commit"]) == ("1.10", "1234e56")
    assert [job.swept["label"] for job in jobs("label=007,été,1e3", "-m")] == ["007", "été", "1e3"]
    (tmp_path / "a.yaml").write_text("sweep:\n  label: [1234e56, 0123456, 1.10]\n")
    assert [job.config.label for job in jobs("--from", "a.yaml")] == ["1234e56", "0123456", "1.10"]


def test_a_files_sweep_over_shapes_keeps_them_whole(jobs, tmp_path):
    (tmp_path / "a.yaml").write_text("sweep:\n  sizes: [[64, 32, 16], [8, 16, 32]]\n")
    assert [j.config.sizes.shapes for j in jobs("--from", "a.yaml")] == [["64x32x16"], ["8x16x32"]]


def test_a_thousands_separator_says_how_it_was_read(jobs, capsys):
    assert len(jobs("sizes=8,192", "-m")) == 2
    assert "read as the sizes 8 and 192. One is 8192" in capsys.readouterr().err
    with pytest.raises(BadInput, match="One is 8192"):
        jobs("sizes=8,192")
    jobs("sizes=128,256", "-m")
    assert not capsys.readouterr().err


def test_single_keys_can_be_set_over_a_file(jobs, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "workload: gemm\nsizes: {shapes: 8, params: {a: 1, b: 2}}\n"
        "sweep: {workload.impls.mine: ['torch:mm', 'torch:matmul']}\n"
    )
    (job,) = jobs("--from", "a.yaml", "--trust", "sizes.params.b=3", "workload.impls.mine=m:f")
    assert (job.config.sizes.params, job.config.workload["impls"]) == (
        {"a": 1, "b": 3},
        {"mine": "m:f"},
    )
    (job,) = jobs("workload=peak", "sizes=512", "sizes.params.fp64_at_most=64")
    assert job.config.sizes.params == {"fp64_at_most": 64}


def test_a_quoted_format(jobs, tmp_path, command):
    saved = command("workload=gemm", "--cfg", "job").out
    (tmp_path / "a.yaml").write_text(saved.replace("format: 1", 'format: "1"'))
    assert jobs("--from", "a.yaml") == jobs("workload=gemm")


def test_a_built_in_option_never_replaces_a_users_own(jobs, tmp_path):
    (tmp_path / "conf/sizes").mkdir(parents=True)
    for name in "attention_image", "rect":
        (tmp_path / f"conf/sizes/{name}.yaml").write_text("shapes: [7]\n")
    (tmp_path / "conf/config.yaml").write_text("seed: 99\n")
    own, first = jobs("-cd", "conf", "workload=gemm", "sizes=attention_image,rect", "-m")
    assert own.config.shapes_on("cuda") == [(7, 7, 7)]
    assert first.config.shapes_on("cuda") == [(7, 7, 7)]
    assert own.config.seed == 0
