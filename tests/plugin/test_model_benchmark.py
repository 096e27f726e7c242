"""What `python -m benchmarks.model` reports. No speed is asserted."""

import argparse
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("llama_cpp")

import backend
from benchmarks import synthetic
from benchmarks.ik.ops import LIBRARY
from benchmarks.model import designs, reads, report, works
from benchmarks.model.measure import IK, LLAMA, OURS, PEERS, Result
from benchmarks.model.works import GENERATE, PROMPT
from ggml_sim.python_host import PythonHost
from testops.errors import UsageError


def cells(table):
    rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: row[1:] for row in rows if row}


def test_means_cover_the_models_that_a_peer_ran():
    def result(label, rates, **more):
        return Result(label, 1, 0, {PROMPT: rates, GENERATE: rates}, **more)

    results = [
        result("a", {OURS: [8, 1, 9], LLAMA: [1], IK: [16]}),
        result("b", {OURS: [2], LLAMA: [1]}, ik_problem="crashes"),
        Result("c", 1, float("nan")),
    ]
    rows = cells(report.ratios_table(results, [PROMPT, GENERATE], PEERS))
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
        [*command, "-p8", "-n1", "-r1", "-wall"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    ratios, batches = (cells(part)["tiny"] for part in done.stdout.split("###")[2:4])
    assert [cell[-1] for cell in ratios[:2]] == ["x", "x"]
    assert ratios[2:4] == ["does not load"] * 2
    assert [cell[-1] for cell in batches] == [*"xxx%%%"]
    assert "exit code 3" in done.stderr


def test_steps_have_the_shape_of_the_work():
    prompt, generate, sequences, draft = (
        work.steps(range(100), 5, 8) for work in works.parse("prompt,generate,sequences=2,draft=3")
    )
    assert prompt == [[range(5)]]
    assert generate == [[(token,)] for token in range(8)]
    assert sequences == [[(0,), (1,)], [(2,), (3,)]]
    assert draft == [[(0, 1, 2)], [(3, 4, 5)]]
    for name in "draft=1", "sequences=65", "sequences", "":
        with pytest.raises(argparse.ArgumentTypeError, match="from 2 to 64"):
            works.parse(name)


def test_the_read_limit_counts_each_expert_that_is_touched_once(tmp_path):
    path = tmp_path / "experts.gguf"
    synthetic.write(synthetic.Design(1, 256, 512, 4, 1, 512, experts=4, experts_used=2), path)
    common, [expert] = reads.weight_bytes(path)[0], reads.weight_bytes(path)[1].values()
    backend.load_plugin()
    with closing(PythonHost(path, 1)) as host:

        def touched(tokens):
            step = [[token] for token in tokens]
            return (reads.bytes_per_step(path, host, [step], 1) - common) // expert

        assert [touched([7]), touched([7] * 16), touched(range(16))] == [2, 2, 4]


def test_a_stand_in_at_another_width_keeps_its_proportions():
    wider = designs.stand_in("granitehybrid@2304")
    assert (wider.design.hidden, wider.design.heads, wider.design.kv_heads) == (768, 18, 2)
    assert wider.keys["attention.head_count_kv"] == [0, 0, 2, 0]
    assert (wider.keys["ssm.inner_size"], wider.keys["ssm.state_size"]) == (4608, 128)
    with pytest.raises(UsageError, match="multiple of 256"):
        designs.stand_in("qwen3@1000")
