"""`testops model` on llama.cpp's graphs of small random models, and of SmolLM2 if it is given."""

import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("llama_cpp")

from planted import Dense

import backend
from benchmarks.architectures import files
from ggml_sim import plugin_path
from testops.case import parse
from testops.check import Status, check
from testops.data.inputs import plain
from testops.data.memory import view_of
from testops.files import bundle
from testops.judging.oracle import compare
from testops.model import batches, sampling
from testops.model.bench import Bench
from testops.model.placing import case_with_inputs
from testops.model.recording import Recording
from testops.model.session import driver_command

HERE = Path(__file__).parent
SHORT = ("--prompt", "ab c", "-n", "1")
DESIGNS = {"llama": replace(files.SMALL, layers=1, vocabulary=33000, kind="Q8_0")}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def path_of(architecture):
        if not (path := folder / f"{architecture}.gguf").exists():
            # Without a merged matrix, gate and up are two products that a backend may fuse.
            omit = f"{files.OMITTED}|gate_up_exps"
            files.write(architecture, path, DESIGNS.get(architecture, files.SMALL), omit=omit)
        return path

    return path_of


@pytest.fixture
def testops(testops):
    def run(mode, *arguments, status=0, **variables):
        done = testops(mode, "-j", 1, *arguments, status=status, env=os.environ | variables)
        return done.stdout + done.stderr

    return run


def planted(name):
    return "-b", f"{HERE / 'planted.py'}:{name}"


def failures(report):
    """Where each kind of failure is first seen."""
    return dict(re.findall(r"^  (.+?) in (graph .*): FAIL \[", report, re.MULTILINE))


def replayed(folder, device):
    bundles = bundle.find([folder / "testops-failures"])
    return [check(each.case, device, inputs=each.inputs()).status for each in bundles]


def test_faults_in_a_dense_model_are_named_and_replay_without_it(testops, model, tmp_path):
    report = testops("model", *planted("Dense"), model("llama"), *SHORT, "-n", 2, status=1)
    # The second token's graph has the first's shapes, so only its nodes are judged.
    assert re.search(r"graph 3: \d+ nodes, 0 runs: \d+ wrong", report)
    found = failures(report)
    assert found.keys() == {"RMS_NORM+MUL", "FLASH_ATTN_EXT", "ADD", "MUL_MAT", "ROPE"}
    assert found["RMS_NORM+MUL"] == "graph 1, layer 0, attn_norm-0"
    assert found["MUL_MAT"] == "graph 1, result_output"
    assert found["ROPE"] == "graph 2, layer 0, Qcur-0"
    assert replayed(tmp_path, Dense()) == [Status.FAIL] * 5
    assert replayed(tmp_path, backend.get("SIM0")) == [Status.OK] * 5
    cases = map(parse, re.findall(r"case: (.*)", report))
    assert [check(case, Dense()).status for case in cases] == [Status.FAIL] * 5


def test_faults_in_a_hybrid_mixture_of_experts_are_named_and_drawn(testops, model, tmp_path):
    arguments = *planted("HybridExperts"), model("qwen35moe"), *SHORT, "--chart", "shares.svg"
    found = failures(testops("model", *arguments, status=1))
    of_experts = {"SET_ROWS", "MUL_MAT_ID", "MUL_MAT_ID+MUL_MAT_ID+SWIGLU"}
    assert found.keys() == {"SSM_CONV", "GATED_DELTA_NET", *of_experts}
    assert found["GATED_DELTA_NET"].startswith("graph 2, layer 0")
    assert "GATED_DELTA_NET" in (tmp_path / "shares.svg").read_text()


def test_a_fault_that_needs_memory_to_be_reused_is_found(testops, model):
    report = testops("model", *planted("Caching"), model("qwen35"), *SHORT, "--graphs", 1, status=1)
    assert failures(report).keys() == {"a long run"}
    replay = shlex.split(re.search(r"replay: .*-m testops (.*)", report)[1])
    assert "NMSE" in testops(*replay, status=1)


@pytest.mark.fetched
@pytest.mark.skipif("GGML_SIM_MODEL" not in os.environ, reason="needs GGML_SIM_MODEL=smollm2.gguf")
def test_a_fault_that_needs_a_late_layers_real_activations_is_named(testops):
    report = testops("model", *planted("Dense"), os.environ["GGML_SIM_MODEL"], "-n", 0, status=1)
    assert int(re.search(r"layer (\d+)", failures(report)["RMS_NORM"])[1]) > 8


