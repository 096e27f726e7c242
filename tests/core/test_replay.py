"""A repeated eager call, which C recognises and makes, behaves as the first did."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend
from backend import building, eager

X = np.random.default_rng(2).normal(size=(8, 32)).astype(np.float32)
BLOCKS = backend.quantize(X, "q8_0")
INDEX = np.arange(8) % 3


def in_place(x):
    return backend.silu(x, out=x)


CALLS = {
    "number": lambda: backend.add(X, 2),
    "NumPy number": lambda: backend.scale(X, np.float32(0.1)),
    "reversed": lambda: backend.mul(X[::-1], X[0]),
    "aligned result": lambda: backend.tile(X, [8, 8]),
    "transposed result": lambda: backend.argsort(X, 0),
    "workspace": lambda: backend.soft_max(X, axis=0),
    "no operand": lambda: backend.arange(5),
    "scalar": lambda: backend.sum(X),
    "empty": lambda: backend.silu(X[:0]),
    "type by name": lambda: backend.cast(X, "bf16"),
    "NumPy type": lambda: backend.cast(X, np.dtype("f2")),
    "blocks in": lambda: backend.mul_mat(BLOCKS, X),
    "blocks out": lambda: backend.quantize(X, "q4_0").raw,
    "packed": lambda: backend.mul_mat(backend.pack(BLOCKS), X),
    "two results": lambda: backend.scatter_max(X, INDEX, dim_size=3),
    "two outs": lambda: backend.scatter_max(
        X, INDEX, dim_size=8, out=(np.empty_like(X), np.empty(X.shape, np.int64))
    ),
    "in place": lambda: in_place(X.copy()),
}


@pytest.fixture(autouse=True)
def nothing_kept():
    eager._schedules.clear()
    eager._replays.clear()


@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_stays_in_c_and_gives_the_same(name, monkeypatch):
    first = CALLS[name]()
    monkeypatch.delattr(eager, "_look_up_and_call")
    second = CALLS[name]()
    assert type(second) is type(first)
    for a, b in zip(building.several(first), building.several(second), strict=True):
        assert_array_equal(a, b, strict=True)
        assert a.strides == b.strides and b.flags.writeable and not np.shares_memory(a, b)
        assert b.nbytes < 32 << 10 or b.ctypes.data % 64 == 0


def test_a_like_call_is_still_checked():
    x, out = X.copy(), np.zeros_like(X)
    backend.silu(x, out=out)
    for bad in out.view(np.int32), out[1:], np.broadcast_to(out, out.shape):
        with pytest.raises(backend.InvalidArgument):
            backend.silu(x, out=bad)
    for bad in x.view(np.int32), np.ma.array(x), None:
        with pytest.raises(backend.BackendError):
            backend.silu(bad, out=out)
    assert_array_equal(backend.silu(x.astype(">f4"), out=out), backend.silu(x))
    with pytest.raises(backend.Unsupported), backend.using(Refuses):
        backend.silu(x, out=out)


class Refuses:
    name, compute = "REFUSES", None

    def supports_op(self, node):
        return False


def test_an_overlap_that_the_first_call_lacked():
    memory, right = np.vstack([X, X, X]), backend.cumsum(X, 0)
    for rows in slice(16, 24), slice(0, 8), slice(7, 15), slice(7, None, -1), slice(14, 6, -1):
        memory[:8] = X
        assert_array_equal(backend.cumsum(memory[:8], 0, out=memory[rows]), right)


def test_a_parameter_that_changes_in_place():
    for reps in [1, 2], np.array([1, 2]):
        assert backend.tile(X, reps).shape == (8, 64)
        reps[0] = 3
        assert backend.tile(X, reps).shape == (24, 64)


def test_a_bad_index_is_named_and_the_next_call_works():
    right = backend.gather(X, INDEX)
    with pytest.raises(backend.InvalidIndex, match="GATHER: .*8"):
        backend.gather(X, INDEX + 6)
    assert_array_equal(backend.gather(X, INDEX), right)


def test_no_reference_is_kept_or_lost():
    out = np.empty_like(X)
    watched = (X, out, BLOCKS.raw, BLOCKS.signature, np.dtype("f4"))
    counts = []
    for _ in range(3):
        backend.add(X, X, out=out), backend.mul_mat(BLOCKS, X), backend.tile(X, [8, 8])
        counts.append([sys.getrefcount(each) for each in watched])
    assert counts[1] == counts[2]


def test_threads_make_the_same_call_at_once():
    def work(value):
        x = np.full((16, 1024), value, np.float32)
        return all((backend.scale(x, 2) == 2 * value).all() for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
