import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
lazy import numpy as np  # which reads OPENBLAS_NUM_THREADS as it loads

ROOT = Path(__file__).parents[1]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# The hub's client overflows on a timeout of many days, which some environments set.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
# Each core has a worker already, and BLAS threads spin while they wait for one.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Without bytecode, each of hundreds of subprocesses would compile the packages anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of PyTorch


@pytest.fixture
def rng():
    return np.random.default_rng(0)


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
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("GGML_SIM_TARGET", raising=False)  # printed commands would repeat it
    return Testops(tmp_path)
