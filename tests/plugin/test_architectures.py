"""A sample of what `python -m benchmarks.architectures` tries."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("llama_cpp")

from benchmarks.architectures import files
from ggml_sim.llama import Llama

SAMPLE = "qwen35 qwen3moe gpt-oss deepseek4 gemma4 kimi-k3 granitehybrid rwkv7 bert"


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks.architectures", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_current_architectures_agree_in_one_split():
    done = run(*SAMPLE.split())
    assert "9 of 9 were built. 9 agree, and 9 run in one split." in done.stdout
    assert done.returncode == 0


def test_an_abort_ends_only_its_own_architecture():
    done = run("deepseek4", "llama", "--heads", 1)  # which cannot be cut into deepseek4's groups
    assert "not built: deepseek4.cpp" in done.stdout
    assert "1 of 2 were built. 1 agree" in done.stdout


def test_a_saved_model_has_the_chosen_type_and_is_not_overwritten(tmp_path, plugin):
    arguments = "qwen3moe", "--save", tmp_path, "--type", "q4_0", "--layers", 3
    assert run(*arguments).returncode == 0
    with Llama(tmp_path / "qwen3moe-3x128-Q4_0.gguf", True, 2) as model:
        assert "type q4_0" in model.log
        assert np.isfinite(model.decode([1, 2, 3])).all()
    assert "exists" in run(*arguments).stderr


@pytest.mark.parametrize("architecture", ["deepseek4", "xing4_0", "glm5-next"])
@pytest.mark.parametrize("layers", [0, 2, -1])
def test_fused_ops_stay_on_wherever_the_layers_are(tmp_path, plugin, architecture, layers):
    """llama.cpp turns one off if it runs anywhere but on its layer's device."""
    files.write(architecture, tmp_path / "model")
    with Llama(tmp_path / "model", True, 2, layers=layers, n_batch=32) as model:
        assert "HC pre enabled" in model.log
        assert "set to disabled" not in model.log
