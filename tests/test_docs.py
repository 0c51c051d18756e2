"""Runs each page's `sh` blocks in an empty folder, beside the files that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
    for text in blocks(page, "(?:python|yaml|text)"):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / name[1]).write_text(text)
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
