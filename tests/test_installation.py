"""The installed package, used from a folder that knows nothing of this repository."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """The environment in which the package comes from a wheel, or from a git URL."""
    project, site = tmp_path / "project", tmp_path / "site-packages"
    for name in ("runner", "workloads", "conf"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    if request.param == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=project)
        (source,) = project.glob("dist/*.whl")
    else:
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Release"]):
            call(*git, *command, cwd=project)
        source = f"git+{project.as_uri()}"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, source, cwd=tmp_path)
    shutil.rmtree(project)
    return {"PYTHONPATH": str(site)}


def test_a_run_and_its_report(installed, cli, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    info = cli("--info", "searchpath", cwd=folder, env=installed)
    assert "site-packages/runner/conf" in info.out, info.err
    done = cli("workload=fp8_gemm", "sizes=[32,64]", "-m", cwd=folder, env=installed)
    assert done.code == 0, done.err
    assert "gemm.cu" in (done.run / "0" / "environment.json").read_text()
    assert cli("report", done.run, cwd=folder, env=installed).code == 0
