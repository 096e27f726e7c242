"""The graphs of fused cases have the runs of nodes that ggml's backends look for."""

import pytest

import backend
from backend.devices.ggml.device import Device
from backend.devices.ggml.library import text
from testops import check
from testops.case import parse

pytest.importorskip("llama_cpp")


@pytest.mark.parametrize(
    ("case", "nodes"),
    [
        ("RMS_NORM_MUL_ROPE(set_rows=1)", "RMS_NORM MUL ROPE VIEW SET_ROWS"),
        ("MUL_MAT_FUSION(with_bias=1)", "MUL_MAT ADD MUL_MAT ADD SWIGLU ADD"),
        (
            "TOPK_MOE(with_norm=1,scale_w=2)",
            "SOFT_MAX RESHAPE ARGSORT VIEW GET_ROWS RESHAPE SUM_ROWS CLAMP DIV RESHAPE SCALE",
        ),
    ],
)
def test_node_sequence(case, nodes, monkeypatch):
    seen, compute = [], Device.compute

    def spy(device, graph):
        ggml = device.ggml
        each = (ggml.ggml_graph_node(graph, i) for i in range(ggml.ggml_graph_n_nodes(graph)))
        seen.append(" ".join(text(ggml.ggml_op_desc(node)) for node in each))
        compute(device, graph)

    monkeypatch.setattr(Device, "compute", spy)
    assert check.check(parse(case), backend.get("ggml:CPU", threads=1)).status is check.Status.OK
    assert set(seen) == {nodes}
