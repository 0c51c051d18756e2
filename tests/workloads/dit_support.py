"""Small ONNX models, and ways to drive the workload without the runner."""

from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import torch
import yaml

from runner import Problem
from workloads.dit_engine import DitEngine

CONFIG = Path(__file__).parents[2] / "conf/workload/dit_engine.yaml"
PRESET = yaml.safe_load(CONFIG.read_text())["workload"]["inputs"]

GRAPHS = {
    "scale": "(float[1,4,L] x, float[1] t) => (float[1,4,L] y) { y = Mul(x, t) }",
    "scale_fp16": """(float16[1,4,L] x, float16[1] t) => (float16[1,4,L] y) { y = Mul(x, t) }""",
    "log": "(float[1,4,L] x) => (float[1,4,L] y) { y = Log(x) }",
    "batched": "(float[B,L,4] tokens) => (float[B,L,4] y) { y = Neg(tokens) }",
    "typed": """(int64[1,L] ids, bool[1,L] mask, float gain) => (float[1,L] y, bool[1,L] closed) {
        wide = Cast<to=1>(ids)
        masked = Where(mask, wide, gain)
        y = Mul(masked, gain)
        closed = Not(mask) }""",
    "shape_input": "(float[1,1] x, int64[2] size) => (float[A,B] y) { y = Expand(x, size) }",
    "plugin": "(float[1,4,L] x) => (float[1,4,L] y) { y = custom.CopyPlugin(x) }",
}


def write_onnx(folder, name):
    header = '<ir_version: 9, opset_import: ["": 20, "custom": 1]>'
    file = folder / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f"{header} model {GRAPHS[name]}"), file)
    return file


def write_linear(folder, width=4, seed=0):
    """y[1,L,width] = x @ w, with w in a file of its own."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        model (float[1,L,{width}] x) => (float[1,L,{width}] y) {{ y = MatMul(x, w) }}"""
    )
    weight = np.random.default_rng(seed).standard_normal((width, width), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    file = folder / "linear.onnx"
    (folder / "weights.bin").unlink(missing_ok=True)
    onnx.save(model, file, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return file


def make(device="cpu", precision="bf16", seed=0, **keys):
    keys = {"inputs": PRESET, **keys}
    if "engines" in keys:
        keys["engines"] = {
            label: str(entry) if isinstance(entry, Path) else entry
            for label, entry in keys["engines"].items()
        }
    workload = DitEngine(**keys)
    workload.device, workload.precision, workload.seed = torch.device(device), precision, seed
    return workload


@contextmanager
def loaded(workload, implementation):
    """Yields a function from a length to its case and call."""
    if isinstance(implementation, str):
        implementation = workload.implementations()[implementation]

    def bind(length):
        problem = Problem((length,), workload.precision)
        case = workload.case(problem)
        return case, implementation.bind(problem, case)

    with closing(implementation):
        implementation.load()
        yield bind


def error(case, call):
    ((name, expected),) = case.reference(*case.inputs).items()
    return float((call.run()[name].double() - expected).norm() / expected.norm())
