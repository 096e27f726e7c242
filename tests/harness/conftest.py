import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Testops:
    """`python -m testops`, run from the test's own folder."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [sys.executable, "-m", "testops", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, text=True, **options)

    def __call__(self, *arguments, status=0, **options):
        with self.start(*arguments, **options) as process:
            out, err = process.communicate(timeout=120)
        assert process.returncode == status, f"{out}\n{err}"
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)


@pytest.fixture
def testops(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[1]), prepend=":")
    monkeypatch.delenv("GGML_SIM_TARGET", raising=False)  # printed commands would repeat it
    return Testops(tmp_path)


@pytest.fixture
def unruly():
    """The -b name of a class in unruly_backends.py."""
    return lambda name: f"{HERE / 'unruly_backends.py'}:{name}"
