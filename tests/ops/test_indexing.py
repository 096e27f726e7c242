"""Sorting against NumPy, what other backends may answer, and stopping long calls."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend
import testops.cases  # noqa: F401 (it sets the tolerances)
from testops.judging.tolerance import tolerance_of
from testops.judging.trial import Trial


@pytest.mark.parametrize("device", ["SIM0", "CPU"])
@pytest.mark.parametrize("shape", [(5, 40, 3), (700, 2), (140_000,)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_sorts_are_stable_along_any_axis(device, shape, dtype):
    x = np.random.default_rng(0).integers(-300, 300, shape).astype(dtype)
    with backend.using(device):
        for axis, size in enumerate(shape):
            falling = np.argsort(-x, axis, kind="stable")
            assert_array_equal(backend.argsort(x, axis), np.argsort(x, axis, kind="stable"))
            assert_array_equal(backend.argsort(x, axis, descending=True), falling)
            k = min(size, 9)
            assert_array_equal(backend.top_k(x, k, axis), falling.take(range(k), axis))


@pytest.mark.parametrize("device", ["SIM0", "CPU"])
def test_nan_is_largest_and_the_zeros_tie(device):
    x = np.array([0.0, -np.nan, np.inf, -0.0, np.nan, -np.inf], np.float32)
    with backend.using(device):
        assert backend.argsort(x).tolist() == [5, 0, 3, 2, 1, 4]
        assert backend.top_k(x, 5, dtype="i32").tolist() == [1, 4, 2, 0, 3]
        with pytest.raises(backend.InvalidValue, match="k is 7"):
            backend.top_k(x, 7)


@pytest.mark.parametrize(
    ("k", "answer", "valid"),
    [
        (3, [3, 2, 0], True),
        (2, [3, 2], True),
        (3, [2, 0, 0], False),
        (3, [2, 0, 1], False),
        (3, [2, 0, 4], False),
        (None, [1, 3, 0, 2], True),
        (None, [1, 0, 0, 2], False),
        (None, [0, 1, 3, 2], False),
    ],
)
def test_other_backends_may_break_ties_but_not_the_order(k, answer, valid):
    x = np.array([5, 1, 9, 5], np.float32)
    node = backend.top_k(backend.constant(x), k) if k else backend.argsort(backend.constant(x))
    (excused,) = tolerance_of(node.op).excused(Trial(node, {"x": x}, False), (np.array(answer),))
    assert excused.all() == valid


def test_a_long_argmax_keeps_the_first_maximum_of_its_steps():
    x = np.zeros(40_000_000, np.int8)
    x[[4_500_000, 4_900_000, 39_000_000]] = 1
    assert backend.argmax(x) == 4_500_000


@pytest.mark.parametrize(
    "call",
    [
        "argmax(wide(np.float32(1), 2**44))",
        "scatter_max(wide(row, 2**31 - 1, 4), wide(np.int32(0), 2**31 - 1), dim_size=1)",
        "scatter_max(wide(row[:1], 2**24, 1024), wide(np.int32(0), 2**24), dim_size=1)",
        "top_k(wide(row[:1], 2**10, 2**30), 1)",
        "mul_mat(wide(row[:1], 2**16, 2**24), wide(row[:1], 256, 2**24))",
        "set_rows(np.ones((1, 2**20), 'f'), wide(row[:1], 2**20, 2**20), wide(0, 2**20))",
        "ssm_conv(np.ones((1, 1, 2**22), 'f'), np.ones((1, 2**17), 'f'))",
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(call):
    script = f"""
        import signal, numpy as np
        from backend import *
        def wide(x, *shape):
            return np.broadcast_to(x, shape)
        row = np.ones(4, np.float32)
        argmax(row)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            {call}
        except KeyboardInterrupt:
            print(argmax([0.0, 1.0]))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, capture_output=True, text=True, timeout=20).stdout == "1\n"
