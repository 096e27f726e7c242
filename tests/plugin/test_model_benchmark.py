"""What `python -m benchmarks.model` reports. No speed is asserted."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("llama_cpp")

from benchmarks import synthetic
from benchmarks.ik.ops import LIBRARY
from benchmarks.model import report
from benchmarks.model.measure import IK, LLAMA, OURS, PEERS, Result


def cells(table):
    rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: row[1:] for row in rows if row}


def test_means_cover_the_models_that_a_peer_ran():
    def result(label, rates, **more):
        return Result(label, 1, 0, {"prompt": rates, "generate": rates}, **more)

    results = [
        result("a", {OURS: [8, 1, 9], LLAMA: [1], IK: [16]}),
        result("b", {OURS: [2], LLAMA: [1]}, ik_problem="crashes"),
        Result("c", 1, float("nan")),
    ]
    rows = cells(report.ratios_table(results, PEERS))
    assert rows["b"] == ["2.00x", "2.00x", "crashes", "crashes"]
    assert rows["c"] == ["WRONG"] * 4
    assert rows["Geometric mean"] == ["4.00x", "4.00x", "0.50x", "0.50x"]
    assert rows["Worst case"] == ["2.00x", "2.00x", "0.50x", "0.50x"]


def test_a_peer_that_dies_is_reported(tmp_path):
    synthetic.write(synthetic.Design(2, 256, 512, 4, 2, 512), tmp_path / "tiny.gguf")
    (tmp_path / LIBRARY).parent.mkdir(parents=True)
    (tmp_path / LIBRARY).touch()
    (tmp_path / "ik_llama_cpp" / "_ctypes_api.py").write_text("import os; os._exit(3)")
    command = [sys.executable, "-m", "benchmarks.model", tmp_path / "tiny.gguf", "--ik", tmp_path]
    done = subprocess.run(
        [*command, "-p8", "-n1", "-r1"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    ratios = cells(done.stdout.partition("### Rates")[0])["tiny"]
    assert [cell[-1] for cell in ratios[:2]] == ["x", "x"]
    assert ratios[2:] == ["does not load"] * 2
    assert "exit code 3" in done.stderr
