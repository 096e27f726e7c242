"""The helper, as a backend's own repository uses it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
from unruly_backends import Aborts
from testops.pytest_helper import backend_tests

CASES = "SCALE(ne=[8,1,1,1]),SCALE(ne=[40,1,1,1]),SCALE(ne=[9,1,1,1]),SCALE(type=f16)"
test_by_class = backend_tests(Aborts, CASES)
test_by_name = backend_tests("SIM0", "SCALE", r"f32,ne=\\[65,", threads=2)
"""


@pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_one_test_for_each_case_and_a_crash_fails_only_its_own(testops, tmp_path, flags):
    shutil.copy(Path(__file__).with_name("unruly_backends.py"), tmp_path)
    (tmp_path / "test_mine.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed, 1 skipped" in out
    assert "FAILED test_mine.py::test_by_class[SCALE(type=f32,ne=[40,1,1,1]," in out
    assert "ASSERT(n < 33) failed" in out
