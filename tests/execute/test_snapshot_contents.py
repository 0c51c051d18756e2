"""Which files a job records, and which of them `reproduce` then runs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from runner.execute.provenance import headers, imported
from runner.execute.worker import native
from runner.store import snapshot

SMALL = ("workload=gemm", "precision=fp32", "device=cpu", "sizes=8", "iterations=quick")
#: What k.cpp says, the environment, and the header that this reaches.
HEADERS = [
    *((f'#include "{name}"', {}, name) for name in ("s.inl", "s.def", "größe.h", "a b", "x/s.tpp")),
    ('#define NAME "s.inc"\n#include NAME', {}, "s.inc"),
    ('#include "../lib/s.hh"', {}, "../lib/s.hh"),
    ("#  include <x/s>", {"CXXFLAGS": "-O0 -I{lib}"}, "../lib/x/s"),
    ('#include "s.h"', {"CXXFLAGS": "-iquote {lib}"}, "../lib/s.h"),
    ('#include "s.h"', {"CPATH": "/absent:{lib}"}, "../lib/s.h"),
    ("", {"CXXFLAGS": "-include {lib}/s.h"}, "../lib/s.h"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes k.cpp, a header and the one that it includes. Returns the first and the last."""
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))

    def write(text, env, name):
        file = tmp_path / "project/k.cpp"
        header = Path(os.path.abspath(file.parent / name))
        for path, content in ((file, f"{text}\n"), (header, '#include "inner.any"\n')):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        (inner := header.with_name("inner.any")).write_text("int before;")
        for variable, value in env.items():
            monkeypatch.setenv(variable, value.format(lib=tmp_path / "lib"))
        return file, inner

    return write


@pytest.mark.parametrize(
    "header",
    [
        *HEADERS,
        ("#include <s.h>", {"NVCC_APPEND_FLAGS": "--include-path={lib}"}, "../lib/s.h"),
        ("#include <s.h>", {"CXXFLAGS": "-isystem {lib}"}, "../lib/s.h"),
    ],
)
def test_an_edited_header_is_built_anew(project, monkeypatch, header):
    file, inner = project(*header)
    monkeypatch.setattr(native, "_compile", lambda name, *_: name)
    before = native._built.__wrapped__(file, "f", ())
    inner.write_text("int after;")
    assert native._built.__wrapped__(file, "f", ()) != before


@pytest.mark.parametrize("header", HEADERS)
def test_the_compiler_reads_a_snapshots_own_headers(project, tmp_path, header):
    file, inner = project(*header)
    found = imported.ImportWatch().named([file])
    assert (snapshot.save(tmp_path, found, list(found.files)), len(found.files)) == ([], 3)
    inner.write_text("int after;")
    folder, _ = snapshot.restore(tmp_path)
    headers.prefer_saved_headers(str(folder))
    command = ["c++", "-E", *os.environ.get("CXXFLAGS", "").split(), f"{folder}{file}"]
    assert b"int before;" in subprocess.check_output(command)


def test_a_librarys_headers_are_hashed_but_not_saved(project):
    file, _ = project("#include <s.h>", {"CXXFLAGS": "-isystem {lib}"}, "../lib/s.h")
    files = imported.ImportWatch().named([file]).files.values()
    assert {f.name: f.is_source for f in files} == {"k.cpp": True, "s.h": False, "inner.any": False}


def test_a_package_that_pip_put_in_any_folder_is_recorded_by_version(tmp_path, monkeypatch):
    (tmp_path / "fast_ops-1.2.dist-info").mkdir()
    (tmp_path / "fast_ops-1.2.dist-info/RECORD").write_text("fastops/__init__.py,,\nsolo.py,,\n")
    (tmp_path / "fastops").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    watch = imported.ImportWatch()
    files = {"fastops": "fastops/__init__.py", "solo": "solo.py", "fastops_mine": "fastops_mine.py"}
    for name, file in files.items():
        (tmp_path / file).touch()
        watch.add_module(name, str(tmp_path / file))
    assert watch.found.packages == {"fast-ops": "1.2"}
    assert [file.name for file in watch.found.files.values()] == ["fastops_mine.py"]


BY_PATH = """
import importlib.util, pathlib, runpy, tabnanny
spec = importlib.util.spec_from_file_location("x", pathlib.Path(__file__).parent / "x/tabnanny.py")
spec.loader.exec_module(near := importlib.util.module_from_spec(spec))
assert tabnanny.check
def mm(a, b):
    return a @ b * near.FACTOR
runpy.run_path({far!r})
"""


def test_files_loaded_by_path_and_snapshots_of_snapshots(cli, tmp_path):
    near, far = tmp_path / "x/tabnanny.py", tmp_path / "far.py"  # The first hides no module.
    near.parent.mkdir()
    near.write_text("FACTOR = 1")
    far.touch()
    (tmp_path / "k.py").write_text(BY_PATH.format(far=str(far)))
    first = cli(*SMALL, "+workload.impls.mine=k.py:mm")
    near.write_text("FACTOR = 22")
    far.write_text("# Edited")
    second = cli("reproduce", first.run, "--snapshot")
    assert ("far.py was" in second.out, "tabnanny.py was" in second.out) == (True, False)
    third = cli("reproduce", second.run, "--snapshot")
    assert [*second.rows["status"], *third.rows["status"]] == ["ok"] * 4
    assert all(path.count("/snapshots/") < 2 for path in snapshot.read_imports(third.run).files)
    today = cli("reproduce", third.run)
    assert (list(today.rows["status"]), "tabnanny.py was" in today.out) == (["ok", "wrong"], True)


def test_the_original_of_a_path_that_was_restored_twice():
    prefix = f"/cache/snapshots/{'0a' * 16}"
    assert snapshot.original_path(f"{prefix}{prefix}/snapshots/k.py:f") == "/snapshots/k.py:f"


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("/a/k.py", {"name": "k\0.py"}),
        ("/a/k.py", {"name": ""}),
        ("/a/k.py", {"sha256": "\0"}),
        ("/a/k.py", {"sha256": "../x"}),
        ("/", {"name": ""}),
        *((f"{a}/k.py", {}) for a in ("/a\0", "/\ud800", "a", "/a/..", "/" + "a" * 256)),
    ],
)
def test_a_record_with_an_impossible_path_is_damaged(saved_job, command, path, change):
    job, file = saved_job("run", {}), {"name": "k.py", "sha256": "0" * 64, "size": 1}
    (job / "config.yaml").write_text("workload: gemm\n")
    (job / "imports.json").write_text(json.dumps({"files": {path: file | change}}))
    assert snapshot.read_imports(job) is None
    done = command("reproduce", job, "--snapshot", "--trust")
    assert (done.code, "is damaged" in done.err) == (2, True)
