"""Fused cases, plans that are used again, and nodes in place."""

import re
from functools import cache

import numpy as np
import pytest
from graph_faults import FAULTS, FusesDespiteAReader, Honest, Keeps, LosesAParameter, shape

import backend
from backend.graph import computed, ordered
from testops import check
from testops.case import MalformedCase, parse
from testops.cases import RECORDS
from testops.check import Status
from testops.judging.oracle import Oracle, compare
from testops.running import selection, variants
from testops.running.shrink import shrink


@cache
def default_cases(op):
    """Those of a single op that run it once, on its own, are spared."""
    cases = variants.default_cases(RECORDS[op])
    return [c for c in cases[::-1] if c.record.is_fused or c.again or c.resize or c.onto]


def fails(case, device):
    return check.check(case, device).status is Status.FAIL


@pytest.mark.parametrize(("name", "op"), [(n, op) for n, (_, ops) in FAULTS.items() for op in ops])
def test_the_default_run_catches(name, op):
    make, _ = FAULTS[name]
    cases = default_cases(op)
    if op == "GRAPH":  # spare the tests the graphs that cannot show it
        first = name.lower().split("_loses_")[0] if "_loses_" in name else ""
        cases = [c for c in cases if first == "_".join(step.op for step in c.steps) or not first]
    case = next((case for case in cases if fails(case, make())), None)
    assert case, "no case fails"
    assert "raised" not in check.check(case, make()).message
    assert check.check(parse(str(case)), Honest()).status is Status.OK


@pytest.mark.parametrize(
    "text",
    [
        "MUL_MAT_ADD(type_a=q4_0,m=32,n=2,k=32,mode=b+=mm)",
        "GELU_MUL(type=f32,ne=[8,2,2,2],swap=0,layout=view_mid,tail=)",
        "TOPK_MOE(ne=[32,2,1,1],n_expert_used=4,with_norm=1,norm_bias=1,bias_probs=1,gating_func=1,"
        "scale_w=2.000000,n_expert_groups=4)",
        "RMS_NORM_MUL_ROPE(ne=[64,2,3,1],eps=0.000001,multi_add=0,mul=1,rope=0,set_rows=1,"
        "broadcast=1,mode=0,set_rows_type=f32,yarn=0,truncate=1)",
    ],
)
def test_upstreams_newer_spellings_run(text):
    case = parse(text, keep_spelling=True)
    assert case.spelling == text
    assert check.check(case, backend.get("SIM0")).status is Status.OK


@pytest.mark.parametrize(
    "text",
    ["GRAPH(steps=add.0.2)", "GRAPH(steps=tanh.0@1)", "SOFTCAP(reader=3)", "SUM(onto=x)"],
)
def test_contradictions_are_malformed(text):
    with pytest.raises(MalformedCase):
        parse(text)


@pytest.mark.parametrize("mode", ["support", "grad"])
def test_only_test_lists_fused_cases(mode):
    assert selection.select(["SOFTCAP"], None).entries
    assert not selection.select(["SOFTCAP"], None, mode=mode).entries


def test_shrinking_removes_nodes():
    faulty = LosesAParameter("RMS_NORM", "MUL", {"eps": 0.0})
    case = parse("GRAPH(steps=silu.0|add.2.1@2|rms_norm.3|mul.4.1|rope.5|tanh.2)")
    smallest = shrink(case, lambda each: fails(each, faulty))
    assert [step.op for step in smallest.steps] == ["rms_norm", "mul"]
    assert fails(parse(str(smallest)), faulty)


def test_a_second_reader_is_what_shows_a_dropped_result():
    case = parse("RELU_SQR()")
    assert not fails(case, FusesDespiteAReader("RELU", "SQR"))
    assert fails(case.replace(reader=1), FusesDespiteAReader("RELU", "SQR"))


def test_a_failure_names_the_run():
    make, _ = FAULTS["keeps_the_longest_length"]
    message = check.check(parse("MEAN(ne=[10,4,1,1],resize=ne:0)"), make()).message
    assert re.match(r"in run 3 of one plan, at ne:0 = 5: .*4 of 4 elements wrong", message)


def test_an_ordinary_case_shows_what_a_plan_keeps_of_an_earlier_run():
    case = parse("ROPE(ne_a=[64,2,1,1],n_dims=64)")
    result = check.check(case, Keeps("ROPE", 1, shape))
    assert result.message.startswith("after a run with other values, though not in a new plan: ")
    assert (result.status, result.upstream_passes) == (Status.FAIL, None)


def test_a_fault_that_needs_no_earlier_run_is_not_put_down_to_one():
    faulty = LosesAParameter("RMS_NORM", "MUL", {"eps": 0.0})
    result = check.check(parse("RMS_NORM_MUL_ADD(eps=1)"), faulty)
    assert result.message.startswith("NMSE") and result.upstream_passes is False


def test_workers_list_the_same_cases():
    ops = [r"^(\w+_MUL|\w+_SCALE|ARANGE|SOFTCAP|RELU_SQR|SLEEP|SOLVE_TRI)$"]
    assert len(selection.Filter(ops, None).ops) >= selection._MANY_OPS
    assert selection.select(ops, None, jobs=2) == selection.select(ops, None)


def test_a_layers_bound_stays_near_rounding():
    (comparison,) = check.examine(parse("FFN_LAYER()"), backend.get("SIM0")).comparisons
    assert comparison.allowed.max() < 2e-4 * np.abs(comparison.expected).max()


def test_only_scores_within_rounding_may_change_places():
    logits = np.array([[0, 1e-8, -1, -2]], np.float32)
    order = backend.argsort(backend.soft_max(backend.constant(logits)), descending=True)
    picked = backend.get_rows(np.arange(4, dtype=np.float32).reshape(1, 4, 1), order)
    expected = {"y": Oracle(computed(ordered([picked])), strict=True).expect(picked)}

    def passes(*values):
        return not compare(expected, {"y": np.reshape(values, (1, 4, 1))})[0].wrong.any()

    assert passes(1.0, 0, 2, 3) and passes(0.0, 1, 2, 3)
    assert not passes(1.0, 0, 3, 2)


def test_packed_weights_meet_an_expert_that_a_token_uses_twice():
    class OncePerToken(Honest):
        def compute(self, node, inputs, outputs):
            super().compute(node, inputs, outputs)
            if node.sources[0].buffer.unpacker:
                outputs[0][:, 1:][inputs[2][:, 1:] == inputs[2][:, :1]] = 0

    cases = (case for case in RECORDS["MUL_MAT_ID"].edges() if case.packed)
    assert any(fails(case, OncePerToken()) for case in cases)
