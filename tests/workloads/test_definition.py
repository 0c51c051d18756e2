import re
import shutil

import pytest
import torch
from safetensors.torch import save_file

from runner import BadInput, Sizes, Skip, cache_dir
from tests.problem_sets.writers import line, write, write_definition, write_lines, write_solution
from workloads.definition import Definitions

QUICK = ("workload=definition", "device=cpu", "iterations=fixed", "iterations.count=3")
RETURNS = {"destination_passing_style": False}
FILLS = "def run(x, factor, y): y.copy_(x * factor)"


def opened(path, **options):
    workload = Definitions(str(path), **options)
    workload.device, workload.precision, workload.seed = torch.device("cpu"), "all", 0
    return workload, workload.problems(Sizes([]))


def one_case(folder, shape=None, wrapped=False, options=None, **fields):
    write_lines(folder / "workload.jsonl", shape or line(8), wrapped=wrapped)
    write_definition(folder / "definition.json", **fields)
    workload, (problem,) = opened(folder, **options or {})
    return workload, problem, workload.case(problem)


def judged(case, output):
    return case.compare(output, case.reference(*case.inputs))


def solve(file, workload, problem, case):
    solution = workload.adopt_solution(str(file))
    solution.load()
    return solution.bind(problem, case).run()


def test_one_definition_against_many_solutions(cli, tmp_path):
    write_definition(tmp_path / "scale/definition.json")
    write_lines(tmp_path / "scale/workload.jsonl", line(4), line(8))
    for name, imports, result in [
        ("absolute", "import kernel", "x * factor"),
        ("other", "import kernel", "x"),
        ("relative", "from . import kernel", "{'y': x * factor}"),
    ]:
        kernel = f"def scale(x, factor): return {result}"
        sources = {"main.py": f"{imports}\nrun = kernel.scale", "kernel.py": kernel}
        write_solution(tmp_path / f"{name}.json", sources, **RETURNS)
    write_solution(tmp_path / "fills.json", FILLS, languages=["pytorch"])
    write_solution(tmp_path / "partly.json", "def run(x, factor, y): y[1:] = x[1:] * factor")
    write_solution(tmp_path / "typo.json", "def run(:")
    write_solution(tmp_path / "tvm.json", {"k.cu": ""}, language="cuda", entry_point="k.cu::run")
    impls = [f"+workload.impls.{file.stem}={file.name}" for file in tmp_path.glob("*.json")]
    rows = cli(*QUICK, "workload.path=scale", *impls, "+workload.impls.plain=torch:mul").rows
    assert rows.groupby("impl")["status"].agg(" ".join).to_dict() == {
        **dict.fromkeys(["reference", "absolute", "relative", "fills", "plain"], "ok ok"),
        **dict.fromkeys(["other", "partly"], "wrong wrong"),
        "typo": "error error",
        "tvm": "skipped skipped",
    }
    fills = rows[rows["impl"] == "fills"]
    assert fills[["precision", "case", "size", "baseline", "matched_ratio"]].values.tolist() == [
        ["fp32", "scale", "4", "reference", 1],
        ["fp32", "scale", "8", "reference", 1],
    ]


def test_a_data_set_in_which_each_fault_costs_its_own_rows(cli, tmp_path):
    root = tmp_path / "set"
    stored = line(8)
    stored["inputs"]["x"] = {"type": "safetensors", "path": "./x.safetensors", "tensor_key": "t"}
    for name, body, lines in [
        ("scale", "return x * factor", [line(2**40), line(8), stored]),
        ("update", "return x.mul_(factor)", [stored]),
        ("unsolved", "return x + 1", [line(8)]),
    ]:
        write_definition(root / f"definitions/op/{name}.json", name, body)
        write_lines(root / f"workloads/op/{name}.jsonl", *lines, wrapped=True)
    write(root / "definitions/op/broken.json", "{")
    save_file({"t": torch.randn(8, 128)}, root / "x.safetensors")
    write_solution(root / "solutions/me/op/scale/first.json", FILLS)
    updates = "def run(x, factor): return x.mul_(factor)"
    write_solution(root / "solutions/me/update.json", updates, "update", **RETURNS)
    rows = cli(*QUICK, "workload.path=set", "+workload.impls.me=set/solutions/me").rows
    assert rows.groupby("case")["status"].agg(" ".join).to_dict() == {
        "scale": "oom oom",
        "scale:2": "ok ok",
        "scale:3": "ok ok",
        "update": "ok ok",
        "unsolved": "ok error",
        "definitions/op/broken.json": "error error",
    }


