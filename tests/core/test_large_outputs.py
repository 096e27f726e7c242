"""Outputs of over 20 MiB bypass the cache. They must equal those that do not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend

SIZE = 21 << 20


@pytest.fixture(autouse=True)
def on_sim0():
    with backend.using("SIM0"):
        yield


def unaligned(shape, dtype):
    return np.zeros(np.prod(shape) + 1, dtype)[1:].reshape(shape)


@pytest.mark.parametrize(
    ("columns", "dtype"), [(7, "f4"), (1001, "f2"), (4096, "f4"), (50_001, "f4"), (50_001, "f2")]
)
def test_soft_max(rng, columns, dtype):
    rows = SIZE // columns // np.dtype(dtype).itemsize
    x = rng.random((rows, columns), np.float32).astype(dtype)
    spaced = np.empty((rows, columns + 1), dtype)[:, :columns]
    expected = backend.soft_max(x, out=spaced)
    assert np.array_equal(backend.soft_max(x, out=unaligned(x.shape, dtype)), expected)
    assert np.array_equal(backend.soft_max(x, out=x), expected)


def test_gather(rng):
    x = rng.integers(256, size=(50, 1031), dtype=np.uint8)
    index = rng.integers(50, size=SIZE // 1031)
    assert_array_equal(backend.gather(x, index, out=unaligned((len(index), 1031), "u1")), x[index])


@pytest.mark.parametrize("tail", [3, 1001])
def test_scatter_max(rng, tail):
    slots = SIZE // 8 // tail
    src, index = rng.random((2000, tail), np.float32), rng.permutation(slots)[:2000]
    expected = np.zeros((slots, tail), np.float32), np.full((slots, tail), 2000)
    expected[0][index], expected[1][index] = src, np.arange(2000)[:, None]
    for actual, wanted in zip(
        backend.scatter_max(src, index, dim_size=slots), expected, strict=True
    ):
        assert_array_equal(actual, wanted)
