"""What `python -m benchmarks.ops` counts and reports. No speed is asserted."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.ops import fresh, summary
from benchmarks.ops.ik_peer import IkPeer, Layout
from benchmarks.ops.matmul import MulMat
from benchmarks.ops.measure import IK, OURS, Measurement, measure
from benchmarks.ops.recurrent import DeltaNet, SsmScan
from benchmarks.ops.table import BLOCK_TYPES, Row
from benchmarks.ops.workload import Family
from testops.judging.timing import Elsewhere, Timing, Turn

PRODUCT = Row(MulMat("q4_0", 8, 64, 2))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("testops.judging.timing.PAUSE_SECONDS", 0)


def peer_with(*scales_and_seconds):
    """Each layout answers with the right values times its scale."""

    def layout(answer, seconds):
        return Layout(answer, 0, Elsewhere(lambda _: Turn([seconds], 1)))

    def layouts(workload, operands, copies):
        right = workload.op(operands, None)
        return [layout(right * scale, seconds) for scale, seconds in scales_and_seconds]

    return SimpleNamespace(layouts=layouts)


def test_the_fastest_layout_with_the_right_answer_counts():
    result = measure(PRODUCT, [], 1e-4, peer_with((1, 3.0), (1, 2.0), (np.nan, 1.0)))
    assert (result.timings[IK].seconds, result.wrong) == (2.0, [])
    result = measure(PRODUCT, [], 1e-4, peer_with((1.1, 1.0)))
    assert (tuple(result.timings), result.wrong) == (OURS, [IK])


def test_a_row_outlives_a_peer_that_does_not_load(tmp_path):
    with closing(IkPeer(tmp_path, 1)) as ik:
        result = measure(PRODUCT, [], 1e-4, ik)
    assert (tuple(result.timings), result.ik_problem) == (OURS, "does not load")


@pytest.mark.parametrize("workload", [DeltaNet(2, 16, 16, 20), SsmScan(2, 8, 16, 20)])
def test_recurrences_are_checked(workload):
    operands = workload.operands(np.random.default_rng(0))
    y, state = workload.op(operands, workload.output())
    is_right = workload.checker(operands)
    assert is_right((y, state))
    assert not is_right((y * 1.01, state))


def test_the_summary_gives_the_mean_and_the_worst_with_and_without_ik():
    def result(**seconds):
        return Measurement(PRODUCT, 0, {name: Timing(s, 0, 1) for name, s in seconds.items()})

    results = [result(eager=2, plan=1, ggml=4, ik=1), result(eager=2, plan=1, ggml=4)]
    cells = "| 1.00x (0.50x) | 2.00x (1.00x) | 2.00x (2.00x) | 4.00x (4.00x) |"
    assert summary.headline_table(results).splitlines()[2:] == [f"| Quantized {cells}"]
    slower = summary.slower_table(results).splitlines()[2:]
    assert slower == [f"| {PRODUCT.label} | ik | 0.50x | 1.00x |"]


def test_fresh_shapes_have_every_weight_type_and_a_bounded_cost():
    drawn = [row.workload for row in fresh.rows(0, 200)]
    assert {w.type for w in drawn if w.family is Family.QUANTIZED} == {*BLOCK_TYPES, "i8"}
    assert max(workload.flops for workload in drawn) <= fresh.MOST_FLOPS