@pytest.mark.parametrize(
    ("wrapped", "fields", "count", "value", "wrong"),
    [
        # The answer is 1,000 ones. FlashInfer-Bench wants atol or rtol met; the other adds them.
        (True, {}, 1000, 1.009, ""),
        (True, {}, 1, 1.015, "1 of 1,000 values are outside atol 0.01 and rtol 0.01"),
        (True, {"op_type": "moe"}, 49, 9, ""),
        (True, {"op_type": "moe"}, 51, 9, "5% may be"),
        (True, {"options": {"atol": 0.5}}, 1000, 1.4, ""),
        (True, {"options": {"suite": "sol"}}, 1000, 1.015, ""),
        (False, {}, 1000, 1.015, ""),
        (False, {}, 9, 9, ""),
        (False, {}, 11, 1.025, "11 of 1,000 values are outside atol 0.01 plus rtol 0.01"),
        (False, {}, 1, torch.nan, "NaN"),
        (False, {"shape": line(8, correctness={})}, 1, 9, "1 of 1,000"),
        (False, {"shape": line(8, tolerance={"max_error_cap": 5})}, 1, 9, "the cap is 5"),
        (False, {"shape": line(8, tolerance={"max_atol": 2})}, 1000, 2.5, ""),
        (False, {"shape": line(8, tolerance={"max_atol": 2})}, 1000, 0, "all zeros"),
    ],
)
def test_each_suites_rule(tmp_path, wrapped, fields, count, value, wrong):
    *_, case = one_case(tmp_path, wrapped=wrapped, body="return torch.ones(1000)", **fields)
    output = torch.ones(1000)
    output[:count] = value
    found = judged(case, output).wrong
    assert wrong in found and bool(found) == bool(wrong)


@pytest.mark.parametrize("allowed", [True, False])
def test_negative_infinity_must_be_allowed(tmp_path, allowed):
    shape = line(8, tolerance={"allow_negative_inf": allowed})
    *_, case = one_case(tmp_path, shape, body="return torch.arange(4.0).log()")
    assert bool(judged(case, torch.arange(4.0).log()).wrong) != allowed
    assert judged(case, torch.tensor([0.0, 1, 0, 3]).log()).wrong


def test_custom_inputs_get_every_axis_and_outputs_may_be_numbers(tmp_path):
    axes = {"width": {"type": "expr", "expression": "(rows + 1) * 4 // 3"}, "rows": {"type": "var"}}
    reference = (
        "import torch\n"
        "def make(axes, device): return {'factor': 3, 'x': torch.ones(axes['width'])}\n"
        "def run(x, factor): return x * factor, len(x)"
    )
    outputs = {"y": {"shape": ["width"], "dtype": "float32"}}
    outputs["count"] = {"shape": None, "dtype": "int32"}
    shape = line(8, inputs={"x": {"type": "custom"}, "factor": {"type": "custom"}})
    fields = {"axes": axes, "outputs": outputs, "custom_inputs_entrypoint": "make"}
    *_, case = one_case(tmp_path, shape, reference=reference, **fields)
    y = torch.full([12], 3.0)
    assert not judged(case, (y, torch.tensor(12, dtype=torch.int32))).wrong
    assert judged(case, {"count": 13, "y": y}).wrong.startswith("Output 'count'")
    assert "(y, count)" in judged(case, y).wrong


def test_random_inputs_follow_their_type_and_for_sol_their_name(tmp_path):
    types = dict.fromkeys(["q_norm_weight", "up_proj", "causal_mask"], "float32")
    types |= {"a": "float8_e4m3fn", "b": "float4_e2m1", "c": "int8"}
    inputs = {name: {"shape": ["width", "width"], "dtype": kind} for name, kind in types.items()}
    fields = {"inputs": inputs, "reference": "def run(x, *others): return x + 1"}
    _, problem, case = one_case(tmp_path, line(8, inputs={}), **fields)
    norm, weight, mask, fp8, fp4, int8 = case.inputs
    assert norm.eq(1).all() and weight.std() == pytest.approx(128**-0.5, rel=0.05)
    assert torch.equal(mask == 0, torch.ones(128, 128).tril().bool())
    assert (fp8.float().max(), int8.min(), int8.max()) == (2, -128, 127)
    assert (fp4.shape, problem.precision) == ((128, 64), "fp4")
    *_, case = one_case(tmp_path, line(8, inputs={}), wrapped=True, **fields)
    assert case.inputs[0].std() == pytest.approx(1, rel=0.05)