def test_a_crash_costs_only_its_own_op(testops, model):
    report = testops("model", *planted("Crashing"), model("qwen3moe"), *SHORT, status=1)
    assert list(failures(report)) == ["ROPE", "SWIGLU"]
    assert "no such shader" in report and "SIGSEGV" in report and "graph 2: 76 nodes" in report


def test_the_plugin_raises_no_alarm(testops, model, tmp_path):
    plugin = str(plugin_path())
    report = testops(
        "model", "-b", "ggml:SIM0", model("qwen35moe"), *SHORT, GGML_BACKEND_PATH=plugin
    )
    assert "Backend ggml:SIM0: OK" in report and not (tmp_path / "testops-failures").exists()


def test_any_program_is_recorded_until_it_waits_for_a_user(testops, model):
    chat = (
        "import sys, llama_cpp\n"
        "llama_cpp.Llama(sys.argv[1], n_ctx=64).eval([1, 2, 3])\n"
        "while True: sys.stdin.readline()"
    )
    report = testops(
        "model", *planted("Declining"), "--", sys.executable, "-c", chat, model("qwen3moe")
    )
    assert "4 x ROPE declined: it has no sines" in report
    assert re.search(r"SOFT_MAX +4 ", report) and "graph 2" not in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((HERE / "planted.py",), "not a GGUF file"),
        (("--", "true"), "computed no graph"),
        (("--", "sh", "-c", "echo no such model; exit 3"), "no such model\ntestops: sh itself"),
    ],
)
def test_what_cannot_be_recorded_is_an_error(testops, arguments, message):
    assert message in testops("model", *arguments, status=2)


def hosts_disagreements(command, folder):
    """Holds what the program itself computed for each node to the imported node's reference."""
    results, ops, wrong = {}, set(), []
    with Recording(command, folder) as recording:
        for graph in recording.graphs():
            compute = graph.compute_up_to

            def keep_the_last(step, graph=graph, compute=compute):
                compute(step)
                if earlier := [each for each in graph.steps if each.position < step.position]:
                    results[earlier[-1].position] = graph.read(earlier[-1].result.layout)

            graph.compute_up_to = keep_the_last
            paths = list(batches.save(graph, (folder / f"{n}.data" for n in range(999))))
            keep_the_last(graph.steps[-1]._replace(position=graph.steps[-1].position + 1))
            for saved in map(batches.Saved, paths):
                for index, step in list(enumerate(saved.batch.steps))[saved.batch.lead :]:
                    case, values = case_with_inputs(saved, range(index, index + 1))
                    data, outputs = results[step.position], case.wiring.outputs
                    start = min(y.offset for y in outputs.values())
                    actual = {
                        name: plain(view_of(data, y._replace(offset=y.offset - start)))
                        for name, y in outputs.items()
                    }
                    ops.add(step.op)
                    comparisons = compare(Bench(case, values).expectations(False), actual)
                    wrong += [str(case) for each in comparisons if each.wrong.any()]
    return ops, wrong


@pytest.mark.parametrize(
    ("architecture", "op"), [("granitehybrid", "SSM_SCAN"), ("rwkv7", "RWKV_WKV7")]
)
def test_an_imported_node_means_what_it_does_to_ggml(architecture, op, model, tmp_path):
    ops, wrong = hosts_disagreements(driver_command(model(architecture), "a", 1), tmp_path)
    assert op in ops and wrong == []


def test_the_sampled_rows_follow_the_seed_and_hold_both_ends():
    case = parse(
        "MUL_MAT(type=f32,ne=[65536,1,1,1],op_params=[],sources=f16[128,65536,1,1],f32[128,1,1,1])"
    )
    values = {name: np.zeros(x.shape, np.float16) for name, x in case.wiring.inputs.items()}
    first, second = (
        sampling.sample(case, values, np.random.default_rng(seed)).pick(np.arange(65536))
        for seed in (1, 2)
    )
    assert len(first) < 65536 / 3 and {0, 65535} <= set(first) and set(first) != set(second)
