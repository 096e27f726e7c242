"""SIM0 and CPU agree with NumPy for any strides, tiling and thread count."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import backend
from testops.cases.indexing.argmax import TYPES as ARGMAX_TYPES
from testops.cases.indexing.common import HARD_PATTERNS, contenders, random_shape
from testops.spec.params import FLOAT_TYPES, PLAIN_TYPES

devices = st.sampled_from(
    [*(backend.get("SIM0", threads=n) for n in (1, 2, 3, 7)), backend.get("CPU")]
)
rngs = st.integers(0, 2**32).map(np.random.default_rng)
patterns = st.sampled_from(["uniform", *HARD_PATTERNS])
index_types = st.sampled_from([np.int32, np.int64])
sizes = st.sampled_from([60, 3000, 200_000])


def strided(rng, array, repeats=True):
    """The array, with its axes in any order in memory, and gaps, reversals and zero strides."""
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else np.arange(array.ndim)
    steps = rng.choice([1, 1, 1, -1, 2, -2] if array.ndim < 5 else [1, -1], array.ndim)
    parent = np.zeros((np.abs(steps) * array.shape)[order].astype(int), array.dtype)
    view = parent.transpose(np.argsort(order))[(*(np.s_[::step] for step in steps), ...)]
    view[...] = array
    if repeats and array.ndim and rng.random() < 0.2:
        first = view[(np.s_[:],) * rng.integers(array.ndim) + (np.s_[:1],)]
        return np.broadcast_to(first, array.shape)
    return view


def source(rng, type, shape, pattern="uniform"):
    with np.errstate(over="ignore"):
        rows = contenders(rng, type, math.prod(shape[:-1]), math.prod(shape[-1:]), pattern, 1)
    return strided(rng, rows.reshape(shape))


def target(rng, shape, dtype):
    return strided(rng, np.full(shape, 77).astype(dtype), repeats=False)


def exact(array):
    with np.errstate(invalid="ignore"):
        return array if array.dtype.kind in "iub" else array.astype(np.float64)


@settings(max_examples=400)
@given(devices, rngs, st.sampled_from(ARGMAX_TYPES), st.integers(0, 8), sizes, patterns, st.data())
def test_argmax(device, rng, type, rank, size, pattern, data):
    x = source(rng, type, random_shape(rng, rank, size), pattern)
    axis = data.draw(st.none() | st.integers(-max(rank, 1), max(rank, 1) - 1))
    keepdims = data.draw(st.booleans())
    expected = np.argmax(exact(x), axis, keepdims=keepdims)
    out = target(rng, np.shape(expected), data.draw(index_types))
    with backend.using(device):
        np.testing.assert_array_equal(
            backend.argmax(x, axis, keepdims=keepdims), expected, strict=True
        )
        backend.argmax(x, axis, keepdims=keepdims, out=out)
    np.testing.assert_array_equal(out, expected)


@settings(max_examples=400)
@given(devices, rngs, st.sampled_from(PLAIN_TYPES), st.integers(1, 4), index_types, st.data())
def test_gather(device, rng, type, rank, index_type, data):
    x = source(rng, type, random_shape(rng, rank, 3000))
    axis = data.draw(st.integers(-rank, rank - 1))
    length = x.shape[axis]
    room = max(data.draw(sizes) * length // x.size, 1)
    index_shape = random_shape(rng, data.draw(st.integers(0, 2)), room)
    index = strided(rng, np.asarray(rng.integers(-length, length, index_shape), index_type))
    expected = np.asarray(np.take(x, index, axis))
    cuts = st.none() | st.tuples(*(st.integers(1, n + 2) for n in expected.shape))
    out = target(rng, expected.shape, x.dtype)
    with backend.using(device):
        backend.gather(x, index, axis, view=data.draw(cuts), tile=data.draw(cuts), out=out)
    assert out.tobytes() == expected.tobytes()


@given(devices, rngs, st.sampled_from([*FLOAT_TYPES, "i32"]), index_types, st.booleans())
def test_get_rows(device, rng, type, index_type, shared):
    batches, heads, rows, columns = random_shape(rng, 4, 20_000)
    x = source(rng, type, (rows, columns) if shared else (batches, heads, rows, columns))
    index = strided(rng, rng.integers(rows, size=(batches, heads, 9)).astype(index_type))
    whole = np.broadcast_to(x, (batches, heads, rows, columns))
    expected = np.take_along_axis(whole, index[..., None], 2)
    out = target(rng, expected.shape, np.int32 if type == "i32" else np.float32)
    with backend.using(device):
        backend.get_rows(x, index, out=out)
    np.testing.assert_array_equal(out, exact(expected))


def scatter_max_slot_by_slot(src, index, slots, initial):
    values = np.zeros((slots, *src.shape[1:])) if initial is None else exact(initial)
    argmax = np.full(values.shape, len(src))
    for slot in np.unique(index):
        rows = np.flatnonzero(index == slot)
        rivals = exact(src[rows])
        if initial is not None:  # it comes last, so it loses every tie
            rows, rivals = np.append(rows, len(src)), np.concatenate([rivals, values[slot, None]])
        values[slot], argmax[slot] = rivals.max(0), rows[rivals.argmax(0)]
    return values, argmax


def check_scatter_max(device, rng, type, index_type, shape, pattern, with_initial):
    slots = int(rng.choice([1, 3, 40]))
    src = source(rng, type, shape[::-1], pattern).T
    index = strided(rng, rng.integers(slots, size=len(src)).astype(index_type))
    initial = source(rng, type, (slots, *shape[1:]), pattern) if with_initial else None
    expected = scatter_max_slot_by_slot(src, index, slots, initial)
    out = tuple(target(rng, expected[0].shape, dtype) for dtype in (src.dtype, index_type))
    with backend.using(device):
        backend.scatter_max(src, index, dim_size=slots, initial=initial, out=out)
    np.testing.assert_array_equal(exact(out[0]), expected[0])
    np.testing.assert_array_equal(out[1], expected[1])


@settings(max_examples=250)
@given(devices, rngs, st.sampled_from(FLOAT_TYPES), index_types, st.integers(1, 4), patterns)
def test_scatter_max(device, rng, type, index_type, rank, pattern):
    shape = random_shape(rng, rank, 50_000)
    check_scatter_max(device, rng, type, index_type, shape, pattern, rng.random() < 0.4)


@settings(max_examples=200)
@given(rngs, st.integers(1, 80), st.integers(0, 2000), st.integers(1, 5), patterns, st.booleans())
def test_scatter_max_under_any_tile_plan(rng, cores, spare, threads, pattern, with_initial):
    shape = random_shape(rng, int(rng.integers(1, 4)), 30_000)
    least = 10240 + 3 * 32 + 32 * math.ceil(min(shape[0] // cores, 4095) / 8)
    options = {"profile": "ascend910b", "cores": cores, "buffer_size": least + spare}
    device = backend.get("SIM0", threads=threads, **options)
    check_scatter_max(device, rng, "f32", np.int32, shape, pattern, with_initial)


def tile_sizes(*counts):
    multiples = st.lists(st.integers(1, 4), min_size=min(counts) - 1, max_size=max(counts) - 1)
    return st.builds(lambda l0, ms: (l0, *(l0 * m for m in ms)), st.integers(1, 70), multiples)


@settings(max_examples=200)
@given(
    devices,
    rngs,
    st.sampled_from([*FLOAT_TYPES, "i8"]),
    st.builds(backend.CubeTile, tile_sizes(2), tile_sizes(2, 3), tile_sizes(2), st.booleans()),
)
def test_matmul_under_any_cube_tile(device, rng, type, tile):
    """On whole numbers, whose sums are exact in any order."""
    m, k, n = rng.integers(1, [90, 400, 150])
    a, b = (rng.integers(-128, 128, shape) for shape in ((m, k), (k, n)))
    a, b = (strided(rng, x.astype(backend.dtype(type).numpy)) for x in (a, b))
    out = target(rng, (m, n), np.int32 if type == "i8" else np.float32)
    with backend.using(device):
        backend.matmul(a, b, tile=tile, out=out)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "i8"])
@pytest.mark.parametrize("shape", [(2, 256, 2), (3, 1003, 3), (1, 70_001, 4), (1, 300, 7)])
def test_argmax_of_a_few_interleaved_rows(rng, dtype, shape):
    for top in 3, 120:
        x = rng.integers(top, size=shape).astype(dtype)
        x[0, -1, 0] = 127
        assert np.array_equal(backend.argmax(x, 1), x.argmax(1))
