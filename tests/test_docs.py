"""Runs each page's `sh` blocks in an empty folder, beside the files that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.model.hub_models import require_hub_model
from tools import reference

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text("utf-8")
    for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_documented_commands_work(page, tmp_path):
    for model in re.findall(r"model: (\w+/[\w-]+)", PAGES[page]):
        require_hub_model(model)
    for text in blocks(page, "(?:python|yaml|text)"):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            # Two of a model's blocks take the same steps as all of them.
            (tmp_path / name[1]).write_text(text.replace("name: model,", "name: model, layers: 2,"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in "".join(blocks(page, "sh")).splitlines():
        done = subprocess.run(
            ["bash", "-c", line],
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        # On a busy machine, unchanged code can be slower.
        found_slower = " compare " in line and "slower" in done.stdout
        assert done.returncode == (found_slower or line.endswith("# exits with 1")), (
            line,
            done.stdout,
            done.stderr,
        )


def test_the_reference_is_what_the_code_says():
    for file, text in reference.pages().items():
        assert file.read_text("utf-8") == text, "Run: make docs"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
            assert anchor in slugs, (target, anchor)


@pytest.mark.parametrize(("new_code", "passes"), [("a @ b", True), ("a @ b + 1", False)])
@pytest.mark.slow
def test_the_workflow_gates_and_posts_its_table(tmp_path, new_code, passes):
    (workflow,) = blocks("docs/how-to/gate-a-pull-request.md", "yaml")
    steps = {
        s.get("name"): s.get("run") for s in yaml.safe_load(workflow)["jobs"]["benchmark"]["steps"]
    }
    for side, code in {"old": "a @ b", "new": new_code}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "k.py").write_text(f"def f(a, b):\n    return {code}\n")
        (tmp_path / side / "bench.yaml").write_text(
            "workload: {name: gemm, impls: {mine: 'k.py:f'}}\nsizes: 8\niterations: quick\n"
        )
    # No time may decide this test.
    compare = steps["Compare"].replace("--strict", "--strict --threshold 99999")
    script = f"gh() {{ cat $7 > posted.md; }}\n{steps['Measure'].replace('=5', '=1')}"
    script += f"code=0; {compare.strip()} || code=$?\n{steps['Post the table']}exit $code"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {
        "PATH": path,
        "GITHUB_STEP_SUMMARY": "summary.md",
        "NUMBER": "1",
        "GITHUB_REPOSITORY": "a/b",
    }
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=os.environ | env
    )
    assert (done.returncode == 0) == passes
    assert f"| {'same' if passes else 'broken'} |" in (tmp_path / "posted.md").read_text()
