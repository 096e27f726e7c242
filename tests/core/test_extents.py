"""An extent is never taken for its bound."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend

TABLE = np.arange(32, dtype=np.float32).reshape(8, 4) / 8
both = pytest.mark.parametrize("name", ["SIM0", "CPU"])

USES = {
    "last": lambda t, x, n: t[n - 1],
    "last of a run-time axis": lambda t, x, n: x[-1],
    "last few": lambda t, x, n: t[n - 2 : n] + x[-2:],
    "differences": lambda t, x, n: x[1:] - x[:-1],
    "the rest": lambda t, x, n: t[n:] * 2,
    "from the end": lambda t, x, n: t[-n:] + x,
    "mean": lambda t, x, n: t / n,
    "the mean op": lambda t, x, n: backend.mean(x, axis=0) + abs(-backend.mean(x, axis=0)),
    "mean by shape": lambda t, x, n: t / x.shape[0] / x.size,
    "float first": lambda t, x, n: t * (1.0 / n) + np.float32(2) * n,
    "parameter": lambda t, x, n: backend.scale(x, 1 / n, -n),
    "power": lambda t, x, n: backend.soft_max(t, scale=n**-0.5),
    "only arrays": lambda t, x, n: backend.scale(TABLE, n),
    "index operand": lambda t, x, n: backend.gather(t, n - 1),
    "packed weights": lambda t, x, n: backend.mul_mat(backend.pack(TABLE), x[-1]),
    "slots": lambda t, x, n: backend.scatter_max(t[:2], [1, 0], dim_size=n)[0],
}


@both
@pytest.mark.parametrize("use", USES)
def test_ordinary_uses(use, name):
    n = backend.extent("n", 8)
    x = backend.input("x", (n, 4))
    plan = backend.compile([USES[use](backend.constant(TABLE), x, n), x], name)
    for size in 2, 8, 5:
        given = TABLE[:size] ** 2
        assert_allclose(plan.run(x=given)[0], USES[use](TABLE, given, size), 1e-5, strict=True)


@both
def test_a_slice_of_a_short_axis_takes_what_numpy_takes(name):
    x = backend.input("x", (backend.extent("n", 8), 4))
    keys = np.s_[-3:, :3, 1:4, -4:-1, -20:, 6:12, 9:12]
    uses = [lambda x, key=key: x[key] * 2 for key in keys]
    uses += [lambda x: x[-3:] + x[:3], lambda x: x[-4:][1:], lambda x: backend.sum(x[-3:], 0)]
    plan = backend.compile([use(x) for use in uses], name)
    for size in range(9):
        for use, y in zip(uses, plan.run(x=TABLE[:size]), strict=True):
            assert_allclose(y, use(TABLE[:size]), strict=True)


def stored(x, value):
    y = x * 1
    y[-3:] = value
    y[-2:] += TABLE[:2]
    return y


@both
def test_such_a_slice_has_its_full_length_where_that_is_needed(name):
    x = backend.input("x", (backend.extent("n", 8), 4))
    uses = [
        lambda x: x[-3:].reshape(12),
        lambda x: x[-3:][::2],
        lambda x: (x[-3:] * 2)[1:] + TABLE[:2],
        lambda x: backend.concat([x[:2], x[-2:]]),
        lambda x: backend.concat(list(x[-2:])),
        lambda x: stored(x, TABLE[:3]),
        lambda x: stored(x, 5),
    ]
    plan = backend.compile([use(x) for use in uses], name)
    for size in 3, 7:
        for use, y in zip(uses, plan.run(x=TABLE[:size]), strict=True):
            assert_allclose(y, use(TABLE[:size]), strict=True)


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        bool,
        range,
        math.sqrt,
        np.zeros,
        np.float32,
        lambda n: n // 2,
        lambda n: 7 % n,
        lambda n: n > 2,
        lambda n: n == 8,
        lambda n: n != 0,
        lambda n: n / 2 == 1,
        lambda n: n == backend.extent("m", 8),
        lambda n: min(n, 3),
        lambda n: TABLE[:n],
        lambda n: TABLE * n,
        lambda n: [0] * n,
        lambda n: backend.argmax(TABLE, axis=n - 7),
        lambda n: backend.gather(TABLE, [0], view=(n, 1)),
        lambda n: backend.swiglu(backend.input("x", (n,))),
        lambda n: backend.input("x", (n + 1,)),
    ],
)
def test_other_arithmetic_is_refused_where_it_is_written(use):
    n = backend.extent("n", 8)
    for size in n, backend.input("x", (n,)).shape[0]:
        with pytest.raises((TypeError, ValueError, IndexError)):
            use(size)


def test_equality_answers_where_every_run_would_agree():
    n = backend.extent("n", 8)
    x = backend.input("x", (n, 4))
    assert x.shape == (n, 4) and 2 * n == n + n and n - n == 0 and x[1:].shape == x[:-1].shape
    assert n != 9 and n != -1 and n != n + 1


@both
@pytest.mark.parametrize(
    ("use", "size", "words"),
    [
        (lambda x, n: x[-1], 0, "is -1 in this run"),
        (lambda x, n: x[-3:] + TABLE[:3], 2, "is 2 in this run; the graph needs 3"),
        (lambda x, n: x[-1:], 0, "takes 0 of 0"),
        (lambda x, n: backend.scale(TABLE, 1 / n), 0, "scale is inf"),
        (lambda x, n: backend.soft_max(TABLE[:4], x), 3, "one row or at least 4"),
        (lambda x, n: backend.soft_max(x, TABLE[:4]), 5, "one row or at least n"),
    ],
)
def test_a_run_that_cannot_be_right_writes_nothing(use, size, words, name):
    n, out = backend.extent("n", 8), np.zeros(1, np.float32)
    x = backend.input("x", (n, 4))
    try:
        plan = backend.compile([backend.add(backend.state(out), 1, out=out), x, use(x, n)], name)
    except backend.Unsupported as error:  # SIM0 judges a node at its bounds
        assert "too few rows" in str(error)
        return
    with pytest.raises(backend.InvalidArgument, match=words):
        plan.run(x=TABLE[:size])
    assert out == 0


@both
def test_an_empty_run_may_divide_by_its_extent(name):
    n = backend.extent("n", 8)
    plan = backend.compile(backend.scale(backend.input("x", (n, 4)), 1 / n), name)
    assert plan.run(x=TABLE[:0]).shape == (0, 4)


@both
def test_writing_at_a_run_time_position(name):
    at, count = backend.extent("at", 8), backend.extent("count", 4)
    cache = backend.state(array := np.zeros((8, 4), np.float32))
    write = backend.cast(backend.input("x", (count, 4)), out=cache[at : at + count])
    plan = backend.compile(write, name)
    for start, stop in (0, 3), (3, 4), (4, 8):
        plan.run(x=TABLE[start:stop], at=start)
    with pytest.raises(IndexError, match="takes 1 of 8"):
        plan.run(x=TABLE[:2], at=7)
    assert (array == TABLE).all()


def test_a_backend_sees_numbers():
    seen = []

    class Counts:
        name = "COUNTS"

        def supports_op(self, node):
            seen.append((math.prod(node.shape), node.params["scale"]))
            return isinstance(node.shape[0], backend.Extent)

        def compute(self, node, inputs, outputs):
            seen.append((node.shape[0] // 2, node.params["scale"]))

    n = backend.extent("n", 8)
    backend.compile(backend.scale(backend.input("x", (n, 4)), 1 / n), Counts).run(x=TABLE[:2])
    assert seen == [(32, 1 / 8), (4, 1 / 2)]


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[-1]])
def test_results_take_the_memory_of_their_real_size(part):
    plan = backend.compile(part(backend.input("x", (backend.extent("n", 4096), 1024)) * 2))
    x = np.ones((1, 1024), np.float32)
    plan.run(x=x)
    tracemalloc.start()
    results = [plan.run(x=x + i) for i in range(100)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 600_000
    assert [y.flat[0] for y in results] == list(range(2, 202, 2))