def test_outputs_can_start_as_zeros(tmp_path):
    running = one_case(tmp_path, options={"zero_outputs": True})
    file = write_solution(tmp_path / "s.json", "def run(x, factor, y): y += x * factor")
    assert torch.equal(solve(file, *running)[0], running[2].inputs[0] * 2)


@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("c++")), reason="needs a compiler")
def test_cpp_is_built_despite_a_stale_lock(tmp_path):
    # Python's own header compiles in a second, and torch's in a minute.
    source = """
        #include <Python.h>
        #define JOIN(a, b) a##b
        #define INIT(name) JOIN(PyInit_, name)
        static PyObject* run(PyObject*, PyObject* args) {
            return PyNumber_Multiply(PyTuple_GetItem(args, 0), FACTOR);
        }
        static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "scale", nullptr, -1, methods};
        PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
    """
    running = one_case(tmp_path)
    spec = {"languages": ["cuda_cpp"], "entry_point": "k.cpp::run", **RETURNS}
    file = write_solution(tmp_path / "s.json", {"k.cpp": source}, **spec)
    with pytest.raises(BadInput, match=r"compile: k.cpp:6:\d+: error: .*FACTOR"):
        solve(file, *running)
    source = source.replace("FACTOR", "PyTuple_GetItem(args, 1)")
    write_solution(file, {"k.cpp": source}, **spec)
    for _ in range(2):
        assert torch.equal(solve(file, *running), running[2].inputs[0] * 2)
        for build in cache_dir("definition").glob("solution_*"):
            (build / "lock").touch()


def test_sources_stay_in_their_folder(tmp_path):
    running = one_case(tmp_path)
    for path in ("../outside.py", str(tmp_path / "outside.py")):
        file = write_solution(tmp_path / "s.json", {"main.py": FILLS, path: "pass"})
        with pytest.raises(BadInput, match="must be relative"):
            solve(file, *running)
    assert not [*tmp_path.glob("outside.py"), *cache_dir("definition").glob("outside.py")]


def test_sizes_pick_among_the_shapes(tmp_path):
    write_lines(tmp_path / "scale.jsonl", line(4), line(8))
    workload, _ = opened(write_definition(tmp_path / "scale.json"))
    assert [problem.shape for problem in workload.problems(Sizes([(8,)]))] == [(8,)]
    with pytest.raises(BadInput, match=r"none is 9\. They start with 4, 8"):
        workload.problems(Sizes([(9,)]))


def width(expression):
    return {"axes": {"rows": {"type": "var"}, "width": {"type": "expr", "expression": expression}}}


def stored(path):
    return {
        "shape": line(8, inputs={"x": {"type": "safetensors", "path": path, "tensor_key": "t"}})
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": line(8, axes={})}, "line 1: The var axis 'rows' has no value"),
        ({"shape": line(-1)}, "line 1: Expected `int` >= 0"),
        ({"shape": line(8, inputs={"z": {"type": "random"}})}, "'z' is not among the inputs"),
        ({"shape": line(8, inputs={"x": {"type": "custom"}})}, "Set custom_inputs_entrypoint"),
        ({"axes": {"rows": {"type": "var"}}}, "A shape names 'width'"),
        ({"reference": "pass"}, "must define `run`"),
        ({"options": {"matched_ratio": 95}}, "workload.matched_ratio is 95. Expected `float` <= 1"),
        (width("rows / 3"), "gives no length"),
        (width("9 ** 9 ** 9"), "gives no length"),
        (width("len('a')"), "gives no length"),
        (stored("absent.safetensors"), "set FLASHINFER_TRACE_DIR"),
        (stored("workload.jsonl"), "git lfs pull"),
        (stored("small.safetensors"), "[2], and the definition says torch.float32 [8, 128]"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, fields, message):
    save_file({"t": torch.ones(2)}, tmp_path / "small.safetensors")
    with pytest.raises(BadInput, match=re.escape(message)):
        one_case(tmp_path, **fields)


def test_what_cannot_run_says_so(tmp_path):
    with pytest.raises(BadInput, match=r"Set workload\.path=PATH"):
        Definitions()
    with pytest.raises(BadInput, match="has no shapes"):
        opened(write_definition(tmp_path / "alone.json"))
    with pytest.raises(Skip, match="many right answers"):
        one_case(tmp_path, op_type="sampling")
