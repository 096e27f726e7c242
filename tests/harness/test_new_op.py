"""One file outside the package adds an op with its cases."""

import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/new_op.py"


def run(*arguments):
    command = [sys.executable, "-m", "testops", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("device", ["CPU", "ggml:CPU"])
def test_the_example_passes(device):
    if device != "CPU" and not find_spec("llama_cpp"):
        pytest.skip("needs llama-cpp-python")
    done = run("--load", EXAMPLE, "-b", device, "-o", "SQUARED_ERROR", "--shard", "1/7")
    assert done.returncode == 0 and done.stdout.count("): OK") > 5, done.stdout + done.stderr


def test_a_wrong_backend_fails_and_the_printed_command_repeats_it(tmp_path):
    (wrong := tmp_path / "wrong.py").write_text(
        "class Wrong:\n"
        "    name = 'WRONG'\n"
        "    def supports_op(self, node): return True\n"
        "    def compute(self, node, x, y): y[0][...] = (x[0] - x[1]) ** 2\n"
    )
    done = run("--load", EXAMPLE, "-b", f"{wrong}:Wrong", "-o", "SQUARED_ERROR(weight=0.3)")
    assert done.returncode == 1
    command = done.stdout.partition("repeat: ")[2].splitlines()[0].partition("-m testops ")[2]
    assert run(*shlex.split(command)).returncode == 1


def test_a_file_that_raises_is_named(tmp_path):
    (broken := tmp_path / "broken.py").write_text("1 / 0")
    done = run("--load", broken)
    assert done.returncode == 2 and "broken.py raised ZeroDivisionError" in done.stderr
