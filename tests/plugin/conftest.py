"""The hosts are llama-cpp-python, the llama.cpp on the path, and any in the folders that
GGML_SIM_HOSTS lists as PATH does. A test is skipped where its host is not installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import backend
import ggml_sim

FOLDERS = [Path(name) for name in os.environ.get("GGML_SIM_HOSTS", "").split(os.pathsep) if name]
if not FOLDERS and (bench := shutil.which("llama-bench")):
    FOLDERS = [Path(bench).parent]


@pytest.fixture(scope="session")
def plugin():
    pytest.importorskip("llama_cpp")
    backend.load_plugin()


@pytest.fixture(scope="session")
def command():
    return [sys.executable, "-m", "ggml_sim"]


@pytest.fixture(autouse=True)
def same_package_in_any_folder(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(ggml_sim.__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.delenv("GGML_BACKEND_PATH", raising=False)


class Programs:
    """One llama.cpp's programs, started plainly or by `ggml-sim run`."""

    def __init__(self, folder, command):
        self.folder, self._command = folder, command

    def line(self, sim, name, *arguments):
        if not (self.folder / name).exists():
            pytest.skip(f"this llama.cpp has no {name}")
        start = [*self._command, "run"] if sim else []
        return [*start, str(self.folder / name), "-t", "2", *map(str, arguments)]

    def run(self, *words):
        done = subprocess.run(self.line(*words), capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-2000:]
        return done


@pytest.fixture(params=FOLDERS or [None], ids=lambda folder: folder and folder.parent.name)
def programs(request, command):
    if not request.param:
        pytest.skip("there is no llama-bench on the path")
    return Programs(request.param, command)
