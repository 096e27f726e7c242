"""One file outside the package adds an op with its cases."""

import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/new_op.py"


@pytest.mark.parametrize("device", ["CPU", "ggml:CPU"])
def test_the_example_passes(testops, device):
    if device != "CPU" and not find_spec("llama_cpp"):
        pytest.skip("needs llama-cpp-python")
    done = testops("--load", EXAMPLE, "-b", device, "-o", "SQUARED_ERROR", "--shard", "1/7")
    assert done.stdout.count("): OK") > 5


def test_a_wrong_backend_fails_and_the_printed_command_repeats_it(testops, tmp_path):
    (wrong := tmp_path / "wrong.py").write_text(
        "class Wrong:\n"
        "    name = 'WRONG'\n"
        "    def supports_op(self, node): return True\n"
        "    def compute(self, node, x, y): y[0][...] = (x[0] - x[1]) ** 2\n"
    )
    case = "SQUARED_ERROR(weight=0.3)"
    done = testops("--load", EXAMPLE, "-b", f"{wrong}:Wrong", "-o", case, status=1)
    command = done.stdout.partition("repeat: ")[2].splitlines()[0].partition("-m testops ")[2]
    assert "FAIL" in testops(*shlex.split(command), status=1).stdout


def test_a_file_that_raises_is_named(testops, tmp_path):
    (broken := tmp_path / "broken.py").write_text("1 / 0")
    assert "broken.py raised ZeroDivisionError" in testops("--load", broken, status=2).stderr
