import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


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
