import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# Tests run side by side, and idle threads of one would spin on the cores of another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Or a table would drop the columns that this terminal has no room for.
os.environ["COLUMNS"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cli" in item.fixturenames or item.path.name == "test_html.py":
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache, unless RUNNER_CACHE names one to share."""
    os.environ.setdefault("RUNNER_CACHE", str(tmp_path_factory.mktemp("cache")))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    )


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    #: The run directory that the command made, if it made one.
    run: Path | None

    @property
    def rows(self):
        import runner

        assert self.run, self.err
        return runner.load(self.run)


@pytest.fixture
def cli(tmp_path):
    """Run `python -m runner ARGS` in an empty folder."""

    def invoke(*args, cwd=tmp_path, env=None, timeout=600):
        before = set(cwd.glob("outputs/*"))
        done = subprocess.run(
            [sys.executable, "-m", "runner", *map(str, args)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        made = set(cwd.glob("outputs/*")) - before
        return Outcome(done.returncode, done.stdout, done.stderr, next(iter(made), None))

    return invoke


@pytest.fixture
def faulty():
    """Overrides that add the named functions of faulty_gemms.py as implementations."""
    file = ROOT / "tests" / "faulty_gemms.py"
    return lambda *names: [f"+workload.impls.{name}={file}:{name}" for name in names]


@pytest.fixture
def planted(cli, tmp_path):
    """Run a workload of tests/planted/, and return its rows by implementation.

    A name ends in the status that its row must get, which this asserts.
    """

    def run(target, *overrides, size=64):
        file = tmp_path / "planted.yaml"
        file.write_text(f"workload._target_: {ROOT}/tests/planted/{target}\nsizes: {size}\n")
        return as_named(cli("--from", file, "--trust", "iterations=quick", *overrides).rows)

    return run


def as_named(rows):
    rows = rows.set_index("impl")
    misjudged = {
        name: f"{row.status}: {row.reason}"
        for name, row in rows.iterrows()
        if row.status != name.rpartition("_")[2] and not name.endswith("_any")
    }
    assert not misjudged, misjudged
    return rows


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture
def judged(tmp_path, device):
    """As `planted`, for functions in this process. The inputs are made on the `device`."""
    import torch

    import runner

    def run(impls, inputs, **keys):
        def on_device():
            with torch.device(device):
                return inputs()

        keys = {"iterations": "quick", "cache": "warm", "out": tmp_path, **keys}
        return as_named(runner.bench(impls, inputs=on_device, **keys))

    return run


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The jobs that a command line asks for, read in an empty folder."""
    from runner.cli.arguments import parse
    from runner.runs.request import Request, expand
    from runner.terminal import Terminal

    monkeypatch.chdir(tmp_path)
    return lambda *args: expand(Request.of(parse(list(map(str, args)))), Terminal()).jobs


@pytest.fixture
def here(jobs, device):
    """Run one job in this process, which spares it the start of torch and other libraries."""
    import torch

    import runner
    from runner.execute.worker.loading import load_workload
    from runner.observer import Observer
    from runner.runs.bench import run_here

    def run(*overrides):
        config = jobs(f"device={device}", "iterations=quick", *overrides)[0].config
        place = torch.device(device, 0) if device == "cuda" else torch.device(device)
        path = run_here(config, place, lambda: load_workload(config), Observer())
        (rows := runner.load(path)).attrs["path"] = str(path)
        return rows

    return run


@pytest.fixture
def command(capsys):
    """Run a command in this process, which is quicker where it starts no worker."""
    from runner.cli.main import main

    def invoke(*args):
        code = main(list(map(str, args)))
        return Outcome(code, *capsys.readouterr(), None)

    return invoke


@pytest.fixture
def saved_job(tmp_path):
    """Write a job directory. Each row is a dict of what differs from a plain `ok` row."""
    from runner.store.records import Plan, Row
    from runner.store.write import appending_rows, write_job

    def write(name, *rows, format=2, **plan):
        plain = {"workload": "w", "precision": "fp8", "device": "cuda:0", "size": "512"}
        plain |= {"impl": "base", "baseline": "base", "status": "ok", "timer": "kernel"}
        plain |= {"cache": "cold", "samples_s": [1e-5] * 20}
        write_job(tmp_path / name, f"format: {format}\n", Plan(**plan), {})
        with appending_rows(tmp_path / name) as append:
            append([Row(**plain | row) for row in rows])
        for file in ("plan.json", "results.jsonl") if format == 1 else ():
            text = (tmp_path / name / file).read_text()
            (tmp_path / name / file).write_text(re.sub(r'"format": ?2', '"format": 1', text))
        return tmp_path / name

    return write
