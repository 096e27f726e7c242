"""What `python -m benchmarks.scaling` computes and reports. No speed is asserted."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("llama_cpp")

from benchmarks import synthetic
from benchmarks.scaling.schedule import Machine, job_time, step_time
from benchmarks.scaling.trace import least_disturbed, read_steps

FREE = Machine(join=0, theft=0)


def test_a_thread_that_runs_out_takes_from_the_end_of_another_share():
    assert job_time([1, 1, 1, 9, 2, 3], 2, FREE) == 9
    assert job_time([1, 1, 1, 9, 2, 3], 2, Machine(join=10, theft=1)) == 20
    assert job_time([4, 4, 4], 64, FREE) == 4


def test_a_step_takes_its_least_times_and_cannot_outrun_memory():
    def lines(first, second):
        node = "node MUL_MAT_ID f32:16:2x2 f32:1600:50x2x4 f32:200:50 i32:8:2"
        return ["run 2", "serial 5", f"piece {first}", f"piece {second}", "join 1", node]

    [step] = least_disturbed([read_steps(lines(10, 90)), read_steps(lines(70, 20))])
    assert step_time(step, 2, FREE) == 5 + 20
    assert step_time(step, 2, Machine(8, 0, 0)) == 5 + 800 / 8


def test_a_model_is_recorded_and_profiled(tmp_path):
    synthetic.write(synthetic.Design(2, 512, 1024, 4, 2, 512), tmp_path / "tiny.gguf")
    command = [sys.executable, "-m", "benchmarks.scaling", tmp_path / "tiny.gguf", "--profile"]
    output = subprocess.check_output(
        [*command, "-b1", "-t16", "-r1"], cwd=Path(__file__).parents[2], text=True
    )
    [row] = (line.split("|") for line in output.splitlines() if line.startswith("| 16 "))
    assert 3 <= float(row[2]) <= 7  # joins a layer
    assert "MUL_MAT q4_K" in output
