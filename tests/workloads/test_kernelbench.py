import re
import sys
import weakref

import pytest
import torch

from runner import BadInput, Sizes
from tests.problem_sets.writers import write, write_model, write_problem
from workloads.kernelbench import KernelBench

QUICK = ("workload=kernelbench", "device=cpu", "iterations=fixed", "iterations.count=3")
RIGHT = "self.layer(x).clamp(min=0)"


def opened(path, precision="fp32", **options):
    workload = KernelBench(str(path), **options)
    workload.device, workload.precision, workload.seed = torch.device("cpu"), precision, 0
    return workload, workload.problems(Sizes([]))


def test_one_problem_against_many_solutions(cli, tmp_path):
    write_problem(tmp_path / "problem.py")
    write_model(tmp_path / "right.py", RIGHT)
    write_model(tmp_path / "near.py", f"{RIGHT} + 5e-5")
    write_model(tmp_path / "off.py", f"{RIGHT} + 5e-4")
    write_model(tmp_path / "reseeded.py", RIGHT, layer="[nn.Linear(32, 32) for _ in 'ab'][1]")
    write_model(tmp_path / "wide.py", f"{RIGHT}.double()")
    write_model(tmp_path / "borrows.py", f"{RIGHT}[:, :WIDTH]")
    write_model(tmp_path / "crashes.py", RIGHT, before="import os; os._exit(3)")
    write(tmp_path / "typo.py", "class ModelNew(:")
    write(tmp_path / "plain.py", "def relu(x): return x.relu()")
    names = ("right", "near", "off", "reseeded", "wide", "borrows", "crashes", "typo")
    impls = [f"+workload.impls.{name}={name}.py:ModelNew" for name in names]
    done = cli(*QUICK, "workload.problem=problem.py", *impls, "+workload.impls.plain=plain.py:relu")
    rows = done.rows.set_index("impl")
    assert rows["status"].to_dict() == {
        **dict.fromkeys(["model", "right", "near", "borrows"], "ok"),
        **dict.fromkeys(["off", "reseeded", "wide", "plain"], "wrong"),
        "crashes": "crashed",
        "typo": "error",
    }
    assert set(rows["baseline"]) == {"model"}
    assert rows.loc["near", "max_abs_error"] == pytest.approx(5e-5, rel=0.01)
    assert rows.loc["right", "input_sets"] > 1
    assert "of 256 values are outside allclose at 0.0001" in rows.loc["off", "reason"]
    assert "float64, not torch.float32" in rows.loc["wide", "reason"]
    assert "typo.py, line 1" in rows.loc["typo", "reason"]


def test_a_folder_in_which_each_fault_costs_its_own_rows(cli, tmp_path):
    write_problem(tmp_path / "level/1_Linear.py")
    write(tmp_path / "level/2_Broken.py", "import no_such_module")
    write_problem(tmp_path / "level/3_Huge.py", inputs="torch.randn(2**40, WIDTH)")
    write_problem(tmp_path / "level/4_Zero.py", "x - x")
    write_problem(tmp_path / "level/5_InPlace.py", "x.relu_()")
    write_problem(tmp_path / "level/10_Unsolved.py")
    write_model(tmp_path / "mine/1_Linear.py", RIGHT)
    write_model(tmp_path / "mine/4_Zero.py", "torch.zeros_like(x)")
    write_model(tmp_path / "mine/5_InPlace.py", "x.clamp_(min=0)")
    rows = cli(*QUICK, "workload.problem=level", "+workload.impls.mine=./mine").rows
    assert list(rows.groupby("case", sort=False)["status"].agg(" ".join).items()) == [
        ("1_Linear", "ok ok"),
        ("2_Broken", "error error"),
        ("3_Huge", "oom oom"),
        ("4_Zero", "ok unproven"),
        ("5_InPlace", "ok ok"),
        ("10_Unsolved", "ok error"),
    ]
    mine = rows[rows["impl"] == "mine"].set_index("case")
    assert mine.loc[["1_Linear", "4_Zero"], "zeros_pass"].tolist() == [False, True]
    assert "is zero but for rounding" in mine.loc["4_Zero", "reason"]
    assert mine.loc["10_Unsolved", "reason"].startswith("Not solved")


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2), ("bf16", 1e-2)])
def test_the_verdict_is_allclose(tmp_path, precision, limit):
    workload, _ = opened(write_problem(tmp_path / "p.py"), precision)
    torch.manual_seed(0)
    verdicts = []
    for _ in range(100):
        expected = (3 * torch.randn(4)).to(workload.dtype)
        output = (expected + limit * (1 + expected.abs()) * torch.randn(4)).to(workload.dtype)
        verdicts.append(not workload.judge(output, expected).wrong)
        assert verdicts[-1] == torch.allclose(expected, output, atol=limit, rtol=limit)
    assert 5 < sum(verdicts) < 95
    infinite, undefined = torch.tensor([torch.inf]), torch.tensor([torch.nan])
    assert not workload.judge(infinite, infinite).wrong
    assert "NaN" in workload.judge(undefined, undefined).wrong


