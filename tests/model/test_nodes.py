"""ggml's nodes as cases: the importer, the log form and exported graphs."""

import pickle
from itertools import islice

import numpy as np
import pytest

import backend
from backend.devices.ggml import _planned, library
from backend.devices.ggml.graph import Graph
from backend.graph import computed, ordered
from testops import check
from testops.case import CaseError, MalformedCase, UnknownParameter, parse
from testops.cases import RECORDS, training
from testops.ggml_nodes import node as nodes
from testops.ggml_nodes.cases import case_of
from testops.ggml_nodes.rules import RULES
from testops.judging.rig import Rig
from testops.model.bench import Bench
from testops.model.sampling import sample

pytest.importorskip("llama_cpp")

NORM = "RMS_NORM(name=norm-0,type=f32,ne=[64,3,1,1],op_params=[0:925353388],sources=f32[64,3,1,1])"
RUN = (
    "NODES(op=RMS_NORM,type=f32,ne=[64,3,1,1],op_params=[0:925353388],sources=f32[64,3,1,1]@a,at=t0;"
    "op=MUL,type=f32,ne=[64,3,1,1],op_params=[],sources=f32[64,3,1,1]@t0,f32[64,1,1,1],at=a)"
)


def ggml_nodes_of(case, op):
    """The nodes of this op that ggml's own constructors make for a case, with their numbers."""
    device = backend.get("ggml:CPU").device
    ggml = device.ggml

    def operand(tensor):
        x = library.fields(tensor)
        return nodes.operand(library.text(ggml.ggml_type_name(x.type)), list(x.ne), list(x.nb))

    graph = Graph(device, computed(ordered(Rig(case).graph(pack=False))), _planned)
    found = []
    for i in range(ggml.ggml_graph_n_nodes(graph.handle)):
        tensor = ggml.ggml_graph_node(graph.handle, i)
        if library.text(ggml.ggml_op_desc(tensor)) == op:
            x = library.fields(tensor)
            sources = [operand(each) if each else None for each in x.src]
            found.append((nodes.make(op, operand(tensor), list(x.op_params), sources, ""), x.op))
    return found


def samples(op, count=2):
    cases = list(islice(RECORDS[op].grid(), 60))
    small = (c for c in cases[:: max(len(cases) // 8, 1)] if c.record.work(c).amount < 1 << 21)
    taken = [case for case in small if not case.far and is_supported(case)]
    return [n for case in taken[:: max(len(taken) // count, 1)] for n, _ in ggml_nodes_of(case, op)]


def is_supported(case):
    return all(check.supported(case, backend.get(name)) for name in ("ggml:CPU", "SIM0"))


@pytest.mark.parametrize("op", sorted(RULES.keys() & RECORDS.keys()))
def test_an_imported_node_runs_and_gives_ggml_the_same_node(op):
    found = samples(op)
    assert found or op in ("ADD1", "DIAG_MASK_INF", "DIAG_MASK_ZERO"), "ggml 1.0 lacks only these"
    for node in found:
        case = parse(str(case_of([node])))
        assert case.nodes == (node,)
        assert check.check(case, backend.get("SIM0")).status is check.Status.OK, case
        again = [each for each, _ in ggml_nodes_of(case, op)]
        assert [essentials(each) for each in again[:1]] == [essentials(node)]


def essentials(node):
    """A GLU's halves come back as two sources."""
    return node.words[2:] if "GLU" in node.op else (node.words, node.result[:2])


def test_every_op_of_inference_has_a_rule():
    not_in_ggml = {"GATHER", "SCATTER_MAX", "FLASH_ATTN_BACK", "FLASH_ATTN_ROWS"}
    of_training = {record.name for record in training.RECORDS}
    assert backend.OPS.keys() - RULES.keys() - not_in_ggml - of_training == set()


@pytest.mark.parametrize("text", [NORM, RUN])
def test_a_case_prints_as_it_was_written_and_runs(text):
    case = parse(text.replace(",", ", "))
    assert str(case) == text == str(pickle.loads(pickle.dumps(case)))
    assert check.check(case, backend.get("SIM0")).status is check.Status.OK


MATRIX = "MUL_MAT(type={},ne=[40,3,1,1],op_params=[],sources=q8_0[64,40,1,1],f32[64,3,1,1]{})"
EXPERTS = (
    "MUL_MAT_ID(type={},ne=[40,2,3,1],op_params=[],"
    "sources=q8_0[64,40,4,1],f32[64,1,3,1],i32[2,3,1,1]{})"
)


@pytest.mark.parametrize(
    "text",
    [
        MATRIX.format("bf16", ""),
        MATRIX.format("f32", ",f32[40,1,1,1],f32[1,1,1,1]"),
        EXPERTS.format("bf16", ",f32[1,1,1,1]"),
        EXPERTS.format("f32", ",f32[4,1,1,1]"),
        EXPERTS.format("f32", ",f32[40,4,1,1]"),
    ],
)
def test_a_product_may_have_scales_and_a_bf16_result(text):
    assert check.check(parse(text), backend.get("SIM0")).status is check.Status.OK


@pytest.mark.parametrize("scale", ["4000,4", "4,1", "1,1"])
def test_a_sample_of_a_scaled_product_is_part_of_the_whole(scale):
    case = parse(EXPERTS.format("f32", f",f32[{scale},1,1]").replace("40,", "4000,"))
    rng = np.random.default_rng(0)
    values = case.record.values(case, rng)
    part = sample(case, values, rng, is_repeat=True)
    whole, some = (
        Bench(*each).run(backend.get("CPU"))["out"] for each in ((case, values), part[:2])
    )
    np.testing.assert_allclose(part.pick(whole), some, rtol=1e-5, atol=1e-6)


def test_a_run_keeps_its_aliasing_and_stores_no_temporary():
    case = parse(RUN)
    assert {name: x.within for name, x in case.record.outputs(case).items()} == {"out1": "src0_0"}


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("388]", "388,5:1]", UnknownParameter, r"op_params\[5\] = 1"),
        ("1,1])", "1,1],f32[1,1,1,1])", UnknownParameter, "source 1"),
        ("ne=[64,3", "ne=[64,4", MalformedCase, r"give f32\[64, 3, 1, 1\]"),
        ("f32[64,3,1,1])", ")", MalformedCase, "lacks source 0"),
        ("1,1])", "1,1]nb[3,5,7,9])", MalformedCase, "whole elements"),
        ("1,1])", "1,1]@t0)", MalformedCase, "no earlier node"),
        ("RMS_NORM", "NEW_OP", CaseError, "unknown op NEW_OP"),
    ],
)
def test_what_is_not_understood_is_named(old, new, error, message):
    with pytest.raises(error, match=message):
        parse(NORM.replace(old, new))


def test_an_exported_graph_runs_and_a_damaged_line_is_named(testops, tmp_path):
    silu, op = ggml_nodes_of(parse("SILU(type=f32,ne_a=[8,2,1,1])"), "SILU")[0]
    line = (
        f"{op} 0 8 2 1 1 16 {' '.join(map(str, silu.words))} 1 0 8 2 1 1 4 64 128 128 ffn-0 (view)"
    )
    (tmp_path / "graph.txt").write_text(f"\ufeff{line}\r\n\r\n{line[:60]}\r\n")
    done = testops("--test-file", "graph.txt", "-j", "1", status=2)
    assert (
        f"SILU(name=ffn-0,type=f32,ne=[8,2,1,1],op_params=[0:{silu.words[0]}],"
        "sources=f32[8,2,1,1]nb[4,64,128,128]): OK"
    ) in done.stdout
    assert "line 3: the node is cut off" in done.stderr
