"""Data moves one way, so each package imports only those below it."""

import ast
from pathlib import Path

import runner

ROOT = Path(__file__).parent.parent
#: Names in one tuple stand side by side, and neither imports the other.
LAYERS = [("cli", "api"), "terminal", "runs", "report", "execute", "measurement", "config", "store"]
LAYERS += ["observer", "policies", "flags", "jitter", "statistics", "secrets", "importing"]
LAYERS += ["workload", "kernels", "files"]
RANK = {
    name: rank
    for rank, layer in enumerate(LAYERS)
    for name in (layer if isinstance(layer, tuple) else [layer])
}
PLUMBING = ("kernels", "files", "importing")


def imports(folder):
    """Each file's path and each name that it imports, both as lists of parts."""
    for file in (ROOT / folder).rglob("*.py"):
        here = list(file.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((here, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = here[: -node.level] if node.level else []
                module = [*start, *filter(None, (node.module or "").split("."))]
                yield from ((here, [*module, alias.name]) for alias in node.names)


def test_the_runner_imports_downwards_and_no_workload():
    for file, name in imports("runner"):
        assert name[0] != "workloads", file
        if name[0] == "runner" and not file[1].startswith("__") and name[1] != file[1]:
            assert RANK[name[1]] > RANK[file[1]], (file, name)


def test_workloads_import_public_names_and_not_each_other():
    for file, name in [*imports("workloads"), *imports("examples")]:
        assert name[0] != "runner" or name[1] in (*runner.__all__, *PLUMBING), (file, name)
        assert name[0] != "workloads" or name[1] in (file[1], "common"), (file, name)


def test_only_one_file_reaches_into_hydra():
    reaching = {file[-1] for file, name in imports("runner") if name[:2] == ["hydra", "_internal"]}
    assert reaching == {"hydra_internals"}


def test_the_engine_never_prints():
    for file in (ROOT / "runner" / "runs").glob("*.py"):
        names = {getattr(node, "id", "") for node in ast.walk(ast.parse(file.read_text("utf-8")))}
        assert "print" not in names, file
