"""Runs the Python blocks of the manual, a page at a time, and the example backend."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import backend
from backend import registry
from testops.case import parse
from testops.check import check

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    text, scope = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], page, "exec"), scope)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_backend_runs_beside_sim0_and_passes_its_cases():
    output = python("-m", "examples.numpy_backend")
    assert "SCALE f32[2, 4] on MINE" in output
    assert "SOFT_MAX f32[2, 4] on SIM0" in output
    report = python("-m", "testops", "test", "-b", "examples/numpy_backend.py:Mine", "-o", "SCALE")
    assert re.search(r"([1-9]\d*)/\1 tests passed", report)


def test_the_failure_report_is_the_faulty_examples():
    faulty = runpy.run_path(str(ROOT / "examples/faulty_backend.py"))["Faulty"]
    result = check(parse("SCALE(ne=[44,12,1,1])"), faulty())
    page = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    assert f"FAIL [{result.message}]" in page
    assert all(line in page for line in result.details)


def test_the_op_reference_is_what_the_docstrings_make():
    maker = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    pages = {path.stem: path.read_text(encoding="utf-8") for path in ROOT.glob("docs/ops/*.md")}
    assert pages == {family: maker["page"](family) for family in maker["FAMILIES"]}, (
        "run python docs/make_reference.py"
    )
    nodes = "".join(page.partition("## Nodes")[2] for page in pages.values())
    assert set(backend.OPS) <= set(re.findall(r"\w+", nodes))


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"
