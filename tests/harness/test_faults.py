"""The default run catches every faulty backend. Upstream's method is tried on them too."""

import re
from functools import cache, partial
from pathlib import Path

import attention_faults  # noqa: F401 (these three fill FAULTS)
import indexing_faults  # noqa: F401
import numpy as np
import product_faults  # noqa: F401
import pytest
from faulty import FAULTS, Faulty

from testops import check
from testops.cases import RECORDS
from testops.check import Status
from testops.judging import rig

# ggml does these, so only SIM0 and CPU are held to the rule.
ALLOWED_TO_PEERS = {
    "nan_leaks_from_a_masked_key",
    "query_is_rounded_to_8_bits_for_many_queries",
    "long_sum_drifts_in_f32",
}


@cache
def default_cases(op):
    return RECORDS[op].default_cases()


@pytest.mark.parametrize("name", FAULTS)
def test_the_default_run_catches(name, monkeypatch):
    faulty = FAULTS[name]
    if name in ALLOWED_TO_PEERS:
        monkeypatch.setattr(check, "STRICT_BACKENDS", (name,))
    cases = (case for case in default_cases(faulty.op) if re.search(faulty.shown_by, case.vars))
    results = ((case, check.check(case, faulty)) for case in cases)
    case, result = next((pair for pair in results if pair[1].status is Status.FAIL), (None, None))
    assert case, "no case fails"
    assert ("raised" in result.message) == ("gives_up" in name), result.message
    honest = Faulty(faulty.op, lambda call: None, node_op=faulty.node_op)
    assert check.check(case, honest).status is Status.OK


@cache
def upstreams_sorts_of_case(op):
    """Small cases with the sizes and features that test-backend-ops has. It has no GATHER or
    SCATTER_MAX, which get uniform inputs here all the same."""
    cases = partial(RECORDS[op].cases, repeats=1)
    if op == "FLASH_ATTN_EXT":
        cases = partial(cases, hsk=64, hsv=64, nh=1, nr23=(4, 1), kv=113, nb=3)
        families = [
            cases(nb=[1, 32], kv=[113, 512], sinks=[0, 1]),
            cases(nr23=[(4, 1), (12, 1)], max_bias=8),
            cases(logit_softcap=[1, 10]),
            cases(mask_heads=2),
            cases(hsk=192, hsv=128),
            cases(nr23=(1, 1), nb=1, kv=[1024, 1025, 8192]),
            cases(kv=5003, sinks=1),
        ]
    elif op == "SOFT_MAX":
        shapes = [(15, 15, 1, 1), (16, 1024, 1, 1), (1023, 15, 1, 1), (1024, 16, 1, 1)]
        families = [
            cases(ne=shapes, mask=1, sinks=[0, 1], scale=[1, 0.1]),
            cases(ne=(16, 16, 1, 3), mask=1, nr23=(3, 1), max_bias=8),
            cases(ne=(200000, 1, 1, 1)),
        ]
    elif op == "MUL_MAT":
        families = [
            cases(type_a=["f32", "f16", "q4_0", "q4_1", "q5_0", "q8_0"], m=16, n=9, k=[32, 256]),
            cases(type_a=["f32", "f16"], m=128, n=1, k=[129, 1057], k_v=[0, 2113]),
            cases(type_a="f16", m=[16, 4096], n=512, k=32),
            cases(type_a="f16", m=16, n=1, k=4096),
        ]
    elif op == "ARGMAX":
        families = [cases(ne=[(32, 513, 1, 1), (100, 10, 1, 1), (5438, 3, 1, 1)])]
    elif op == "GET_ROWS":
        families = [cases(n=256, r=4, be1=[1, 7], vs0=[0, 1]), cases(n=1, m=80000, r=70000)]
    else:
        families = [cases(), cases(type="f16")]
    return [case for family in families for case in family]


def fails_upstream(case, faulty):
    """By NMSE, or by a NaN or an infinity that the reference does not have."""
    evidence = check.examine(case, faulty)
    if evidence.result.status is Status.NOT_SUPPORTED:  # the fault is in an op that upstream lacks
        return False
    if not evidence.comparisons:
        assert "gives_up" in faulty.name, evidence.result.message
        return True
    special = any(not np.isfinite(each.error).all() for each in evidence.comparisons)
    return special or evidence.result.nmse > case.record.max_nmse(case)


def test_the_docs_list_what_upstreams_method_catches(monkeypatch):
    monkeypatch.setattr(rig, "NAN_BYTE", 0)  # upstream has no NaN between an operand's rows
    caught = {
        name
        for name, faulty in FAULTS.items()
        if any(fails_upstream(case, faulty) for case in upstreams_sorts_of_case(faulty.op))
    }
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `(\w+)` \|.* \| (yes|no) \|$", page, re.MULTILINE))
    assert listed == {name: "yes" if name in caught else "no" for name in FAULTS}
    assert f"catches all {len(FAULTS)}; upstream's method catches {len(caught)}" in page