def test_weights_come_from_seed_42_and_inputs_from_the_runners(tmp_path):
    file = write_problem(tmp_path / "p.py", inputs="torch.randn(8, WIDTH), torch.arange(3)")
    workload, (problem,) = opened(file, "bf16")
    cases = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        cases.append(workload.case(problem))
    first, second, again = (case.inputs[0] for case in cases)
    assert torch.equal(first, again) and not torch.equal(first, second)
    assert [value.dtype for value in cases[0].inputs] == [torch.bfloat16, torch.int64]
    torch.manual_seed(42)
    expected = torch.nn.Linear(32, 32).bfloat16()(first).relu()
    output = workload.implementations()["model"].bind(problem, cases[0]).run()
    assert torch.equal(output, expected) and not output.requires_grad


def test_models_are_built_once_and_freed_for_the_next_problem(tmp_path):
    for name in "ab":
        write_problem(tmp_path / f"{name}.py", "self.layer.weight")
    workload, (first, second) = opened(tmp_path)
    model = workload.implementations()["model"]
    weight = weakref.ref(model.bind(first, workload.case(first)).run())
    assert model.bind(first, workload.case(first)).run() is weight()
    workload.case(second)
    assert weight() is None


def test_solutions_keep_their_own_neighbours_and_hide_no_library(tmp_path):
    workload, (problem,) = opened(write_problem(tmp_path / "p.py"))
    for factor in (2, 3):
        helper = write(tmp_path / f"{factor}/helper.py", f"FACTOR = {factor}")
        imports = "import helper, tabnanny; tabnanny.check"
        file = write_model(tmp_path / f"{factor}/tabnanny.py", "x * helper.FACTOR", imports)
        case = workload.case(problem)
        output = workload.adopt_solution(f"{file}:ModelNew").bind(problem, case).run()
        assert torch.equal(output, case.inputs[0] * factor)
        imported = {vars(module).get("__file__") for module in list(sys.modules.values())}
        assert {str(file), str(helper)} <= imported


def test_bad_input_names_the_fix(tmp_path):
    for name in "ab":
        write_problem(tmp_path / f"level/{name}.py")
    solution = write_model(tmp_path / "other/a.py", RIGHT)
    workload, _ = opened(tmp_path / "level")
    for attempt, message in [
        (KernelBench, "Set workload.problem=PATH"),
        (lambda: opened(tmp_path / "none.py"), "workload.problem: there is no"),
        (lambda: opened(tmp_path), "one level's folder"),
        (lambda: opened(solution, tolerance=-1), "workload.tolerance is -1. Expected `float` >= 0"),
        (lambda: workload.problems(Sizes([(512,)])), "Leave out `sizes`"),
        (lambda: workload.adopt_solution(f"{solution}:ModelNew"), "and there are 2"),
        (lambda: workload.adopt_solution(str(solution)), "file.py:ModelNew"),
    ]:
        with pytest.raises(BadInput, match=re.escape(message)):
            attempt()
